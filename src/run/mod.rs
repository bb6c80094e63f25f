//! `arenite run`: one program in one sandbox, or a batch of them, with no server.

mod batch;
mod options;

use anyhow::Result;
use arenite_engine::DataDir;
use arenite_engine::oneshot::{Job, Source};

pub use self::options::Options;
use crate::installer::Installer;
use crate::{conduct, signals, streams};

pub fn main(options: Options) -> Result<u8> {
    arenite_engine::images::parse_name(&options.image)?;
    let data = DataDir::open(&DataDir::locate(None))?;
    let mut backend = options.backend()?;
    let (mut job, warnings) = match crate::image::needed::find_or_pull(&data, &options.image, &mut backend)? {
        Ok(image) => options.job(backend, image, &data)?,
        Err(code) => return Ok(code),
    };
    if let Some(path) = &options.batch {
        return batch::main(path, &options, job, warnings, &data);
    }
    add_packages(&mut job, &options.furnishings.with, &data, streams::say)?;
    conduct::perform(job, options.conduct(), warnings, &data)?
        .map_or_else(|signal| Ok(signals::exit_code(signal)), |report| report.deliver(options.json))
}

/// Those that are named, and those that the job's source asks for.
fn add_packages(job: &mut Job, named: &[String], data: &DataDir, tell: impl FnMut(String)) -> Result<()> {
    let inline = job.source.as_ref().map(Source::needs).transpose()?.unwrap_or_default();
    let installer =
        Installer { data, backend: job.backend, image: job.image.as_ref(), private: &job.network.private };
    job.furnishings.packages = installer.provide(named, inline, job.furnishings.python.as_ref(), tell)?;
    Ok(())
}
