//! Starts a sandbox. Every sandbox is started here, by `run` itself or by a launcher process.

use arenite_common::{Context, Error, Result};
use arenite_image::Image;
use arenite_isolation::{
    self as isolation, Ability, Access, Backend, ErrorKind, Facts, LaunchMode, Mount, Tether,
};
use rustix::process::Pid;

use crate::spec::{Mode, Place, SandboxSpec};
use crate::warm::cache::{Group, GroupSpec, MOUNT_POINT};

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
        let group = warm_group(*backend, spec);
        match launch_on(*backend, spec, place, group.as_ref()) {
            Ok(isolation::Launched { pid, tether, mut facts }) => {
                facts.warm_group = group.map(|group| group.0);
                if place.mode == Mode::OneCommand {
                    facts.layout.workdir = Some(facts.layout.run_workdir.clone());
                }
                spec.resources.add_to(&mut facts.layout);
                if let Some(project) = &spec.resources.project {
                    facts.warnings.splice(..0, project.warnings.iter().cloned());
                }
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

/// `None` also where the cache cannot be written, since Python can do without it.
fn warm_group(backend: Backend, spec: &SandboxSpec) -> Option<Group> {
    if !backend.can(Ability::WarmStarts) {
        return None;
    }
    let owner = spec.memory_files.clone()?;
    let (python, packages) = (spec.resources.python.clone(), spec.resources.packages.clone());
    let mut real_sources = Vec::new();
    for mount in python.iter().flat_map(|python| &python.mounts) {
        real_sources.push(mount.source.canonicalize().ok()?);
    }
    // A fork of a `host` sandbox seldom has another Python. If it has, it starts cold.
    let image = spec.image.clone().filter(|image| image.name != Image::HOST);
    let (user, sudo) = (spec.user.clone(), spec.sudo);
    Group::open(&GroupSpec { owner, image, user, sudo, python, real_sources, packages }).ok()
}

fn launch_on(
    backend: Backend,
    spec: &SandboxSpec,
    place: &Place,
    group: Option<&Group>,
) -> Result<isolation::Launched, isolation::Error> {
    if spec.needs_network {
        backend.require(Ability::Network)?;
    }
    let mut mounts = spec.resources.all_mounts();
    if let Some(group) = group {
        mounts.push(Mount {
            source: group.files(),
            destination: MOUNT_POINT.into(),
            access: Access::Programs,
        });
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
        mounts,
        build_step: spec.build_step.clone(),
        files: spec.resources.file_changes(),
        // The policy of any other sandbox can be changed while it runs.
        online: !is_one_command || !spec.network.is_none(),
        script: if backend == Backend::Native { place.script.clone() } else { None },
        restore: spec.restore.clone(),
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
