//! Runs a build in a task of its own, so that it needs no client.

use tokio::sync::mpsc;

use super::context::Context;
use super::job::BuildError;
use super::recipe::{Base, Recipe};
use super::request::Build;
use crate::images::Spool;

pub enum Instructions {
    Dockerfile(Context),
    Recipe(Base, Recipe),
}

impl Build {
    /// `archives` are the uploads that the instructions read. They are removed before the build is seen to end.
    pub fn detach(self, instructions: Instructions, archives: Vec<Spool>) {
        tokio::spawn(async move {
            let outcome = self.run_and_log(instructions).await;
            drop(archives);
            self.running.finish(outcome);
        });
    }

    async fn run_and_log(&self, instructions: Instructions) -> Result<(), BuildError> {
        let (sender, mut receiver) = mpsc::channel(16);
        let building = async move {
            match instructions {
                Instructions::Dockerfile(context) => self.run_dockerfile(&context, &sender).await?,
                Instructions::Recipe(base, recipe) => self.run_recipe(base, &recipe, &sender).await?,
            };
            Ok(())
        };
        let logging = async {
            while let Some(progress) = receiver.recv().await {
                self.running.log(progress);
            }
        };
        let (outcome, ()) = tokio::join!(building, logging);
        outcome
    }
}
