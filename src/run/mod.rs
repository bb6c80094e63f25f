//! `arenite run`: one program in one sandbox, or a batch of them, with no server.

mod batch;
mod options;

use anyhow::Result;
use arenite_builder::images::{Collector, Image};
use arenite_common::DataDir;
use arenite_project::oneshot::{Job, Source};
use arenite_project::packages::{InstallRequest, installer};
use arenite_sandbox::Backend;

pub use self::options::Options;
use crate::{conduct, signals, streams};

pub fn main(options: Options) -> Result<u8> {
    arenite_builder::images::parse_name(&options.image)?;
    let data = DataDir::open(&DataDir::locate(None))?;
    let mut backend = options.backend()?;
    let image = match crate::image::needed::find_or_pull(&data, &options.image, &mut backend)? {
        Ok(image) => image,
        Err(code) => return Ok(code),
    };
    let code = run(&options, backend, image.clone(), &data);
    if let Some(image) = image {
        // What cannot be removed now goes at the next collection.
        let _ = Collector::new(&data).collect_if_removed(&image);
    }
    code
}

fn run(options: &Options, backend: Option<Backend>, image: Option<Image>, data: &DataDir) -> Result<u8> {
    let (mut job, warnings) = options.job(backend, image, data)?;
    if let Some(path) = &options.batch {
        return batch::main(path, options, job, warnings, data);
    }
    add_packages(&mut job, &options.resources.with, data, streams::say)?;
    match conduct::perform(job, options.conduct(), warnings, data)? {
        Ok(report) => report.deliver(options.json),
        Err(signal) => Ok(signals::exit_code(signal)),
    }
}

/// Those that are named, and those that the job's source asks for.
fn add_packages(job: &mut Job, named: &[String], data: &DataDir, tell: impl FnMut(String)) -> Result<()> {
    let script = job.source.as_ref().map(Source::needs).transpose()?.unwrap_or_default();
    let backend = match job.sandbox.backends[..] {
        [chosen] => Some(chosen),
        _ => None,
    };
    let request = InstallRequest {
        requirements: named.into(),
        script,
        python: job.sandbox.resources.python.clone(),
        image: job.sandbox.image.clone(),
        backend,
        private: job.private.clone(),
    };
    job.sandbox.resources.packages = installer::provide(request, data, tell)?;
    Ok(())
}
