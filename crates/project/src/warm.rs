//! The process that makes memory files in the background, each in a one-shot sandbox.

use std::io;
use std::os::fd::AsFd;

use arenite_common::{Context, DataDir, Result};
use arenite_isolation::{Backend, Limits};
use arenite_protocol::frame;
use arenite_sandbox::SandboxSpec;
use arenite_sandbox::warm::cache::{Group, Note};
use arenite_sandbox::warm::maker;
pub use arenite_sandbox::warm::maker::NAME;
use arenite_sandbox::warm::recipe::{Allowance, Recipe};
use arenite_sys::process::{Fork, continue_with_only};
use rustix::process::{WaitOptions, waitpid};

use crate::mounts::check_unmoved;
use crate::oneshot::{Job, OneShot};

/// Its stdin has the request, and its stdout is the workspace's lock.
pub fn main() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"arenite-warm");
    rustix::process::setsid()?;
    let (group, recipes, allowance): (Group, Vec<Recipe>, Allowance) =
        frame::receive(io::stdin(), frame::MAX_REQUEST)?;
    let lock = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    // Whoever waits for a descriptor that our parent inherited must not wait for us.
    continue_with_only(&[lock.as_fd()], || {
        for recipe in &recipes {
            // Only a process that has never had threads can launch a sandbox.
            let child = Fork::default().run(|| {
                maker::with_note(&group, recipe, |note| make(&group, recipe, allowance, note)).is_err().into()
            });
            if let Ok(child) = child {
                let _ = waitpid(Some(child), WaitOptions::empty());
            }
        }
        0
    })
}

fn make(group: &Group, recipe: &Recipe, allowance: Allowance, note: &mut Note) -> Result<()> {
    let spec = group.spec().step("read the cache")?;
    let data = DataDir::open(&spec.owner.data)?;
    // A sandbox with a writable mount may since have put a link in the place of the Python's folder.
    for (mount, real) in spec.python.iter().flat_map(|python| &python.mounts).zip(&spec.real_sources) {
        check_unmoved(&mount.source, real)?;
    }
    let mut sandbox = SandboxSpec {
        image: spec.image,
        user: spec.user,
        sudo: spec.sudo,
        memory_files: Some(spec.owner),
        ..SandboxSpec::new(
            Some(Backend::Native),
            Limits::by_default(allowance.memory_bytes, allowance.cpus, 1024),
        )
    };
    sandbox.resources.python = spec.python;
    sandbox.resources.packages = spec.packages;

    let mut sandbox = OneShot::launch(Job::program(["python3"], sandbox), &data)?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().step("start a runtime")?;
    let outcome = runtime.block_on(async {
        sandbox.stage().await?;
        maker::make(&sandbox.instance, group, recipe, note).await
    });
    runtime.shutdown_background();
    outcome.map_err(|error| sandbox.start_failure().unwrap_or(error))
}
