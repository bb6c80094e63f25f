//! A sandbox's user, and the folders that the user owns, as they follow from its image.

use std::path::{Path, PathBuf};

use arenite_image::accounts::{self, User};
use arenite_image::{Image, RUN_WORKDIR, SCRIPTS};
use arenite_protocol::{Ids, SetupStep};
use serde::{Deserialize, Serialize};

use crate::{Error, LaunchMode, Layout, Spec};

const TABLES: [&str; 2] = ["etc/passwd", "etc/group"];

/// What has to be read from an image's files.
#[derive(Serialize, Deserialize)]
pub struct ImageAccounts {
    pub tables: [String; 2],
    shell: PathBuf,
}

impl ImageAccounts {
    pub fn read<E>(
        image: &Image,
        text: impl Fn(&str) -> Result<String, E>,
        has: impl Fn(&str) -> bool,
    ) -> Result<Self, E> {
        let shell = if image.on_host {
            arenite_image::shell()
        } else {
            let bash = ["bin/bash", "usr/bin/bash"].into_iter().find(|path| has(path));
            Path::new("/").join(bash.unwrap_or("bin/sh"))
        };
        Ok(Self { tables: [text(TABLES[0])?, text(TABLES[1])?], shell })
    }
}

/// A folder that should exist, and be the user's if it has to be made.
#[derive(Clone, Copy)]
pub struct UserFolder<'a> {
    pub path: &'a Path,
    /// Whether the user gets it even if the image has it as root's.
    pub take_from_root: bool,
}

pub struct UserSetup {
    pub user: User,
    pub layout: Layout,
    /// Lines to add to files of the image.
    pub additions: Vec<(&'static str, String)>,
}

impl UserSetup {
    pub fn of_host_image(spec: &Spec) -> Result<Self, Error> {
        let name = spec.user.as_deref().unwrap_or(accounts::ROOT.name);
        let known = accounts::ALL.map(|account| account.name).join(", ");
        let unknown =
            || Error::refused(format!("the host image has no user {name:?}; choose one of {known}"));
        let user: User = accounts::find(name).ok_or_else(unknown)?.into();
        Ok(Self { layout: layout(&user, arenite_image::shell()), user, additions: Vec::new() })
    }

    pub fn of(
        spec: &Spec,
        image: &Image,
        ImageAccounts { tables, shell }: ImageAccounts,
    ) -> Result<Self, Error> {
        let wanted = spec.user.as_deref().or(image.config.user.as_deref()).unwrap_or_default();
        let mut user = accounts::resolve(wanted, &tables[0], &tables[1], &shell).map_err(Error::refused)?;
        if spec.build_step.is_bare {
            if user.entries.is_some() {
                return Err(Error::refused(format!("the image has no user {:?}; add it first", user.name)));
            }
            user.home = listed_home(&user, &tables[0]);
        }
        let mut additions = Vec::new();
        for ((path, table), entry) in TABLES.into_iter().zip(&tables).zip(user.entries.iter().flatten()) {
            let ends_well = table.is_empty() || table.ends_with('\n');
            additions.push((path, if ends_well { entry.clone() } else { format!("\n{entry}") }));
        }
        // An image that names no working folder has `/` there.
        let workdir = image.config.workdir.as_ref().map(|folder| Path::new("/").join(folder));
        let workdir = workdir.filter(|folder| folder.parent().is_some());
        let usual = layout(&user, shell);
        let layout = Layout {
            run_workdir: workdir.clone().unwrap_or(usual.run_workdir),
            workdir,
            search_path: if image.on_host {
                usual.search_path
            } else {
                arenite_image::DEFAULT_PATH.map(Into::into).into()
            },
            env: image.config.env.clone(),
            ..usual
        };
        Ok(Self { user, layout, additions })
    }

    pub fn home(&self) -> UserFolder<'_> {
        UserFolder { path: &self.user.home, take_from_root: self.user.home.starts_with("/home") }
    }

    /// The user's folders other than the home.
    pub fn folders(&self, mode: &LaunchMode) -> Vec<UserFolder<'_>> {
        let mut folders = Vec::new();
        if let Some(path) = &self.layout.workdir {
            folders.push(UserFolder { path, take_from_root: false });
        }
        // A build's step must leave no more in its layer than it has made.
        if matches!(mode, LaunchMode::Detached { home: None }) {
            return folders;
        }
        if self.layout.workdir.is_none() {
            folders.push(UserFolder { path: RUN_WORKDIR.as_ref(), take_from_root: true });
        }
        folders.push(UserFolder { path: SCRIPTS.as_ref(), take_from_root: true });
        folders
    }

    /// For an agent that has to add the accounts and make the folders itself.
    pub fn setup_steps(&self, mode: &LaunchMode) -> Vec<SetupStep> {
        let mut steps = Vec::new();
        for (path, text) in &self.additions {
            steps.push(SetupStep::Append { path: Path::new("/").join(path), text: text.clone() });
        }
        for folder in [self.home()].into_iter().chain(self.folders(mode)) {
            steps.push(SetupStep::EnsureFolder {
                path: folder.path.into(),
                owner: self.layout.user,
                take_from: folder.take_from_root.then_some(0),
            });
        }
        steps
    }
}

/// The home that the image gives a user, whether or not a sandbox could keep it apart.
fn listed_home(user: &User, passwd: &str) -> PathBuf {
    let fields =
        passwd.lines().map(|line| line.split(':').collect::<Vec<_>>()).find(|row| row[0] == user.name);
    match fields.as_deref() {
        Some([_, _, _, _, _, home, ..]) => home.into(),
        _ if user.uid == 0 => accounts::ROOT.home.into(),
        _ => "/".into(),
    }
}

fn layout(user: &User, shell: PathBuf) -> Layout {
    Layout {
        user: Ids { uid: user.uid, gid: user.gid },
        user_name: user.name.clone(),
        home: user.home.clone(),
        run_workdir: RUN_WORKDIR.into(),
        scripts: SCRIPTS.into(),
        temporary: None,
        search_path: arenite_image::search_path(),
        shell,
        workdir: None,
        env: Default::default(),
    }
}
