//! What a sandbox's root file system is made of.

use arenite_image::store::layer_files;
use arenite_image::{HostImage, Layer, View};

use crate::Spec;
use crate::error::{Context, Error};
use crate::user_setup::{ImageAccounts, UserSetup};

/// Without this, apt fails where it cannot become a user of its own.
const APT_SETTING: &str = "etc/apt/apt.conf.d/90arenite-one-id";

pub struct Rootfs {
    pub host: Option<HostImage>,
    /// Lowest first, and each only once, as the kernel demands.
    pub layers: Vec<Layer>,
    pub user_setup: UserSetup,
    /// Without root, the id inside that is the caller's where there are subordinate ones too.
    pub callers_id: u32,
}

impl Rootfs {
    pub fn open(spec: &Spec, one_id: bool) -> Result<Self, Error> {
        let mut host = None;
        if spec.image.as_ref().is_none_or(|image| image.on_host) {
            let opened = HostImage::open(&spec.images);
            host = Some(opened.step(format_args!("prepare the host image in {}", spec.images.display()))?);
        }
        let Some(image) = &spec.image else {
            let user_setup = UserSetup::of_host_image(spec)?;
            return Ok(Self { host, layers: Vec::new(), callers_id: user_setup.user.uid, user_setup });
        };
        let mut layers = Vec::new();
        for (at, layer) in image.layers.iter().enumerate() {
            if !image.layers[at + 1..].contains(layer) {
                layers.push(layer.clone());
            }
        }
        let mut folders = Vec::new();
        if let Some(host) = &host {
            folders.push(host.layers.join("root"));
        }
        folders.extend(layers.iter().map(|layer| layer_files(&spec.images, layer)));
        let view = View::new(folders);
        let accounts =
            ImageAccounts::read(image, |path| Ok::<_, Error>(view.text(path)), |path| view.has(path))?;
        let mut user_setup = UserSetup::of(spec, image, accounts)?;
        if one_id && !image.on_host && view.has("etc/apt/apt.conf.d") && !view.has(APT_SETTING) {
            user_setup.additions.push((APT_SETTING, "APT::Sandbox::User \"root\";\n".into()));
        }
        Ok(Self { host, layers, user_setup, callers_id: image.callers_id })
    }
}
