//! Builds a recipe, as one stage.

use arenite_common::Result;
use arenite_image::Image;
use arenite_image::dockerfile::{Arguments, Scope};
use tokio::task::block_in_place;

use super::job::BuildError;
use super::recipe::{self, Base, Recipe, RecipeLine};
use super::request::Build;
use super::run_mounts::Origins;
use super::stage::StageBuild;
use super::steps::Steps;
use crate::images::ProgressSender;

impl Build {
    /// Ends early if the build is cancelled, or times out.
    pub(super) async fn run_recipe(
        &self,
        base: Base,
        recipe: &Recipe,
        progress_sender: &ProgressSender,
    ) -> Result<Image, BuildError> {
        self.running.supervise(Box::pin(self.follow_recipe(base, recipe, progress_sender))).await?
    }

    async fn follow_recipe(
        &self,
        base: Base,
        recipe: &Recipe,
        progress_sender: &ProgressSender,
    ) -> Result<Image, BuildError> {
        let base = base.fetch(&self.images, progress_sender).await?;
        let (lines, files) = block_in_place(|| recipe.translate(&base.name))?;
        let mut steps = Steps::new(self, &files, progress_sender).await?;
        steps.by_recipe = true;
        steps.hold(&base).await?;
        self.images.check_has_no_project(&base)?;
        let mut stage = StageBuild::new(&steps, base, Scope::default());
        for RecipeLine { line, user } in &lines {
            if recipe.fresh_from.is_some_and(|first| line.number > first) {
                steps.use_cache = false;
            }
            let mut earlier_user = None;
            if let Some(user) = user {
                earlier_user =
                    Some(stage.image.config.user.replace(user.clone()).unwrap_or(recipe::USER.into()));
            }
            steps.begin(line.number, recipe.steps.len(), &line.text);
            if let Err(error) = stage.follow(&mut steps, line, &Arguments::default(), &Origins::new()).await {
                let step = if line.number == 0 { None } else { Some(line.number) };
                return Err(BuildError {
                    step,
                    error: error.kind.error(format!("{:.200}: {error}", line.text)),
                });
            }
            if earlier_user.is_some() {
                stage.image.config.user = earlier_user;
            }
        }
        Ok(steps.publish(stage.image).await?)
    }
}
