//! `arenite run`: one program in one sandbox, or a batch of them, with no server.

mod batch;
mod hint;
mod job;
mod options;
mod packages;

use anyhow::Result;
use arenite_builder::images::{Collector, Image};
use arenite_common::DataDir;
use arenite_sandbox::Backend;

use self::job::LaunchedJob;
pub use self::options::Options;
use self::packages::add_packages;
use crate::{signals, streams};

pub fn main(options: Options) -> Result<u8> {
    arenite_builder::images::parse_name(&options.image)?;
    let data = DataDir::open(&DataDir::locate(None))?;
    let mut backend = options.backend()?;
    let image = match crate::image::resolve::find_or_pull(&data, &options.image, &mut backend)? {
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
    let mut launched = LaunchedJob::new(job, data)?;
    launched.sandbox.start_finisher();
    let outcome = launched.run(options.run_options(), warnings)?;
    launched.sandbox.leave();
    match outcome {
        Ok(report) => report.print(options.json),
        Err(signal) => Ok(signals::exit_code(signal)),
    }
}
