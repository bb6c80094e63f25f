//! The settings that both a create and an update can give. Each is checked first, and applied later.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use arenite_api::{NewSandbox, OnTimeout, SandboxUpdate};
use arenite_catalog::Settings;
use arenite_common::Result;
use arenite_common::units::{LEAST_DISK, LEAST_INODES};
use arenite_node::{Lapse, Lease};
use arenite_sandbox::{Limit, Limits};

use crate::request::invalid;
use crate::rest::fields::{cpu_limit, display_name, memory_limit, read_timeout};

const MOST_TAG_BYTES: usize = 64 << 10;

/// `None` leaves a setting as it is, and `Some(None)` removes it.
type Change<T> = Option<Option<T>>;

pub struct Changes {
    display_name: Change<String>,
    tags: BTreeMap<String, Option<String>>,
    limits: LimitChanges,
    idle_timeout: Change<Duration>,
    lifetime: Change<Duration>,
    timeout: Change<Duration>,
    on_timeout: Option<OnTimeout>,
    wake_on_use: Option<bool>,
    paused_retention: Change<Duration>,
}

struct LimitChanges {
    memory_bytes: Option<Limit<u64>>,
    cpus: Option<Limit<f64>>,
    pids: Option<u32>,
    disk_bytes: Option<u64>,
    inodes: Option<u64>,
    home_disk_bytes: Option<u64>,
    home_inodes: Option<u64>,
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

impl LimitChanges {
    fn check(update: &SandboxUpdate) -> Result<Self> {
        if update.pids == Some(0) {
            return Err(invalid("pids", "it must be at least 1"));
        }
        let bytes = |field, value| within(field, value, LEAST_DISK..=1 << 50);
        let inodes = |field, value| within(field, value, LEAST_INODES..=u32::MAX.into());
        Ok(Self {
            pids: update.pids,
            disk_bytes: bytes("disk_bytes", update.disk_bytes)?,
            home_disk_bytes: bytes("home_disk_bytes", update.home_disk_bytes)?.or(update.disk_bytes),
            inodes: inodes("inodes", update.inodes)?,
            home_inodes: inodes("home_inodes", update.home_inodes)?.or(update.inodes),
            memory_bytes: update.memory_bytes.map(|it| memory_limit("memory_bytes", Some(it))).transpose()?,
            cpus: update.cpus.map(|cpus| cpu_limit("cpus", cpus)).transpose()?,
        })
    }

    fn over(&self, old: Limits) -> Limits {
        Limits {
            memory_bytes: self.memory_bytes.unwrap_or(old.memory_bytes),
            cpus: self.cpus.or(old.cpus),
            tasks: self.pids.map_or(old.tasks, Limit::Asked),
            disk: old.disk.with(self.disk_bytes, self.inodes),
            home_disk: old.home_disk.with(self.home_disk_bytes, self.home_inodes),
        }
    }
}

impl Changes {
    pub fn of_update(update: SandboxUpdate) -> Result<Self> {
        Ok(Self {
            limits: LimitChanges::check(&update)?,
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

    /// After an error, `settings` may be half changed.
    pub fn apply(self, settings: &mut Settings) -> Result<()> {
        self.apply_deadlines(settings)?;
        settings.limits = self.limits.over(settings.limits);
        if let Some(name) = self.display_name {
            settings.display_name = name;
        }
        apply_tags(self.tags, &mut settings.tags)
    }

    fn apply_deadlines(&self, settings: &mut Settings) -> Result<()> {
        if let Some(timeout) = self.idle_timeout {
            settings.idle_timeout = timeout;
        }
        if let Some(lifetime) = self.lifetime {
            settings.expires = lifetime.map(|lifetime| SystemTime::now() + lifetime);
        }
        match self.timeout {
            Some(Some(term)) => settings.lease.get_or_insert(Lease::new(term)).renew(term),
            Some(None) => settings.lease = None,
            None => {}
        }
        let Some(lease) = &mut settings.lease else {
            if self.on_timeout.is_some()
                || self.wake_on_use == Some(true)
                || self.paused_retention.flatten().is_some()
            {
                return Err(invalid("timeout", "on_timeout, wake_on_use and paused_retention need one"));
            }
            return Ok(());
        };
        if let Some(action) = self.on_timeout {
            lease.then = match action {
                OnTimeout::Delete => Lapse::Delete,
                OnTimeout::Pause => Lapse::Pause,
                OnTimeout::PauseWithoutMemory => Lapse::Shelve,
            };
        }
        if let Some(wakes) = self.wake_on_use {
            lease.wakes = wakes;
        }
        if let Some(retention) = self.paused_retention {
            lease.retention = retention;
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
