//! A sandbox as clients see it.

use std::collections::BTreeMap;

use arenite_api::{OnTimeout, SandboxDetails};
use arenite_api::time::{write_duration, write_time};
use arenite_catalog::{Keep, Record};
use arenite_common::Result;
use arenite_node::Lapse;
use arenite_sandbox::Limit;

use crate::app::App;
use crate::convert::policy_to_api;
use crate::published::Visitor;

pub fn image_name(record: &Record) -> &str {
    record.settings.image.as_deref().unwrap_or("host")
}

pub async fn details(app: &App, visitor: &Visitor, record: Record) -> Result<SandboxDetails> {
    let (keep, deleted_at, unenforced) = (record.keep(), record.deleted_at(), record.unenforced());
    let image = image_name(&record).into();
    let Record {
        id, name, state, settings, created, updated, started, aside, facts, executions, error, ..
    } = record;
    let (limits, timeout) = (settings.limits, settings.lease);
    let on_disk = |limit| (!unenforced.disk).then_some(limit);
    let mut published = BTreeMap::new();
    for (port, secret) in &settings.published {
        published.insert(port.to_string(), app.published.url(secret, visitor).await?);
    }
    Ok(SandboxDetails {
        name,
        id,
        state: state.name().into(),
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
        idle_timeout: settings.idle_timeout.map(write_duration),
        timeout: timeout.map(|lease| write_duration(lease.term)),
        timeout_time: if aside.is_some() { None } else { timeout.map(|lease| write_time(lease.until)) },
        on_timeout: timeout.map(|lease| match lease.then {
            Lapse::Delete => OnTimeout::Delete,
            Lapse::Pause => OnTimeout::Pause,
            Lapse::Shelve => OnTimeout::PauseWithoutMemory,
        }),
        wake_on_use: timeout.is_some_and(|lease| lease.wakes),
        paused_retention: timeout.and_then(|lease| lease.retention).map(write_duration),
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
        published,
        command_count: executions,
        warnings: facts.map(|facts| facts.warnings).unwrap_or_default(),
    })
}
