//! Plans a group from compose files, and translates the plan for the node.

use std::net::Ipv4Addr;
use std::time::Duration;

use arenite_api::{
    ComposePlan, ComposeRequest, DependencyCondition, NewSandbox, PlannedHealthCheck, PlannedService,
    PullPolicy, RestartPolicy,
};
use arenite_builder::images::{parse_name, parse_new_name};
use arenite_catalog::{Attachments, Condition, Restart};
use arenite_common::{Result, off_runtime};
use arenite_compose::HOST_GATEWAY;
use arenite_node::{
    CreateRequest, GroupVolume, HealthCheck, ImageSource, NewVolume, ServiceRequest, UserChoice,
    VolumeRequest, VolumeScope,
};
use arenite_sandbox::Backend;
use arenite_sandbox::network::{HOST_LOOPBACK, Policy};

use super::create::resources_of;
use super::settings::Changes;
use crate::app::App;
use crate::convert::{policy_from_api, volume_request_from_api};
use crate::request::{check_variables, invalid};
use crate::rest::fields::{check_name, read_duration};

/// Makes nothing. With `asks`, the plan may only name what the request lacks, and there are no services yet.
pub async fn plan(
    app: &App,
    request: ComposeRequest,
    asks: bool,
) -> Result<(ComposePlan, Vec<ServiceRequest>)> {
    if request.allow_host {
        app.node.check_may_allow_host()?;
    }
    let (plan, request) = off_runtime(move || Ok((arenite_compose::plan(&request, asks)?, request))).await?;
    let mut services = Vec::new();
    if plan.services.is_empty() {
        return Ok((plan, services));
    }
    check_name(&format!("name {:?} for the group", plan.name), &plan.name)?;
    for volume in volumes(&plan) {
        volume.new.check()?;
    }
    for (name, planned) in &plan.services {
        let service = service_request(app, &request, name, planned);
        services.push(service.map_err(|error| error.kind.error(format!("services.{name}: {error}")))?);
    }
    Ok((plan, services))
}

pub fn volumes(plan: &ComposePlan) -> Vec<GroupVolume> {
    let mut volumes = Vec::new();
    for (name, planned) in &plan.volumes {
        let scope = match (planned.external, planned.shared) {
            (true, _) => VolumeScope::External,
            (false, true) => VolumeScope::Shared,
            (false, false) => VolumeScope::Own,
        };
        let new = NewVolume { name: name.clone(), size_bytes: planned.size_bytes, user: Some("root".into()) };
        volumes.push(GroupVolume { new, scope });
    }
    volumes
}

fn sandbox_request(app: &App, request: &ComposeRequest, planned: &PlannedService) -> Result<CreateRequest> {
    check_name(&format!("name {:?} for its sandbox", planned.sandbox), &planned.sandbox)?;
    check_variables("environment", &planned.envs)?;
    let new = NewSandbox {
        tags: planned.tags.clone().into_iter().chain(request.tags.clone()).collect(),
        memory_bytes: planned.memory_bytes,
        cpus: planned.cpus,
        pids: planned.pids,
        lifetime: request.lifetime.clone(),
        mounts: planned.mounts.clone(),
        ..NewSandbox::default()
    };
    let volumes: Vec<_> = planned.volumes.iter().map(volume_request_from_api).collect();
    VolumeRequest::check_all(&volumes)?;
    let mut backend = None;
    if let Some(name) = planned.backend.as_ref().or(request.backend.as_ref()) {
        backend = Backend::parse(name).map_err(|fix| invalid("backend", fix))?;
        app.node.choose_backend(backend)?;
    }
    let mut network = Policy::PUBLIC;
    if let Some(policy) = &request.network {
        network = policy_from_api("network.", policy)?;
        app.check_policy(&network, backend)?;
    }
    Ok(CreateRequest {
        name: Some(planned.sandbox.clone()),
        backend,
        user: planned.user.clone().map_or(UserChoice::ImagesOr("root"), UserChoice::Named),
        network: Some(if planned.reaches_outside { network } else { Policy::default() }),
        workdir: planned.working_dir.clone(),
        env: planned.envs.clone(),
        resources: resources_of(&new),
        volumes,
        ..Changes::of_create(&new)?.into_create_request()?
    })
}

fn service_request(
    app: &App,
    request: &ComposeRequest,
    name: &str,
    planned: &PlannedService,
) -> Result<ServiceRequest> {
    let image = if planned.build.is_some() {
        parse_new_name(&planned.image).map(Some)
    } else {
        parse_name(&planned.image)
    };
    image.map_err(|error| invalid("image", error))?;
    let condition = |(other, condition): (&String, &DependencyCondition)| {
        let condition = match condition {
            DependencyCondition::Started => Condition::Started,
            DependencyCondition::Healthy => Condition::Healthy,
            DependencyCondition::Completed => Condition::Completed,
        };
        (other.clone(), condition)
    };
    Ok(ServiceRequest {
        name: name.into(),
        sandbox: sandbox_request(app, request, planned)?,
        image: planned.image.clone(),
        image_source: match planned.pull {
            PullPolicy::Missing => ImageSource::StoredOrPulled,
            PullPolicy::Never => ImageSource::Stored,
            PullPolicy::Always => ImageSource::Pulled,
        },
        attachments: attachments(planned)?,
        entrypoint: planned.entrypoint.clone(),
        command: planned.command.clone(),
        has_terminal: planned.tty,
        has_stdin: planned.stdin,
        health_check: health_check(&planned.health_check)?,
        depends_on: planned.depends_on.iter().map(condition).collect(),
        restart: match planned.restart {
            RestartPolicy::No => Restart::No,
            RestartPolicy::Always => Restart::Always,
            RestartPolicy::OnFailure => Restart::OnFailure { most_times: planned.most_restarts },
        },
        stop_signal: planned.stop_signal.clone(),
        stop_grace: read_duration("stop_grace_period", planned.stop_grace_period.as_deref())?,
    })
}

fn attachments(planned: &PlannedService) -> Result<Attachments> {
    let parse = |address: &String| -> Result<Ipv4Addr> {
        if address == HOST_GATEWAY {
            return Ok(HOST_LOOPBACK);
        }
        address.parse().map_err(|cause| invalid("extra_hosts", cause))
    };
    let mut attachments = Attachments { networks: planned.networks.clone(), ..Attachments::default() };
    for (name, addresses) in &planned.extra_hosts {
        attachments.extra_hosts.insert(name.clone(), addresses.iter().map(parse).collect::<Result<_>>()?);
    }
    Ok(attachments)
}

fn health_check(planned: &PlannedHealthCheck) -> Result<HealthCheck> {
    let nanos = |text: &Option<String>| -> Result<u64> {
        let duration = read_duration("healthcheck", text.as_deref())?.unwrap_or(Duration::ZERO);
        Ok(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    };
    Ok(HealthCheck {
        test: planned.test.clone(),
        interval: nanos(&planned.interval)?,
        timeout: nanos(&planned.timeout)?,
        start_period: nanos(&planned.start_period)?,
        start_interval: nanos(&planned.start_interval)?,
        retries: planned.retries.unwrap_or(0),
    })
}
