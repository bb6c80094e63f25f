//! `arenite run`: one program in one sandbox, or a batch of them, with no server.

mod batch;
mod hint;
mod job;
mod options;
mod packages;
mod secrets;
mod snapshot;

use anyhow::Result;
use arenite_builder::images::Collector;
use arenite_catalog::Snapshot;
use arenite_common::DataDir;
use arenite_project::oneshot::Job;
use arenite_sandbox::VolumeFolder;

use self::job::LaunchedJob;
pub use self::options::Options;
use self::packages::add_packages;
use crate::{signals, streams};

pub fn main(options: Options) -> Result<u8> {
    arenite_builder::images::parse_name(&options.image)?;
    let data = DataDir::open(&DataDir::locate(None))?;
    let mut backend = options.backend()?;
    let snapshot = options.from.as_ref().map(|name| snapshot::find(name, &data)).transpose()?;
    let image = match &snapshot {
        Some(snapshot) => Some(snapshot.image.clone()),
        None => match crate::image::resolve::find_or_pull(&data, &options.image, &mut backend)? {
            Ok(image) => image,
            Err(code) => return Ok(code),
        },
    };
    let (job, warnings) = options.job(backend, image.clone(), &data)?;
    // Also while no sandbox runs, as between a batch's jobs.
    let _volume_locks = VolumeFolder::hold_all(&job.sandbox.resources.volumes)?;
    let code = match &options.batch {
        Some(path) => batch::main(path, &options, job, snapshot, warnings, &data),
        None => run(&options, job, snapshot, warnings, &data),
    };
    if let Some(image) = image {
        // What cannot be removed now goes at the next collection.
        let _ = Collector::new(&data).collect_if_removed(&image);
    }
    code
}

fn run(
    options: &Options,
    mut job: Job,
    snapshot: Option<Snapshot>,
    warnings: Vec<String>,
    data: &DataDir,
) -> Result<u8> {
    if let Some(snapshot) = snapshot {
        snapshot::apply(snapshot, &mut job, options, data)?;
    }
    add_packages(&mut job, &options.resources.with, data, streams::say)?;
    let mut launched = LaunchedJob::new(job, data)?;
    launched.sandbox.start_finisher();
    let outcome = launched.run(options.run_options(), warnings)?;
    launched.sandbox.leave();
    match outcome {
        Ok(report) => report.print(options.json),
        Err(signal) => Ok(signals::exit_code(signal)),
    }
}
