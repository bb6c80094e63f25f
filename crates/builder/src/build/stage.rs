//! One stage, from line to line.

use std::path::PathBuf;

use arenite_common::{Error, Result};
use arenite_image::dockerfile::{Arguments, Line, Scope, Work};
use arenite_image::{DEFAULT_PATH, Image};

use super::run_mounts::Origins;
use super::steps::Steps;
use super::{copy, recipe, run};

#[derive(Clone)]
pub struct StageBuild {
    /// As far as it has been built.
    pub image: Image,
    pub scope: Scope,
}

impl StageBuild {
    /// `scope` is that of the stage which has made `base`, if one has.
    pub fn new(steps: &Steps<'_>, mut base: Image, scope: Scope) -> Self {
        let mut path = DEFAULT_PATH.join(":");
        if base.on_host {
            let folders: Vec<_> =
                arenite_image::search_path().iter().map(|it| it.display().to_string()).collect();
            path = folders.join(":");
        } else if !steps.by_recipe {
            base.config.env.entry("PATH".into()).or_insert(path.clone());
        }
        // They are for the build that starts from the base, and not for later ones.
        base.config.on_build.clear();
        Self { scope: scope.begin(&base.config, path), image: base }
    }

    /// `origins` has every image that the line names.
    pub async fn follow(
        &mut self,
        steps: &mut Steps<'_>,
        line: &Line,
        arguments: &Arguments,
        origins: &Origins,
    ) -> Result<()> {
        let recipe_user = if steps.by_recipe { self.image.config.user.clone() } else { None };
        let start = match &recipe_user {
            Some(user) => recipe::home_of(user),
            None => PathBuf::from("/"),
        };
        let work =
            self.scope.apply(line, &mut self.image.config, arguments, &start).map_err(Error::invalid)?;
        let base = &self.image;
        let built = match work {
            None => {
                steps.announce(false).await;
                return Ok(());
            }
            Some(Work::MakeWorkdir(folder)) => {
                let owner = base.config.user.as_deref().unwrap_or("root");
                copy::make_folder(steps, base, &folder, owner, 0o755).await?
            }
            Some(Work::Run(run)) => run::perform(steps, base, &run, origins).await?,
            Some(Work::Copy(mut copy)) => {
                copy.owner = copy.owner.or(recipe_user);
                copy::perform(steps, base, &copy, copy.from.as_ref().map(|from| &origins[from])).await?
            }
        };
        self.image.layers = built.layers;
        Ok(())
    }
}
