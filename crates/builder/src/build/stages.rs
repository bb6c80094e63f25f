//! Builds the stages of a Dockerfile that its target needs.

use std::collections::{BTreeMap, BTreeSet};

use arenite_common::{Error, Result};
use arenite_image::Image;
use arenite_image::dockerfile::{Line, Origin, Plan, Scope};
use tokio::task::block_in_place;

use super::context::Context;
use super::request::Build;
use super::run_mounts::Origins;
use super::stage::StageBuild;
use super::steps::Steps;
use crate::images::ProgressSender;

enum Base {
    Stage(usize),
    Image(Box<Image>),
}

/// A stage that has to be built.
struct Needed {
    base: Base,
    /// The base's ONBUILD lines, which come before its own.
    triggers: Vec<Line>,
}

fn at(line: &Line) -> impl Fn(Error) -> Error {
    |error| error.kind.error(line.locate(&error))
}

impl Build {
    /// Ends early if the build is cancelled, or times out.
    pub async fn run_dockerfile(&self, context: &Context, progress_sender: &ProgressSender) -> Result<Image> {
        self.running.supervise(Box::pin(self.follow_dockerfile(context, progress_sender))).await?
    }

    async fn follow_dockerfile(&self, context: &Context, progress_sender: &ProgressSender) -> Result<Image> {
        let plan = block_in_place(|| context.plan(self.target.as_deref(), &self.arguments))?;
        let mut steps = Steps::new(self, &context.files, progress_sender).await?;
        let needed = find_needed(&mut steps, &plan).await?;
        let image = build_stages(&mut steps, &plan, &needed).await?;
        for name in plan.unused_arguments(needed.values().flat_map(|stage| &stage.triggers)) {
            steps.warn(format!("no ARG takes the build argument {name:?}")).await;
        }
        steps.publish(image).await
    }
}

/// Pulls the bases first, since a base's ONBUILD may take files from a stage.
async fn find_needed(steps: &mut Steps<'_>, plan: &Plan) -> Result<BTreeMap<usize, Needed>> {
    let mut needed = BTreeMap::new();
    let mut waiting = BTreeSet::from([plan.target]);
    // A stage needs only earlier ones, so none comes up twice.
    while let Some(index) = waiting.pop_last() {
        let stage = &plan.stages[index];
        let (triggers, base) = match plan.base(index).map_err(Error::invalid)? {
            Origin::Stage(base) => {
                waiting.insert(base);
                (plan.triggers_of(base), Base::Stage(base))
            }
            Origin::Image(name) => {
                steps.build.running.set_step(&stage.from.text);
                let image = steps.image_named(&name).await.map_err(at(&stage.from))?;
                (image.config.on_build.clone(), Base::Image(image.into()))
            }
        };
        let triggers = plan.read_triggers(index, &triggers).map_err(Error::invalid)?;
        for lines in [&triggers, &stage.lines] {
            waiting.extend(plan.check_lines(index, lines).map_err(Error::invalid)?);
        }
        needed.insert(index, Needed { base, triggers });
    }
    Ok(needed)
}

/// Returns the target's image.
async fn build_stages(steps: &mut Steps<'_>, plan: &Plan, needed: &BTreeMap<usize, Needed>) -> Result<Image> {
    let lengths =
        needed.iter().map(|(index, stage)| 1 + stage.triggers.len() + plan.stages[*index].lines.len());
    let total = plan.preamble.len() + lengths.sum::<usize>();
    let mut number = 0;
    let mut begin = |steps: &mut Steps<'_>, line: &Line| {
        number += 1;
        steps.begin(number, total, &line.text);
    };
    for line in &plan.preamble {
        begin(steps, line);
        steps.announce(false).await;
    }
    let mut built = BTreeMap::<usize, StageBuild>::new();
    for (&index, Needed { base, triggers }) in needed {
        begin(steps, &plan.stages[index].from);
        steps.announce(false).await;
        let mut stage = match base {
            Base::Stage(base) => StageBuild::new(steps, built[base].image.clone(), built[base].scope.clone()),
            Base::Image(image) => StageBuild::new(steps, Image::clone(image), Scope::default()),
        };
        for line in triggers.iter().chain(&plan.stages[index].lines) {
            begin(steps, line);
            let origins = find_origins(steps, plan, index, line, &built).await.map_err(at(line))?;
            stage.follow(steps, line, &plan.arguments, &origins).await.map_err(at(line))?;
        }
        built.insert(index, stage);
    }
    Ok(built[&plan.target].image.clone())
}

async fn find_origins(
    steps: &mut Steps<'_>,
    plan: &Plan,
    index: usize,
    line: &Line,
    built: &BTreeMap<usize, StageBuild>,
) -> Result<Origins> {
    let mut origins = Origins::new();
    for (from, origin) in plan.origins(index, line).map_err(Error::invalid)? {
        let image = match origin {
            Origin::Stage(stage) => built[&stage].image.clone(),
            Origin::Image(name) => steps.image_named(&name).await?,
        };
        origins.insert(from, image);
    }
    Ok(origins)
}
