//! What a sandbox's root file system is made of.

use arenite_image::owners::{HighIds, LayerOwners, stored_id};
use arenite_image::store::layer_files;
use arenite_image::{HostImage, Layer, View};
use arenite_protocol::Ids;
use rustix::fs::AtFlags;

use crate::error::{Context, Error};
use crate::user_setup::{ImageAccounts, UserSetup};
use crate::{Area, LaunchMode, Spec};

/// Without this, apt fails where it cannot become a user of its own.
const APT_SETTING: &str = "etc/apt/apt.conf.d/90arenite-one-id";

pub struct Rootfs {
    pub host: Option<HostImage>,
    /// Lowest first, and each only once, as the kernel demands.
    pub layers: Vec<Layer>,
    pub user_setup: UserSetup,
    /// Without root, the id inside that is the caller's where there are subordinate ones too.
    pub callers_id: u32,
    pub high_ids: HighIds,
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
            let (callers_id, high_ids) = (user_setup.user.uid, HighIds::default());
            return Ok(Self { host, layers: Vec::new(), user_setup, callers_id, high_ids });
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
        let owners: Vec<_> = folders.iter().map(|files| LayerOwners::read(files)).collect();
        let view = View::new(folders);
        let accounts =
            ImageAccounts::read(image, |path| Ok::<_, Error>(view.text(path)), |path| view.has(path))?;
        let tables = accounts.tables.clone();
        let mut user_setup = UserSetup::of(spec, image, accounts)?;
        keep_stored_home(spec, &mut user_setup);
        let high_ids = map_high_ids(&mut user_setup, &tables, &owners);
        if one_id && !image.on_host && view.has("etc/apt/apt.conf.d") && !view.has(APT_SETTING) {
            user_setup.additions.push((APT_SETTING, "APT::Sandbox::User \"root\";\n".into()));
        }
        Ok(Self { host, layers, user_setup, callers_id: image.callers_id, high_ids })
    }
}

/// Before data format 5, a home under `/usr` was put at `/home/UID`. A sandbox that has stored files there keeps it.
fn keep_stored_home(spec: &Spec, setup: &mut UserSetup) {
    let LaunchMode::Detached { home: Some(area) } = &spec.mode else { return };
    if !setup.user.home.starts_with("/usr") {
        return;
    }
    let earlier = format!("/home/{}", setup.user.uid);
    let stored = format!("{}{earlier}", Area::ROOT_UPPER);
    if area.open().is_ok_and(|top| rustix::fs::statat(top, stored, AtFlags::SYMLINK_NOFOLLOW).is_ok()) {
        setup.user.home = earlier.into();
        setup.layout.home = setup.user.home.clone();
    }
}

/// Chooses the high ids that the sandbox has. If one of the user's is not among them, the user gets the id that
/// is stored like it.
fn map_high_ids(setup: &mut UserSetup, tables: &[String; 2], owners: &[LayerOwners]) -> HighIds {
    let user = &mut setup.user;
    let high_ids =
        HighIds::of_image(&[&[user.uid, user.gid], user.groups.as_slice()].concat(), tables, owners);
    for id in [&mut user.uid, &mut user.gid].into_iter().chain(&mut user.groups) {
        *id = high_ids.shown(stored_id(*id));
    }
    setup.layout.user = Ids { uid: user.uid, gid: user.gid };
    high_ids
}
