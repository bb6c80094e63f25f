//! What `auto` comes to for a single run.

use arenite_common::{Context, DataDir, Error, Result};
use arenite_isolation::{Backend, ErrorKind, Launched, Limits, Spec, self as isolation};
use arenite_sandbox::check_network;

use super::{Job, OneShot};

/// Only a back end that this machine does not allow is passed over, and `warnings` then says why.
pub(super) fn launch_on_the_first_that_works(
    job: &Job,
    mut spec: Spec,
    warnings: &mut Vec<String>,
) -> Result<Launched> {
    let mut hindrances = Vec::new();
    for backend in job.backend.map_or(Backend::AUTO.into(), |chosen| vec![chosen]) {
        spec.backend = backend;
        if let Some(refusal) = (job.ports || spec.online).then(|| check_network(backend).err()).flatten() {
            hindrances.push(refusal.message);
            break;
        }
        let error = match isolation::launch(&spec) {
            Ok(launched) => {
                warnings.append(&mut hindrances);
                return Ok(launched);
            }
            Err(error) => error,
        };
        hindrances.push(error.message);
        if error.kind != ErrorKind::Unavailable {
            break;
        }
        isolation::reset(&spec.folder).step("clear up after a failed start")?;
    }
    Err(Error::invalid(hindrances.join("; and ")))
}

/// Which back end `auto` takes here, and why not a better one. That decides who is to pull an image.
pub fn backend_for_images(data: &DataDir) -> Result<(Backend, Option<String>)> {
    let trial = OneShot::launch(Job::program(["true"], Limits::by_default(64 << 20, None, 16)), data)?;
    let backend = trial.instance.facts().backend;
    Ok((backend, trial.warnings.iter().find(|warning| warning.contains(" is unavailable: ")).cloned()))
}
