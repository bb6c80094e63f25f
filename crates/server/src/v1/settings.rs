//! The settings that both a create and an update can give. Each is checked first, and applied later.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use arenite_api::{NewSandbox, OnTimeout, SandboxUpdate};
use arenite_catalog::{Deadline, Life, OnExpiry, Settings, Timer};
use arenite_common::Result;
use arenite_common::units::{LEAST_DISK, LEAST_INODES};
use arenite_node::CreateRequest;
use arenite_sandbox::LimitRequest;

use crate::request::invalid;
use crate::rest::fields::{cpu_limit, display_name, memory_limit, read_timeout};

const MOST_TAG_BYTES: usize = 64 << 10;

/// `None` leaves a setting as it is, and `Some(None)` removes it.
type Change<T> = Option<Option<T>>;

pub struct Changes {
    display_name: Change<String>,
    tags: BTreeMap<String, Option<String>>,
    limits: LimitRequest,
    idle_timeout: Change<Duration>,
    lifetime: Change<Duration>,
    timeout: Change<Duration>,
    on_timeout: Option<OnTimeout>,
    wake_on_use: Option<bool>,
    paused_retention: Change<Duration>,
}

fn within(field: &str, value: Option<u64>, range: RangeInclusive<u64>) -> Result<Option<u64>> {
    if value.is_some_and(|value| !range.contains(&value)) {
        return Err(invalid(field, format_args!("it must be from {} to {}", range.start(), range.end())));
    }
    Ok(value)
}

fn duration(field: &str, change: Change<String>) -> Result<Change<Duration>> {
    match change {
        Some(text) => Ok(Some(read_timeout(field, text.as_deref())?)),
        None => Ok(None),
    }
}

fn limits(update: &SandboxUpdate) -> Result<LimitRequest> {
    if update.pids == Some(0) {
        return Err(invalid("pids", "it must be at least 1"));
    }
    let bytes = |field, value| within(field, value, LEAST_DISK..=1 << 50);
    let inodes = |field, value| within(field, value, LEAST_INODES..=u32::MAX.into());
    Ok(LimitRequest {
        tasks: update.pids,
        disk_bytes: bytes("disk_bytes", update.disk_bytes)?,
        home_disk_bytes: bytes("home_disk_bytes", update.home_disk_bytes)?,
        inodes: inodes("inodes", update.inodes)?,
        home_inodes: inodes("home_inodes", update.home_inodes)?,
        memory_bytes: update.memory_bytes.map(|it| memory_limit("memory_bytes", Some(it))).transpose()?,
        cpus: update.cpus.map(|cpus| cpu_limit("cpus", cpus)).transpose()?,
    })
}

impl Changes {
    pub fn of_update(update: SandboxUpdate) -> Result<Self> {
        Ok(Self {
            limits: limits(&update)?,
            display_name: update.display_name.map(display_name).transpose()?,
            tags: update.tags,
            idle_timeout: duration("idle_timeout", update.idle_timeout)?,
            lifetime: duration("lifetime", update.lifetime)?,
            timeout: duration("timeout", update.timeout)?,
            on_timeout: update.on_timeout,
            wake_on_use: update.wake_on_use,
            paused_retention: duration("paused_retention", update.paused_retention)?,
        })
    }

    pub fn of_create(new: &NewSandbox) -> Result<Self> {
        Self::of_update(SandboxUpdate {
            display_name: Some(new.display_name.clone()),
            tags: new.tags.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect(),
            memory_bytes: new.memory_bytes,
            cpus: new.cpus,
            pids: new.pids,
            disk_bytes: new.disk_bytes,
            inodes: new.inodes,
            home_disk_bytes: new.home_disk_bytes,
            home_inodes: new.home_inodes,
            idle_timeout: Some(new.idle_timeout.clone()),
            lifetime: Some(new.lifetime.clone()),
            timeout: Some(new.timeout.clone()),
            on_timeout: new.on_timeout,
            wake_on_use: new.wake_on_use,
            paused_retention: Some(new.paused_retention.clone()),
        })
    }

    /// A request with these settings, and no others.
    pub fn into_create_request(self) -> Result<CreateRequest> {
        let (mut life, mut tags) = (Life::default(), BTreeMap::new());
        self.apply_deadlines(&mut life)?;
        apply_tags(self.tags, &mut tags)?;
        Ok(CreateRequest {
            limits: self.limits,
            deadlines: life.deadlines,
            wakes_on_use: life.wakes_on_use,
            display_name: self.display_name.flatten(),
            tags,
            ..CreateRequest::default()
        })
    }

    /// After an error, `settings` may be half changed.
    pub fn apply(self, settings: &mut Settings) -> Result<()> {
        self.apply_deadlines(&mut settings.life)?;
        settings.limits = self.limits.over(settings.limits);
        if let Some(name) = self.display_name {
            settings.display_name = name;
        }
        apply_tags(self.tags, &mut settings.tags)
    }

    fn apply_deadlines(&self, life: &mut Life) -> Result<()> {
        if let Some(term) = self.idle_timeout {
            life.replace(Timer::Idle, term.map(Deadline::idle));
        }
        if let Some(term) = self.lifetime {
            life.replace(Timer::Lifetime, term.map(Deadline::lifetime));
        }
        if let Some(term) = self.paused_retention {
            life.replace(Timer::Retention, term.map(Deadline::retention));
        }
        if let Some(wakes) = self.wake_on_use {
            life.wakes_on_use = wakes;
        }
        match self.timeout {
            Some(Some(term)) => life.set_timeout(term),
            Some(None) => life.remove(Timer::Timeout),
            None => {}
        }
        if let Some(action) = self.on_timeout {
            let Some(timeout) = life.deadline(Timer::Timeout) else {
                return Err(invalid("on_timeout", "the sandbox has no timeout; give one with it"));
            };
            let then = match action {
                OnTimeout::Delete => OnExpiry::Delete,
                OnTimeout::Pause => OnExpiry::Pause,
                OnTimeout::PauseWithoutMemory => OnExpiry::Archive,
            };
            life.set(Deadline { then, ..timeout });
        }
        Ok(())
    }
}

fn apply_tags(changes: BTreeMap<String, Option<String>>, tags: &mut BTreeMap<String, String>) -> Result<()> {
    let mut has_grown = false;
    for (key, value) in changes {
        let Some(value) = value else {
            tags.remove(&key);
            continue;
        };
        // A filter is written KEY=VALUE.
        if key.is_empty() || key.contains('=') {
            return Err(invalid("tags", "a key is not empty, and has no ="));
        }
        tags.insert(key, value);
        has_grown = true;
    }
    let bytes: usize = tags.iter().map(|(key, value)| key.len() + value.len() + 16).sum();
    if has_grown && bytes > MOST_TAG_BYTES {
        return Err(invalid("tags", "they are over 64 KiB in all"));
    }
    Ok(())
}
