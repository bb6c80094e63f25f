//! A Dockerfile's stages, and which of them a build needs. It reads no image, so it can be made before any is pulled.

use std::collections::{BTreeMap, BTreeSet};

use super::instruction::{Action, Line};
use super::mounts;
use super::scope::{self, Arguments, Scope, is_proxy_setting};
use super::statements::join_lines;
use super::values::check_platform;
use super::words::Words;
use crate::ARCHITECTURE;
use crate::oci::Reference;

pub const LONGEST: usize = 1 << 20;
const MOST_STAGES: usize = 256;
const MOST_MOUNTS: usize = 64;

pub struct Plan {
    /// The lines before the first FROM.
    pub preamble: Vec<Line>,
    pub stages: Vec<Stage>,
    /// The index of the stage that becomes the image.
    pub target: usize,
    pub arguments: Arguments,
}

pub struct Stage {
    pub from: Line,
    pub lines: Vec<Line>,
}

/// What a FROM, a `COPY --from` or a mount's `from` names.
#[derive(Clone, PartialEq)]
pub enum Origin {
    Stage(usize),
    Image(String),
}

impl Stage {
    fn name(&self) -> Option<&str> {
        match &self.from.action {
            Action::From { name, .. } => name.as_deref(),
            _ => None,
        }
    }
}

fn read_lines(text: &str) -> Result<Vec<Line>, String> {
    let (joined, escape) = join_lines(text)?;
    joined.into_iter().map(|line| Line::read(line, escape)).collect()
}

/// As if declared before FROM.
fn predefined_arguments(target: &str, given: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let platform = format!("linux/{ARCHITECTURE}");
    let values = [
        ("PLATFORM", platform.as_str()),
        ("OS", "linux"),
        ("OSVERSION", ""),
        ("ARCH", ARCHITECTURE),
        ("VARIANT", ""),
    ];
    let mut arguments = BTreeMap::from([("TARGETSTAGE".to_owned(), target.to_owned())]);
    for side in ["BUILD", "TARGET"] {
        arguments.extend(values.map(|(name, value)| (format!("{side}{name}"), value.into())));
    }
    for (name, value) in &mut arguments {
        if let Some(own) = given.get(name) {
            value.clone_from(own);
        }
    }
    arguments
}

fn image_named(name: &str) -> Result<Origin, String> {
    name.parse::<Reference>()?;
    Ok(Origin::Image(name.into()))
}

impl Plan {
    /// The error names the line, and what is wrong there.
    pub fn new(text: &str, target: Option<&str>, given: &BTreeMap<String, String>) -> Result<Self, String> {
        let arguments = Arguments { given: given.clone(), global: BTreeMap::new() };
        let mut plan = Self { preamble: Vec::new(), stages: Vec::new(), target: 0, arguments };
        for line in read_lines(text)? {
            match (&line.action, plan.stages.last_mut()) {
                (Action::From { .. }, _) => plan.stages.push(Stage { from: line, lines: Vec::new() }),
                (_, Some(stage)) => stage.lines.push(line),
                (Action::Arg(_), None) => plan.preamble.push(line),
                (_, None) => return Err(line.locate("only ARG may come before the first FROM")),
            }
        }
        if plan.stages.len() > MOST_STAGES {
            return Err(format!("the Dockerfile has over {MOST_STAGES} stages"));
        }
        plan.target = plan.find_target(target)?;
        let mut scope = Scope::default();
        scope.variables = predefined_arguments(plan.stages[plan.target].name().unwrap_or("default"), given);
        for line in &plan.preamble {
            if let Action::Arg(pairs) = &line.action {
                scope.declare(pairs, &plan.arguments, line.escape).map_err(|why| line.locate(why))?;
            }
        }
        plan.arguments.global = scope.variables;
        plan.needed_stages()?;
        Ok(plan)
    }

    fn find_target(&self, name: Option<&str>) -> Result<usize, String> {
        let last = self.stages.len().checked_sub(1).ok_or("the Dockerfile has no FROM")?;
        let Some(name) = name else { return Ok(last) };
        self.find_stage(name, self.stages.len()).ok_or_else(|| {
            let names: Vec<_> = self.stages.iter().filter_map(Stage::name).collect();
            let known = if names.is_empty() {
                "none has a name".into()
            } else {
                format!("it has {}", names.join(", "))
            };
            format!("the Dockerfile has no stage {name:?}; {known}")
        })
    }

