//! What a sandbox's root file system is made of.

use arenite_image::store::layer_files;
use arenite_image::{HostImage, Layer, View};

use crate::Spec;
use crate::error::{Context, Error};
use crate::inhabitant::{Inhabitant, Survey};

/// Without this, apt fails where it cannot become a user of its own.
const APT_SETTING: &str = "etc/apt/apt.conf.d/90arenite-one-id";

pub struct Rootfs {
    pub host: Option<HostImage>,
    /// Lowest first, and each only once, as the kernel demands.
    pub layers: Vec<Layer>,
    pub inhabitant: Inhabitant,
    /// Without root, the id inside that is the caller's where there are subordinate ones too.
    pub callers_id: u32,
}

impl Rootfs {
    pub fn open(spec: &Spec, one_id: bool) -> Result<Self, Error> {
        let host =
            spec.image.as_ref().is_none_or(|image| image.on_host).then(|| HostImage::open(&spec.images));
        let host =
            host.transpose().step(format_args!("prepare the host image in {}", spec.images.display()))?;
        let Some(image) = &spec.image else {
            let inhabitant = Inhabitant::of_host_image(spec)?;
            return Ok(Self { host, layers: Vec::new(), callers_id: inhabitant.user.uid, inhabitant });
        };
        let is_highest = |(at, layer): &(usize, &Layer)| !image.layers[at + 1..].contains(layer);
        let layers: Vec<_> =
            image.layers.iter().enumerate().filter(is_highest).map(|(_, layer)| layer.clone()).collect();
        let base = host.iter().map(|host| host.layers.join("root"));
        let view =
            View::new(base.chain(layers.iter().map(|layer| layer_files(&spec.images, layer))).collect());
        let survey = Survey::take(image, |path| Ok::<_, Error>(view.text(path)), |path| view.has(path))?;
        let mut inhabitant = Inhabitant::of(spec, image, survey)?;
        if one_id && view.has("etc/apt/apt.conf.d") && !view.has(APT_SETTING) {
            inhabitant.additions.push((APT_SETTING, "APT::Sandbox::User \"root\";\n".into()));
        }
        Ok(Self { host, layers, inhabitant, callers_id: image.callers_id })
    }
}
