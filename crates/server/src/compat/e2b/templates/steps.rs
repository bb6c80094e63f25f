//! A template's definition, as a recipe for the image builder.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arenite_builder::build::{Base, Recipe, Step, start_command_labels};
use arenite_builder::images::{self, Credentials, Image};
use arenite_common::Result;
use serde::Deserialize;

use super::{BASE, Template};
use crate::compat::e2b::state::E2bState;
use crate::request::invalid;

/// What the SDKs start from, unless told otherwise.
const STOCK_IMAGE: &str = "e2bdev/base";
const MOST_STEPS: usize = 1000;

/// An image may have no bash. `$0` is the command.
const IN_BASH: &str = r#"[ -x /bin/bash ] && exec /bin/bash -l -c "$0"; exec /bin/sh -l -c "$0""#;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Definition {
    from_image: Option<String>,
    from_template: Option<String>,
    from_image_registry: Option<serde_json::Value>,
    steps: Vec<Instruction>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
    pub force: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instruction {
    r#type: String,
    #[serde(default)]
    args: Vec<String>,
    files_hash: Option<String>,
    force: Option<bool>,
}

impl Instruction {
    fn step(&self, archive: &mut impl FnMut(&str) -> Option<PathBuf>) -> Result<Step, String> {
        let optional = |at: usize| self.args.get(at).filter(|text| !text.is_empty()).cloned();
        Ok(match (self.r#type.to_ascii_uppercase().as_str(), self.args.as_slice()) {
            ("RUN", [text, ..]) => {
                Step::Run { argv: ["/bin/sh", "-c", IN_BASH, text].map(Into::into).into(), user: optional(1) }
            }
            ("COPY", [source, destination, ..]) => Step::Copy {
                archive: self
                    .files_hash
                    .as_deref()
                    .and_then(archive)
                    .ok_or("its files have not been uploaded")?,
                source: source.clone(),
                destination: destination.clone(),
                owner: optional(2),
                mode: optional(3),
            },
            ("ENV", words) if words.len() % 2 == 0 => {
                Step::Env(words.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect())
            }
            ("WORKDIR", [folder]) => Step::Workdir(folder.clone()),
            ("USER", [user, ..]) => Step::User(user.clone()),
            _ => return Err("it must be RUN, COPY, ENV, WORKDIR or USER, with the arguments of that".into()),
        })
    }
}

impl Definition {
    /// `archive` finds an upload by its hash.
    pub fn recipe(&self, mut archive: impl FnMut(&str) -> Option<PathBuf>) -> Result<Recipe> {
        if self.steps.len() > MOST_STEPS {
            return Err(invalid("steps", format_args!("give at most {MOST_STEPS}")));
        }
        if self.from_image.is_some() == self.from_template.is_some() {
            return Err(invalid("fromImage", "give it or fromTemplate"));
        }
        let mut steps = Vec::new();
        for (instruction, number) in self.steps.iter().zip(1..) {
            let step =
                instruction.step(&mut archive).map_err(|why| invalid(&format!("step {number}"), why))?;
            let text = format!("{} {}", instruction.r#type, instruction.args.join(" ").trim_end());
            steps.push((text, step));
        }
        Ok(Recipe { steps, fresh_from: self.steps.iter().position(|step| step.force == Some(true)) })
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        match &self.start_cmd {
            Some(start) => start_command_labels(start, self.ready_cmd.as_deref()),
            None => BTreeMap::new(),
        }
    }

    pub async fn base(&self, e2b: &E2bState) -> Result<Base> {
        let image = self.from_image.as_deref().filter(|name| name.trim_end_matches(":latest") != STOCK_IMAGE);
        let Some(image) = image else {
            let template = Template::find(e2b, self.from_template.as_deref().unwrap_or(BASE)).await?;
            return Ok(Base::Image(template.image.into()));
        };
        let Some(name) = images::parse_name(image)? else { return Ok(Base::Image(Image::host().into())) };
        let Some(login) = &self.from_image_registry else { return Ok(Base::Named(name)) };
        match Credentials::deserialize(login) {
            Ok(login) => Ok(Base::Private(name, login)),
            Err(_) => Err(invalid(
                "fromImageRegistry",
                "AWS and GCP logins are not supported; give a username and a password",
            )),
        }
    }
}
