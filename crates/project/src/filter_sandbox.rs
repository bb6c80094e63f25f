//! The process that runs git's filters for a patch, in a one-shot sandbox on the real project.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use arenite_common::{Context, DataDir, Result};
use arenite_isolation::{Access, Limits, Mount};
use arenite_sandbox::SandboxSpec;

use crate::oneshot::{Job, OneShot};
pub use crate::project::diff::filters::NAME;
use crate::project::diff::filters::{FilterJob, INPUTS, MOST_OUTPUT, SCRIPT};

const TIMEOUT: Duration = Duration::from_secs(300);

/// Its stdin has the job, and its argument is the data folder.
pub fn main() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"arenite-filter");
    let job: FilterJob = serde_json::from_reader(io::stdin().lock())?;
    let data = PathBuf::from(std::env::args_os().nth(1).unwrap_or_default());
    let output = job.output.clone();
    fs::write(output, run(job, &data).map_err(|error| io::Error::other(error.message))?)
}

fn run(FilterJob { project, backend, filters, inputs, .. }: FilterJob, data: &Path) -> Result<Vec<u8>> {
    let data = DataDir::open(data)?;
    // A filter may need a key of the project's.
    let whole = project.whole(&data)?;

    let mut argv: Vec<String> = ["sh", "-c", SCRIPT, "sh"].map(Into::into).into();
    for name in filters {
        argv.extend(["-c".into(), format!("filter.{name}.required=true")]);
    }
    let mut spec = SandboxSpec::new(Some(backend), Limits::by_default(2 << 30, None, 1024));
    spec.resources.mounts.push(Mount { source: inputs, destination: INPUTS.into(), access: Access::Read });
    let mut sandbox = OneShot::launch(Job { project: Some(whole), ..Job::program(argv, spec) }, &data)?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().step("start a runtime")?;
    let outcome = runtime.block_on(async {
        let mut command = sandbox.stage().await?;
        command.timeout = Some(TIMEOUT);
        let (captured, _) = sandbox.instance.start(command).await?.capture(MOST_OUTPUT).await?;
        Ok(if captured.has_gap { Vec::new() } else { captured.stdout })
    });
    runtime.shutdown_background();
    outcome
}
