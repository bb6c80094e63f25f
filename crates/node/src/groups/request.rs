//! What is asked for a service, and how its image fills in the rest. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use arenite_catalog::{Attachments, Condition, Restart, Service};
use arenite_common::units::parse_signal;
use arenite_common::{Error, Result};
use arenite_image::{Config, HealthCheck};

use crate::create::CreateRequest;

const USUAL_STOP_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum ImageSource {
    StoredOrPulled,
    Stored,
    Pulled,
}

/// What is `None` is the image's. The dependencies of a group's services name each other, and have no cycle.
pub struct ServiceRequest {
    pub name: String,
    /// Without an image or a group.
    pub sandbox: CreateRequest,
    pub image: String,
    pub image_source: ImageSource,
    pub attachments: Attachments,
    pub entrypoint: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub has_terminal: bool,
    pub has_stdin: bool,
    /// Its empty fields are the image's.
    pub health_check: HealthCheck,
    pub depends_on: BTreeMap<String, Condition>,
    pub restart: Restart,
    pub stop_signal: Option<String>,
    pub stop_grace: Option<Duration>,
}

impl ServiceRequest {
    pub(super) fn on_image(&self, image: &Config) -> Result<Service> {
        let command = match (&self.entrypoint, &self.command) {
            // The image's command was meant for the image's entry point.
            (Some(entrypoint), command) => [entrypoint.clone(), command.clone().unwrap_or_default()].concat(),
            (None, Some(command)) => [image.entrypoint.clone(), command.clone()].concat(),
            (None, None) => [image.entrypoint.clone(), image.cmd.clone()].concat(),
        };
        let signal = self.stop_signal.as_deref().or(image.stop_signal.as_deref()).unwrap_or("TERM");
        let stop_signal = parse_signal(signal)
            .map_err(|fix| Error::invalid(format!("invalid stop_signal {signal:?}: {fix}")))?;
        Ok(Service {
            name: self.name.clone(),
            command,
            has_terminal: self.has_terminal,
            has_stdin: self.has_stdin,
            health_check: health_check(&self.health_check, image)?,
            depends_on: self.depends_on.clone(),
            restart: self.restart,
            stop_signal,
            stop_grace: self.stop_grace.unwrap_or(USUAL_STOP_GRACE),
        })
    }
}

fn health_check(own: &HealthCheck, image: &Config) -> Result<Option<HealthCheck>> {
    let inherited = image.health_check.clone().unwrap_or_default();
    let test = if own.test.is_empty() { &inherited.test } else { &own.test };
    let Some((kind, words)) = test.split_first() else { return Ok(None) };
    let mut test = vec!["CMD".to_owned()];
    match kind.as_str() {
        "NONE" => return Ok(None),
        "CMD" if !words.is_empty() => {}
        "CMD-SHELL" if image.shell.is_empty() => test.extend(["/bin/sh".into(), "-c".into()]),
        "CMD-SHELL" => test.extend_from_slice(&image.shell),
        _ => return Err(Error::invalid("its image's health check is not valid; give the service one")),
    }
    test.extend_from_slice(words);
    let either = |own: u64, inherited: u64| if own == 0 { inherited } else { own };
    Ok(Some(HealthCheck {
        test,
        interval: either(own.interval, inherited.interval),
        timeout: either(own.timeout, inherited.timeout),
        start_period: either(own.start_period, inherited.start_period),
        start_interval: either(own.start_interval, inherited.start_interval),
        retries: if own.retries == 0 { inherited.retries } else { own.retries },
    }))
}
