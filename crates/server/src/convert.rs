//! Between the node's types and those of the API. The command line uses it too, in the other direction.

use arenite_api::time::write_time;
use arenite_api::{
    self as api, CommandResult, CommandStatus, ImageDetails, LayerStage, NetworkPolicy, OutputStream, Refused,
};
use arenite_builder::images::{Image, Progress, Stage};
use arenite_catalog::VolumeUse;
use arenite_common::Result;
use arenite_node::{SecretChange, VolumeDetails, VolumeRequest};
use arenite_sandbox::network::{Policy, Refusal, Rule};
use arenite_sandbox::{Enforcement, FileTime, Status, Stream, Verdict};

use crate::request::invalid;

pub fn volume_to_api(
    VolumeDetails { volume, enforcement, used_bytes, sandboxes }: VolumeDetails,
) -> api::Volume {
    let enforcement = enforcement.map(|enforcement| match enforcement {
        Enforcement::ProjectQuota => "project_quota",
        Enforcement::QuotaGroup => "quota_group",
        Enforcement::LoopImage => "loop_image",
        Enforcement::Watched => "watched",
    });
    api::Volume {
        name: volume.name,
        id: volume.id,
        size_bytes: volume.size_bytes,
        used_bytes,
        enforcement: enforcement.map(Into::into),
        user: format!("{}:{}", volume.owner.0, volume.owner.1),
        group: volume.group,
        sandboxes,
        create_time: write_time(volume.created),
    }
}

pub fn volume_use_to_api(used: &VolumeUse) -> api::VolumeMount {
    api::VolumeMount {
        name: used.name.clone(),
        destination: used.destination.display().to_string(),
        read_only: used.is_read_only,
        fill_from_image: used.is_filled_from_image,
    }
}

pub fn volume_request_from_api(mount: &api::VolumeMount) -> VolumeRequest {
    VolumeRequest {
        name: mount.name.clone(),
        destination: mount.destination.clone(),
        is_read_only: mount.read_only,
        is_filled_from_image: mount.fill_from_image,
    }
}

pub fn secret_to_api(secret: arenite_catalog::Secret) -> api::Secret {
    api::Secret {
        name: secret.name,
        hosts: secret.hosts.into_iter().map(String::from).collect(),
        variable: secret.variable,
        placeholder: secret.placeholder,
        version: secret.version,
        create_time: write_time(secret.created),
        update_time: write_time(secret.updated),
    }
}

pub fn secret_change_from_api(name: String, set: api::SetSecret) -> Result<SecretChange> {
    let mut change =
        SecretChange { name, value: set.value, variable: set.variable, ..SecretChange::default() };
    if let Some(hosts) = set.hosts {
        let parsed = hosts.iter().map(|host| host.parse().map_err(|fix| invalid("hosts", fix)));
        change.hosts = Some(parsed.collect::<Result<_>>()?);
    }
    Ok(change)
}

pub fn image_to_api(image: Image) -> ImageDetails {
    ImageDetails {
        id: image.id(),
        size_bytes: image.bytes(),
        // Two of an image's layers are ours.
        layers: image.layers.len().saturating_sub(if image.on_host { 0 } else { 2 }),
        create_time: if image.name == Image::HOST { None } else { Some(write_time(image.created)) },
        command: image.command(),
        shared: image.sharing.is_shared(),
        name: image.name,
        digest: image.digest,
        user: image.config.user,
        working_dir: image.config.workdir,
        envs: image.config.env,
        labels: image.config.labels,
        exposed_ports: image.config.exposed_ports,
        entrypoint: image.config.entrypoint,
        on_build: image.config.on_build,
        stop_signal: image.config.stop_signal,
        volumes: image.config.volumes,
        health_check: image.config.health_check.map(|check| {
            let duration = |nanos| {
                (nanos > 0).then(|| api::time::write_duration(std::time::Duration::from_nanos(nanos)))
            };
            api::ImageHealthCheck {
                test: check.test,
                interval: duration(check.interval),
                timeout: duration(check.timeout),
                start_period: duration(check.start_period),
                start_interval: duration(check.start_interval),
                retries: Some(check.retries).filter(|retries| *retries > 0),
            }
        }),
    }
}