    /// The last stage of that name among the first `count`.
    fn find_stage(&self, name: &str, count: usize) -> Option<usize> {
        self.stages[..count]
            .iter()
            .rposition(|stage| stage.name().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    }

    /// The stages that the target needs, in order, as far as that is known without the bases' ONBUILD.
    /// Their lines have been checked.
    pub fn needed_stages(&self) -> Result<BTreeSet<usize>, String> {
        let mut needed = BTreeSet::from([self.target]);
        for index in (0..=self.target).rev() {
            if needed.contains(&index) {
                if let Origin::Stage(base) = self.base(index)? {
                    needed.insert(base);
                }
                needed.extend(self.check_lines(index, &self.stages[index].lines)?);
            }
        }
        Ok(needed)
    }

    pub fn base(&self, index: usize) -> Result<Origin, String> {
        let line = &self.stages[index].from;
        let read = || {
            let Action::From { base, platform, .. } = &line.action else {
                return Err("it is no FROM".into());
            };
            let words = Words::new(&self.arguments.global, line.escape);
            if let Some(platform) = platform {
                check_platform(&words.one(platform)?)?;
            }
            let name = words.one(base)?;
            if name.is_empty() {
                return Err(format!("FROM {base} names no image; give it a value with --build-arg"));
            }
            self.find_stage(&name, index).map_or_else(|| image_named(&name), |stage| Ok(Origin::Stage(stage)))
        };
        read().map_err(|why: String| line.locate(why))
    }

    /// Each `from` of a line in the stage with this index, with what it names.
    pub fn origins(&self, index: usize, line: &Line) -> Result<Vec<(String, Origin)>, String> {
        let mut origins = Vec::new();
        for from in origins_named_by(line)? {
            let origin = self.origin(index, &from)?;
            origins.push((from, origin));
        }
        Ok(origins)
    }

    fn origin(&self, index: usize, from: &str) -> Result<Origin, String> {
        if from.contains('$') {
            return Err(format!(
                "from={from} can have no variable; add a stage `FROM {from} AS NAME`, and name that"
            ));
        }
        let stage =
            from.parse().ok().or(self.find_stage(from, index)).or(self.find_stage(from, self.stages.len()));
        match stage {
            Some(stage) if stage < index => Ok(Origin::Stage(stage)),
            Some(_) => Err(format!("the stage {from:?} must come before the one that takes files from it")),
            None => image_named(from),
        }
    }

    /// Checks lines of the stage with this index, and returns the stages whose files they take.
    pub fn check_lines(&self, index: usize, lines: &[Line]) -> Result<BTreeSet<usize>, String> {
        let mut stages = BTreeSet::new();
        for line in lines {
            scope::check(line).map_err(|why| line.locate(format!("{why}, in {:.80}", line.text)))?;
            for (_, origin) in self.origins(index, line).map_err(|why| line.locate(why))? {
                if let Origin::Stage(stage) = origin {
                    stages.insert(stage);
                }
            }
        }
        Ok(stages)
    }

    /// The ONBUILD lines of a stage.
    pub fn triggers_of(&self, index: usize) -> Vec<String> {
        let trigger = |line: &Line| match &line.action {
            Action::OnBuild(trigger) => Some(trigger.clone()),
            _ => None,
        };
        self.stages[index].lines.iter().filter_map(trigger).collect()
    }

    /// Reads the triggers of a stage's base, as lines that stand where its FROM does.
    pub fn read_triggers(&self, index: usize, triggers: &[String]) -> Result<Vec<Line>, String> {
        let from = &self.stages[index].from;
        let mut lines = Vec::new();
        for trigger in triggers {
            match read_lines(trigger).map(<[Line; 1]>::try_from) {
                Ok(Ok([line])) if !matches!(line.action, Action::From { .. }) => {
                    lines.push(Line { number: from.number, text: format!("ONBUILD {}", line.text), ..line });
                }
                _ => {
                    return Err(
                        from.locate(format!("the base's ONBUILD {trigger:.80} is not a valid instruction"))
                    );
                }
            }
        }
        Ok(lines)
    }

    /// The given arguments that neither the Dockerfile nor one of `triggers` declares.
    pub fn unused_arguments<'a>(&'a self, triggers: impl Iterator<Item = &'a Line>) -> Vec<&'a str> {
        let mut unused: BTreeSet<&str> = self.arguments.given.keys().map(String::as_str).collect();
        unused.retain(|name| !is_proxy_setting(name) && !self.arguments.global.contains_key(*name));
        for line in self.stages.iter().flat_map(|stage| &stage.lines).chain(triggers) {
            if let Action::Arg(pairs) = &line.action {
                unused.retain(|given| !pairs.iter().any(|(name, _)| name == given));
            }
        }
        unused.into_iter().collect()
    }
}

/// Each `from` of a line, as it was written.
fn origins_named_by(line: &Line) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    match &line.action {
        Action::Copy(copy) => names.extend(copy.from.clone()),
        Action::Run(run) if run.mounts.len() > MOST_MOUNTS => {
            return Err(format!("RUN has over {MOST_MOUNTS} mounts"));
        }
        Action::Run(run) => {
            for mount in &run.mounts {
                names.extend(mounts::fields(mount)?.remove("from").filter(|name| !name.is_empty()));
            }
        }
        _ => {}
    }
    Ok(names)
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LINE: &str = r#"(FROM|ARG|ENV|RUN|COPY|ADD|EXPOSE|ONBUILD RUN|HEALTHCHECK|E)( |--|mount=|from=|exclude=|<<|[-E=,:/#%*?é0$"'\\\[\]{}]){0,14}\n"#;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_dockerfile_is_planned_or_refused_by_its_line(lines in proptest::collection::vec(LINE, 1..3)) {
            if let Err(why) = Plan::new(&format!("FROM a\n{}", lines.concat()), None, &BTreeMap::new()) {
                prop_assert!(why.starts_with("line "), "{why}");
            }
        }
    }
}
