//! Starts a sandbox. Every sandbox is started here, by `run` itself or by a launcher process.

use arenite_common::{Context, Error, Result};
use arenite_isolation::{self as isolation, Ability, Backend, ErrorKind, Facts, LaunchMode, Tether};
use rustix::process::Pid;

use crate::spec::{Mode, Place, SandboxSpec};

pub struct Launched {
    /// The sandbox's first process.
    pub pid: Pid,
    /// A sandbox for one command ends when this is dropped.
    pub tether: Tether,
    pub facts: Facts,
    /// Why each back end before the one that worked was passed over. The warnings begin with these too.
    pub passed_over: Vec<String>,
}

/// The calling process must have one thread.
pub fn launch(spec: &SandboxSpec, place: &Place) -> Result<Launched> {
    let mut passed_over = Vec::new();
    let mut backends = spec.backends.iter().peekable();
    while let Some(backend) = backends.next() {
        match launch_on(*backend, spec, place) {
            Ok(isolation::Launched { pid, tether, mut facts }) => {
                if place.mode == Mode::OneCommand {
                    facts.layout.workdir = Some(facts.layout.run_workdir.clone());
                }
                spec.resources.add_to(&mut facts.layout);
                facts.warnings.splice(..0, passed_over.iter().cloned());
                return Ok(Launched { pid, tether, facts, passed_over });
            }
            Err(error) if error.kind == ErrorKind::Unavailable && backends.peek().is_some() => {
                passed_over.push(error.message);
                clear(place).step("clear up after a failed start")?;
            }
            Err(error) => {
                let Error { kind, message } = error.into();
                passed_over.push(message);
                return Err(kind.error(passed_over.join("; and ")));
            }
        }
    }
    Err(Error::invalid("no back end was named"))
}

fn launch_on(
    backend: Backend,
    spec: &SandboxSpec,
    place: &Place,
) -> Result<isolation::Launched, isolation::Error> {
    if spec.needs_network {
        backend.require(Ability::Network)?;
    }
    let is_one_command = place.mode == Mode::OneCommand;
    isolation::launch(&isolation::Spec {
        backend,
        id: place.id.clone(),
        folder: place.folder.clone(),
        rootfs: place.rootfs.clone(),
        images: place.images.clone(),
        mode: if is_one_command {
            LaunchMode::Tethered
        } else {
            LaunchMode::Detached { home: place.home.clone() }
        },
        durable: place.mode == Mode::Durable,
        image: spec.image.clone(),
        user: spec.user.clone(),
        sudo: spec.sudo,
        limits: spec.limits,
        mounts: spec.resources.all_mounts(),
        hidden: spec.resources.hidden(),
        // The policy of any other sandbox can be changed while it runs.
        online: !is_one_command || !spec.network.is_none(),
        script: if backend == Backend::Native { place.script.clone() } else { None },
    })
}

/// Only a new sandbox has a choice of back ends, so its areas hold nothing of the user's.
fn clear(place: &Place) -> std::io::Result<()> {
    isolation::reset(&place.folder)?;
    place.rootfs.remove()?;
    if let Some(home) = &place.home {
        home.remove()?;
    }
    Ok(())
}