pub fn progress_to_api(progress: Progress) -> api::Progress {
    match progress {
        Progress::Layer { id, stage, bytes, total_bytes } => {
            let stage = match stage {
                Stage::AlreadyStored => LayerStage::AlreadyStored,
                Stage::Downloading => LayerStage::Downloading,
                Stage::Unpacking => LayerStage::Unpacking,
                Stage::Uploading => LayerStage::Uploading,
                Stage::Done => LayerStage::Done,
            };
            api::Progress::Layer { id, stage, bytes, total_bytes }
        }
        Progress::Step { number, of, text, cached } => api::Progress::Step { number, of, text, cached },
        Progress::Output(text) => api::Progress::Output(text),
        Progress::Warning(text) => api::Progress::Note(text),
    }
}

pub fn policy_to_api(policy: &Policy) -> NetworkPolicy {
    let texts = |rules: &[Rule]| rules.iter().map(Rule::to_string).collect();
    NetworkPolicy { public: policy.public, allow: texts(&policy.allow), deny: texts(&policy.deny) }
}

/// An error names the rule's field, after `prefix`.
pub fn policy_from_api(prefix: &str, policy: &NetworkPolicy) -> Result<Policy> {
    let parse = |list: &str, texts: &[String]| -> Result<Vec<Rule>> {
        let mut rules = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            rules.push(text.parse().map_err(|fix| invalid(&format!("{prefix}{list}[{index}]"), fix))?);
        }
        Ok(rules)
    };
    Ok(Policy {
        public: policy.public,
        allow: parse("allow", &policy.allow)?,
        deny: parse("deny", &policy.deny)?,
    })
}

pub fn refusal_to_api(Refusal { protocol, destination, reason, count, last }: Refusal) -> Refused {
    Refused { destination, protocol: protocol.name().into(), reason, count, last_time: write_time(last) }
}

pub fn stream_to_api(stream: Stream) -> OutputStream {
    match stream {
        Stream::Stdout | Stream::Side => OutputStream::Stdout,
        Stream::Stderr => OutputStream::Stderr,
        Stream::Terminal => OutputStream::Pty,
    }
}

pub fn stream_from_api(stream: OutputStream) -> Stream {
    match stream {
        OutputStream::Stdout => Stream::Stdout,
        OutputStream::Stderr => Stream::Stderr,
        OutputStream::Pty => Stream::Terminal,
    }
}

pub fn verdict_to_api(verdict: Verdict) -> CommandResult {
    CommandResult {
        status: match verdict.status {
            Status::Completed => CommandStatus::Completed,
            Status::TimedOut => CommandStatus::TimedOut,
            Status::OutOfMemory => CommandStatus::OutOfMemory,
            Status::Killed => CommandStatus::Killed,
            Status::FailedToStart => CommandStatus::FailedToStart,
        },
        exit_code: verdict.exit_code,
        signal: verdict.signal,
        shell_code: verdict.shell_code,
        error: verdict.error,
        duration_ms: verdict.duration_ms,
        cpu_ms: verdict.cpu_ms,
        peak_memory_bytes: verdict.peak_memory_bytes,
        out_of_cpu_time: verdict.out_of_cpu_time,
        oom_kills: verdict.oom_kills,
        refused_forks: verdict.refused_forks,
        out_of_disk: verdict.out_of_disk,
    }
}

pub fn verdict_from_api(result: CommandResult) -> Verdict {
    Verdict {
        status: match result.status {
            CommandStatus::Completed => Status::Completed,
            CommandStatus::TimedOut => Status::TimedOut,
            CommandStatus::OutOfMemory => Status::OutOfMemory,
            CommandStatus::Killed => Status::Killed,
            CommandStatus::FailedToStart => Status::FailedToStart,
        },
        exit_code: result.exit_code,
        signal: result.signal,
        shell_code: result.shell_code,
        error: result.error,
        duration_ms: result.duration_ms,
        cpu_ms: result.cpu_ms,
        peak_memory_bytes: result.peak_memory_bytes,
        out_of_cpu_time: result.out_of_cpu_time,
        oom_kills: result.oom_kills,
        refused_forks: result.refused_forks,
        out_of_disk: result.out_of_disk,
    }
}

/// `None` for a time that RFC 3339 cannot express, which a sandbox is free to give a file.
pub fn file_time_to_api(time: FileTime) -> Option<String> {
    const YEAR_ONE: i64 = -62_135_596_800;
    if time.seconds < YEAR_ONE {
        return None;
    }
    Some(jiff::Timestamp::new(time.seconds, time.nanos.try_into().ok()?).ok()?.to_string())
}

pub fn file_time_from_api(text: &str) -> Option<FileTime> {
    let nanos = text.parse::<jiff::Timestamp>().ok()?.as_nanosecond();
    Some(FileTime {
        seconds: nanos.div_euclid(1_000_000_000) as i64,
        nanos: nanos.rem_euclid(1_000_000_000) as u32,
    })
}
