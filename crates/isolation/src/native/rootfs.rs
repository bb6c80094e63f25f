//! What a sandbox's root file system is made of, and who its user is there.

use std::path::{Path, PathBuf};

use arenite_image::accounts::{self, User};
use arenite_image::store::layer_files;
use arenite_image::{HostImage, Image, Layer, View};

use crate::error::{Context, Error};
use crate::{Layout, Spec};

/// Without this, apt fails where it cannot become a user of its own.
const APT_SETTING: &str = "etc/apt/apt.conf.d/90arenite-one-id";

pub struct Rootfs {
    pub host: Option<HostImage>,
    /// Lowest first, and each only once, as the kernel demands.
    pub layers: Vec<Layer>,
    pub user: User,
    pub layout: Layout,
    /// Lines to add to files of the image.
    pub additions: Vec<(&'static str, String)>,
    /// Without root, the id inside that is the caller's where there are subordinate ones too.
    pub callers_id: u32,
}

impl Rootfs {
    pub fn open(spec: &Spec, one_id: bool) -> Result<Self, Error> {
        let host =
            spec.image.as_ref().is_none_or(|image| image.on_host).then(|| HostImage::open(&spec.images));
        let host =
            host.transpose().step(format_args!("prepare the host image in {}", spec.images.display()))?;
        match &spec.image {
            Some(image) => Self::stored(spec, image, host, one_id),
            None => {
                let name = spec.user.as_deref().unwrap_or(accounts::ROOT.name);
                let known = accounts::ALL.map(|account| account.name).join(", ");
                let unknown =
                    || Error::refused(format!("the host image has no user {name:?}; choose one of {known}"));
                let user: User = accounts::find(name).ok_or_else(unknown)?.into();
                let layout = layout(&user, arenite_image::shell());
                Ok(Self {
                    host,
                    layers: Vec::new(),
                    callers_id: user.uid,
                    user,
                    layout,
                    additions: Vec::new(),
                })
            }
        }
    }

    fn stored(spec: &Spec, image: &Image, host: Option<HostImage>, one_id: bool) -> Result<Self, Error> {
        let is_highest = |(at, layer): &(usize, &Layer)| !image.layers[at + 1..].contains(layer);
        let layers: Vec<_> =
            image.layers.iter().enumerate().filter(is_highest).map(|(_, layer)| layer.clone()).collect();
        let base = host.iter().map(|host| host.layers.join("root"));
        let view =
            View::new(base.chain(layers.iter().map(|layer| layer_files(&spec.images, layer))).collect());
        let shell = match host {
            Some(_) => arenite_image::shell(),
            None => ["bin/bash", "usr/bin/bash"]
                .iter()
                .find(|path| view.has(path))
                .map_or("/bin/sh".into(), |path| Path::new("/").join(path)),
        };
        let tables = [view.text("etc/passwd"), view.text("etc/group")];
        let wanted = spec.user.as_deref().or(image.config.user.as_deref()).unwrap_or_default();
        let user = accounts::resolve(wanted, &tables[0], &tables[1], &shell).map_err(Error::refused)?;
        let mut additions = Vec::new();
        for ((path, table), entry) in
            ["etc/passwd", "etc/group"].into_iter().zip(&tables).zip(user.entries.iter().flatten())
        {
            additions.push((
                path,
                if table.is_empty() || table.ends_with('\n') { entry.clone() } else { format!("\n{entry}") },
            ));
        }
        if one_id && view.has("etc/apt/apt.conf.d") && !view.has(APT_SETTING) {
            additions.push((APT_SETTING, "APT::Sandbox::User \"root\";\n".into()));
        }
        // The root is where an image works that has no wish of its own.
        let workdir = image
            .config
            .workdir
            .as_ref()
            .map(|folder| Path::new("/").join(folder))
            .filter(|folder| folder.parent().is_some());
        let usual = layout(&user, shell);
        let layout = Layout {
            workspace: workdir.clone().unwrap_or(usual.workspace),
            workdir,
            search_path: if image.on_host {
                usual.search_path
            } else {
                arenite_image::USUAL_PATH.map(Into::into).into()
            },
            env: image.config.env.clone(),
            ..usual
        };
        Ok(Self { host, layers, user, layout, additions, callers_id: image.callers_id })
    }
}

fn layout(user: &User, shell: PathBuf) -> Layout {
    Layout {
        user: arenite_protocol::Ids { uid: user.uid, gid: user.gid },
        user_name: user.name.clone(),
        home: user.home.clone(),
        workspace: arenite_image::WORKSPACE.into(),
        scripts: arenite_image::SCRIPTS.into(),
        temporary: None,
        search_path: arenite_image::search_path(),
        shell,
        workdir: None,
        env: Default::default(),
    }
}
