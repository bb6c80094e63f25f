//! A sandbox as clients see it.

use std::collections::BTreeMap;

use arenite_api::time::{write_duration, write_time};
use arenite_api::{HostMount, OnTimeout, SandboxDetails};
use arenite_catalog::{Keep, OnExpiry, Record, Timer};
use arenite_common::Result;
use arenite_sandbox::{Access, Limit, Mount};

use crate::app::App;
use crate::convert::{policy_to_api, volume_use_to_api};
use crate::published::ClientOrigin;

pub async fn details(app: &App, origin: &ClientOrigin, record: Record) -> Result<SandboxDetails> {
    let (keep, deleted_at, unenforced) =
        (record.keep(), record.settings.life.deleted_at(), record.unenforced());
    let image = record.image_name().into();
    let (state, saved_memory_bytes) =
        (record.state_name(), record.memory.as_ref().map_or(0, |it| it.bytes()));
    let Record {
        id, name, settings, created, updated, started, facts, executions, error, not_carried, ..
    } = record;
    let (limits, life) = (settings.limits, &settings.life);
    let on_disk = |limit| (!unenforced.disk).then_some(limit);
    let mut published = BTreeMap::new();
    for (port, secret) in &settings.published {
        published.insert(port.to_string(), app.published.url(secret, origin).await?);
    }
    Ok(SandboxDetails {
        name,
        id,
        state: state.into(),
        backend: facts.as_ref().map(|facts| facts.backend.to_string()),
        user: settings.user,
        sudo: settings.sudo,
        image,
        disk_bytes: on_disk(limits.disk.bytes.value()),
        inodes: on_disk(limits.disk.inodes()),
        home_disk_bytes: on_disk(limits.home_disk.bytes.value()),
        home_inodes: on_disk(limits.home_disk.inodes()),
        home: facts.as_ref().map(|facts| facts.layout.home.display().to_string()),
        memory_bytes: (!unenforced.memory).then_some(limits.memory_bytes.value()),
        cpus: if unenforced.cpus { None } else { limits.cpus.map(Limit::value) },
        pids: (!unenforced.tasks).then_some(limits.tasks.value()),
        idle_timeout: life.term(Timer::Idle).map(write_duration),
        timeout: life.term(Timer::Timeout).map(write_duration),
        timeout_time: life.expiry(Timer::Timeout).map(write_time),
        on_timeout: life.deadline(Timer::Timeout).map(|timeout| match timeout.then {
            OnExpiry::Delete => OnTimeout::Delete,
            OnExpiry::Pause => OnTimeout::Pause,
            OnExpiry::Stop | OnExpiry::Archive => OnTimeout::PauseWithoutMemory,
        }),
        wake_on_use: life.wakes_on_use,
        paused_retention: life.term(Timer::Retention).map(write_duration),
        keep: keep.name().into(),
        persistent: keep != Keep::Nothing,
        error,
        display_name: settings.display_name,
        tags: settings.tags,
        envs: settings.env,
        create_time: write_time(created),
        update_time: Some(write_time(updated)),
        start_time: started.map(write_time),
        expire_time: deleted_at.map(write_time),
        network: policy_to_api(&settings.network),
        secrets: settings.secrets.into_iter().map(|grant| grant.name).collect(),
        group: settings.group.map(|group| group.name),
        service: settings.service.map(|service| service.name),
        volumes: settings.volumes.iter().map(volume_use_to_api).collect(),
        mounts: settings.resources.mounts.iter().map(mount_to_api).collect(),
        python: settings.resources.python.map(|python| python.executable.display().to_string()),
        packages: settings.resources.requirements,
        project: settings.resources.project.map(|project| project.path.display().to_string()),
        published,
        command_count: executions,
        warnings: facts.map(|facts| facts.warnings).unwrap_or_default(),
        saved_memory_bytes,
        not_carried,
    })
}

fn mount_to_api(mount: &Mount) -> HostMount {
    HostMount {
        source: mount.source.display().to_string(),
        destination: mount.destination.display().to_string(),
        writable: mount.access == Access::Write,
    }
}
