//! Makes the plan, and checks what concerns several services at once.

use std::collections::{BTreeMap, BTreeSet};

use arenite_api::{ComposePlan, ComposeRequest, PlannedService};
use arenite_common::{Error, Result};

use crate::fields::Fields;
use crate::inputs::Inputs;
use crate::networks::{Networks, parse_host_name};
use crate::project::{self, Project};
use crate::report::Report;
use crate::service;
use crate::volumes::Volumes;

const MOST_SERVICES: usize = 100;
const MOST_LINKS: usize = 256;

type Services = BTreeMap<String, PlannedService>;

/// What the request says nothing of is asked for, if `asks` is set. Otherwise it does not exist.
pub fn plan(request: &ComposeRequest, asks: bool) -> Result<ComposePlan> {
    let inputs = Inputs::new(request);
    let project = project::load(&inputs);
    let Inputs { report, wanted_file, wanted_variables, .. } = inputs;
    let wanted_files = Vec::from_iter(wanted_file.into_inner());
    let wanted_variables = Vec::from_iter(wanted_variables.into_inner());
    if asks && !(wanted_files.is_empty() && wanted_variables.is_empty()) {
        return Ok(ComposePlan { wanted_files, wanted_variables, ..ComposePlan::default() });
    }
    let mut project = project.map_err(Error::invalid)?;
    let name = match &request.name {
        Some(name) => name.clone(),
        None => as_group_name(project.name.as_deref().unwrap_or_default()),
    };
    let mut volumes = Volumes::new(&name, std::mem::take(&mut project.volumes), &report);
    let services = read_services(&name, project, &mut volumes, request.allow_host, &report);
    let volumes = volumes.planned;
    let warnings = report.finish().map_err(Error::invalid)?;
    Ok(ComposePlan { name, services, volumes, warnings, ..ComposePlan::default() })
}

fn as_group_name(project: &str) -> String {
    let plain = project.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    plain.trim_matches('-').into()
}

fn read_services(
    group: &str,
    project: Project,
    volumes: &mut Volumes,
    allow_host: bool,
    report: &Report,
) -> Services {
    let mut services = Services::new();
    if !(1..=MOST_SERVICES).contains(&project.services.len()) {
        let count = project.services.len();
        report.refuse(format!("services: {count} are enabled, and a group takes 1 to {MOST_SERVICES}"));
        return services;
    }
    let names: BTreeSet<String> = project.services.keys().cloned().collect();
    let mut networks = Networks { definitions: project.networks, report, known: BTreeMap::new() };
    let mut links = Vec::new();
    for (name, definition) in project.services {
        if let Err(why) = parse_host_name(&name) {
            report.refuse(format!("services: {why}"));
            continue;
        }
        let fields = Fields::new(format!("services.{name}"), definition, report);
        let mut read = service::read(group, &name, fields, &mut networks, volumes, allow_host);
        let optional = BTreeSet::from_iter(read.optional);
        for (other, _) in read.planned.depends_on.extract_if(.., |other, _| !names.contains(other)) {
            let why = if project.disabled.contains(&other) {
                "is in no active profile"
            } else {
                "is not a service"
            };
            if !optional.contains(&other) {
                report.refuse(format!("services.{name}.depends_on: {other:?} {why}"));
            }
        }
        if let Some((other, _)) = services.iter().find(|(_, other)| other.sandbox == read.planned.sandbox) {
            report
                .refuse(format!("services: {other:?} and {name:?} would have the same sandbox; rename one"));
        }
        links.append(&mut read.links);
        services.insert(name, read.planned);
    }
    add_links(&mut services, links, report);
    check_for_circles(&services, report);
    check_builds(&services, report);
    services
}

fn add_links(services: &mut Services, links: Vec<(String, String)>, report: &Report) {
    if links.len() > MOST_LINKS {
        return report.refuse(format!("services: there are over {MOST_LINKS} links"));
    }
    for (other, alias) in links {
        let Some(other) = services.get_mut(&other) else { continue };
        for names in other.networks.values_mut() {
            names.insert(alias.clone());
        }
    }
}

fn check_for_circles(services: &Services, report: &Report) {
    let mut waiting: BTreeSet<&str> = services.keys().map(String::as_str).collect();
    let waits = |name: &str, waiting: &BTreeSet<&str>| {
        services[name].depends_on.keys().any(|other| waiting.contains(other.as_str()))
    };
    while let Some(free) = waiting.iter().copied().find(|name| !waits(name, &waiting)) {
        waiting.remove(free);
    }
    if !waiting.is_empty() {
        let names = Vec::from_iter(waiting).join(", ");
        report.refuse(format!("depends_on: there is a circle, so these could never start: {names}"));
    }
}

/// The later build would take the name, and both services would run it.
fn check_builds(services: &Services, report: &Report) {
    let mut by_image = BTreeMap::new();
    for (name, service) in services {
        let Some(build) = &service.build else { continue };
        let inputs = (&build.context, &build.dockerfile, &build.args, &build.target);
        if *by_image.entry(&service.image).or_insert(inputs) != inputs {
            report.refuse(format!(
                "services.{name}.image: another service builds something else under that name"
            ));
        }
    }
}
