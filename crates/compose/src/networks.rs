//! The project's networks, and a service's place on them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use arenite_api::PlannedService;

use crate::fields::Fields;
use crate::report::Report;
use crate::yaml::{Map, Value};

/// In `extra_hosts`, this stands for the host.
pub const HOST_GATEWAY: &str = "host-gateway";

const DEFAULT: &str = "default";

/// Each lookup goes through them all.
const MOST_NETWORKS: usize = 32;
const MOST_NAMES: usize = 64;

pub struct Networks<'a> {
    pub definitions: Map,
    pub report: &'a Report,
    /// Whether each that has been read is internal.
    pub known: BTreeMap<String, bool>,
}

impl Networks<'_> {
    /// `None` if it is not defined. A definition that no service uses is never read.
    fn is_internal(&mut self, name: &str) -> Option<bool> {
        if let Some(is_internal) = self.known.get(name) {
            return Some(*is_internal);
        }
        let definition = match self.definitions.remove(name) {
            None if name == DEFAULT => Value::Null,
            definition => definition?,
        };
        let mut network = Fields::new(format!("networks.{name}"), definition, self.report);
        network.ignore(&["name", "labels", "attachable"]);
        if network.is_asked_for("external") {
            network.refuse("external", "a group shares no network with the host or another group");
        }
        if network.word("driver").is_some_and(|driver| driver != "bridge") {
            network.refuse("driver", "only bridge is supported");
        }
        if network.is_asked_for("ipam") {
            network.warn("ipam", "the server chooses the addresses; reach the services by name");
        }
        if network.is_asked_for("enable_ipv6") {
            network.warn("enable_ipv6", "a group has only IPv4");
        }
        let is_internal = network.flag("internal") == Some(true);
        self.known.insert(name.into(), is_internal);
        Some(is_internal)
    }

    pub fn attach(&mut self, name: &str, service: &mut Fields, planned: &mut PlannedService) {
        let mut names = BTreeSet::from([name.to_ascii_lowercase()]);
        names.extend(service.parsed("container_name", parse_host_name));
        if let Some(hostname) = service.parsed("hostname", parse_host_name) {
            service.warn("hostname", "the name leads to the service, but `hostname` inside prints arenite");
            names.insert(hostname);
        }
        // Any other service's is its own.
        names.remove("localhost");

        let mut listed = service.entries("networks");
        match service.word("network_mode").as_deref() {
            None if listed.is_empty() => drop(listed.insert(DEFAULT.into(), Value::Null)),
            None => {}
            Some(_) if !listed.is_empty() => service.refuse("network_mode", "it does not go with `networks`"),
            Some("none") => {}
            // Docker's own network, on which nothing has a name.
            Some("bridge" | DEFAULT) => planned.reaches_outside = true,
            Some("host") => service.refuse(
                "network_mode",
                "`host` would open the host's network, which no sandbox can share; use the server's \
                 --allow-private",
            ),
            Some(_) => service.refuse("network_mode", "only none and bridge are supported; use `networks`"),
        }
        if listed.len() > MOST_NETWORKS {
            return service.refuse("networks", format_args!("there are over {MOST_NETWORKS}"));
        }
        for (network, options) in listed {
            match self.is_internal(&network) {
                Some(is_internal) => planned.reaches_outside |= !is_internal,
                None => {
                    service.refuse("networks", format_args!("{network:?} is not among the file's `networks`"))
                }
            }
            let options = service.section_of(&format!("networks.{network}"), options);
            planned.networks.insert(network, with_aliases(names.clone(), options));
        }
    }
}

fn with_aliases(mut names: BTreeSet<String>, mut options: Fields) -> BTreeSet<String> {
    for alias in options.texts("aliases") {
        match parse_host_name(&alias) {
            Ok(alias) => drop(names.insert(alias)),
            Err(why) => options.refuse("aliases", why),
        }
    }
    if names.len() > MOST_NAMES {
        options.refuse("aliases", format_args!("the service has over {MOST_NAMES} names"));
    }
    for key in ["ipv4_address", "ipv6_address"] {
        if options.is_asked_for(key) {
            options.refuse(key, "the server chooses the addresses; reach the service by name");
        }
    }
    // There is one route, whichever network comes first.
    options.ignore(&["priority", "gw_priority"]);
    names
}

/// Gives it in lower case.
pub fn parse_host_name(text: &str) -> Result<String, String> {
    let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if name.len() <= 253 && name.split('.').all(is_label) {
        Ok(name)
    } else {
        Err(format!("{text:?} is not a host name; use letters, digits, hyphens, underscores and dots"))
    }
}

/// Call this once the service is on its networks.
pub fn read_extra_hosts(service: &mut Fields, allow_host: bool, planned: &mut PlannedService) {
    const KEY: &str = "extra_hosts";
    let mut entries: Vec<(String, String)> = Vec::new();
    match service.take(KEY).unwrap_or_default() {
        Value::Map(map) => {
            for (name, addresses) in map {
                // Each entry has a copy of the name, which may be long.
                let room = (MOST_NAMES + 1).saturating_sub(entries.len());
                let addresses = service.texts_of(KEY, addresses).into_iter().take(room);
                entries.extend(addresses.map(|address| (name.clone(), address)));
            }
        }
        list => {
            for entry in service.texts_of(KEY, list) {
                let (name, address) = entry.split_once(['=', ':']).unwrap_or((&entry, ""));
                entries.push((name.into(), address.into()));
            }
        }
    }
    if entries.len() > MOST_NAMES {
        return service.refuse(KEY, format_args!("there are over {MOST_NAMES}"));
    }
    for (name, address) in entries {
        let address = address.trim().trim_matches(['[', ']']).to_ascii_lowercase();
        match (parse_host_name(&name), address.parse::<IpAddr>()) {
            (Err(why), _) => service.refuse(KEY, why),
            (Ok(name), Ok(IpAddr::V6(_))) => service.warn(KEY, format_args!("{name} gets no IPv6 address")),
            (Ok(name), Ok(IpAddr::V4(_))) => planned.extra_hosts.entry(name).or_default().push(address),
            (Ok(_), Err(_)) if address != HOST_GATEWAY => service.refuse(KEY, "write NAME=ADDRESS"),
            (Ok(name), Err(_)) if !planned.reaches_outside => {
                service.warn(KEY, format_args!("{name} leads nowhere, since the service has no way out"));
            }
            (Ok(name), Err(_)) if allow_host => {
                service
                    .warn(KEY, format_args!("{name} works only if the server has --allow-private 127.0.0.1"));
                planned.extra_hosts.entry(name).or_default().push(address);
            }
            (Ok(_), Err(_)) => {
                service.refuse(
                    KEY,
                    "host-gateway would open the host; the server's owner can pass --allow-host",
                );
            }
        }
    }
}
