//! A sandbox's user, and the places that are the user's, as they follow from its image.

use std::path::{Path, PathBuf};

use arenite_image::accounts::{self, User};
use arenite_image::{Image, SCRIPTS, WORKSPACE};
use arenite_protocol::{Chore, Ids};
use serde::{Deserialize, Serialize};

use crate::{Error, Layout, Life, Spec};

const TABLES: [&str; 2] = ["etc/passwd", "etc/group"];

/// What has to be read from an image's files.
#[derive(Serialize, Deserialize)]
pub struct Survey {
    tables: [String; 2],
    shell: PathBuf,
}

impl Survey {
    pub fn take<E>(
        image: &Image,
        text: impl Fn(&str) -> Result<String, E>,
        has: impl Fn(&str) -> bool,
    ) -> Result<Self, E> {
        let bash = || ["bin/bash", "usr/bin/bash"].into_iter().find(|path| has(path));
        let shell = if image.on_host {
            arenite_image::shell()
        } else {
            Path::new("/").join(bash().unwrap_or("bin/sh"))
        };
        Ok(Self { tables: [text(TABLES[0])?, text(TABLES[1])?], shell })
    }
}

pub struct Inhabitant {
    pub user: User,
    pub layout: Layout,
    /// Lines to add to files of the image.
    pub additions: Vec<(&'static str, String)>,
}

impl Inhabitant {
    pub fn of_host_image(spec: &Spec) -> Result<Self, Error> {
        let name = spec.user.as_deref().unwrap_or(accounts::ROOT.name);
        let known = accounts::ALL.map(|account| account.name).join(", ");
        let unknown =
            || Error::refused(format!("the host image has no user {name:?}; choose one of {known}"));
        let user: User = accounts::find(name).ok_or_else(unknown)?.into();
        Ok(Self { layout: layout(&user, arenite_image::shell()), user, additions: Vec::new() })
    }

    pub fn of(spec: &Spec, image: &Image, Survey { tables, shell }: Survey) -> Result<Self, Error> {
        let wanted = spec.user.as_deref().or(image.config.user.as_deref()).unwrap_or_default();
        let user = accounts::resolve(wanted, &tables[0], &tables[1], &shell).map_err(Error::refused)?;
        let mut additions = Vec::new();
        for ((path, table), entry) in TABLES.into_iter().zip(&tables).zip(user.entries.iter().flatten()) {
            let ends_well = table.is_empty() || table.ends_with('\n');
            additions.push((path, if ends_well { entry.clone() } else { format!("\n{entry}") }));
        }
        // The root is where an image works that has no wish of its own.
        let workdir = image.config.workdir.as_ref().map(|folder| Path::new("/").join(folder));
        let workdir = workdir.filter(|folder| folder.parent().is_some());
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
        Ok(Self { user, layout, additions })
    }

    /// The home, and whether the user gets it even if the image has it as root's.
    pub fn home(&self) -> (&Path, bool) {
        (&self.user.home, self.user.home.starts_with("/home"))
    }

    /// The user's other folders, in the same way.
    pub fn folders(&self, life: &Life) -> Vec<(&Path, bool)> {
        let workdir = self.layout.workdir.as_deref();
        let mut folders = Vec::from_iter(workdir.map(|folder| (folder, false)));
        // A build's step must leave no more in its layer than it has made.
        if !matches!(life, Life::Independent { home: None }) {
            let workspace = workdir.is_none().then_some(WORKSPACE);
            folders.extend(workspace.into_iter().chain([SCRIPTS]).map(|path| (Path::new(path), true)));
        }
        folders
    }

    /// For an agent that has to make all this true by itself.
    pub fn chores(&self, life: &Life) -> Vec<Chore> {
        let lines = self.additions.iter();
        let lines =
            lines.map(|(path, text)| Chore::Append { path: Path::new("/").join(path), text: text.clone() });
        let provide = |(path, take): (&Path, bool)| Chore::Provide {
            path: path.into(),
            owner: self.layout.user,
            take_from: take.then_some(0),
        };
        lines.chain([self.home()].into_iter().chain(self.folders(life)).map(provide)).collect()
    }
}

fn layout(user: &User, shell: PathBuf) -> Layout {
    Layout {
        user: Ids { uid: user.uid, gid: user.gid },
        user_name: user.name.clone(),
        home: user.home.clone(),
        workspace: WORKSPACE.into(),
        scripts: SCRIPTS.into(),
        temporary: None,
        search_path: arenite_image::search_path(),
        shell,
        workdir: None,
        env: Default::default(),
    }
}
