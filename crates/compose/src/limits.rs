//! A service's limits of memory, CPU and processes, which the specification has in two places.

use std::str::FromStr;

use arenite_api::PlannedService;
use arenite_common::units::parse_size;

use crate::fields::Fields;
use crate::yaml::Value;

const USUAL_CPU_PERIOD: f64 = 100_000.0;

pub fn parse_number<T: FromStr>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a number that fits here"))
}

/// `None` for -1 and 0, which ask for no limit. The server's default then holds.
fn limit<T: Default + PartialEq>(
    fields: &mut Fields,
    key: &str,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Option<T> {
    let value =
        fields.parsed(key, |text| if text.trim() == "-1" { Ok(T::default()) } else { parse(text) })?;
    if value == T::default() {
        fields.warn(key, "the server's default limit holds");
        return None;
    }
    Some(value)
}

fn agree<T: PartialEq>(service: &Fields, key: &str, own: Option<T>, other: Option<T>) -> Option<T> {
    if own.is_some() && other.is_some() && own != other {
        service.refuse(key, "the service sets this limit twice, to different values");
    }
    own.or(other)
}

pub fn read(service: &mut Fields, deploy: &mut Fields, planned: &mut PlannedService) {
    let mut resources = deploy.section("resources");
    let mut limits = resources.section("limits");

    let memory = limit(service, "mem_limit", parse_size);
    planned.memory_bytes = agree(service, "mem_limit", memory, limit(&mut limits, "memory", parse_size));
    let pids = limit(service, "pids_limit", parse_number);
    planned.pids = agree(service, "pids_limit", pids, limit(&mut limits, "pids", parse_number));
    let cpus = limit(service, "cpus", parse_number);
    let cpus = agree(service, "cpus", cpus, limit(&mut limits, "cpus", parse_number));
    let period = limit(service, "cpu_period", parse_number).unwrap_or(USUAL_CPU_PERIOD);
    let by_quota = limit(service, "cpu_quota", parse_number::<f64>).map(|quota| quota / period);
    planned.cpus = agree(service, "cpu_quota", cpus, by_quota);

    // A sandbox's /dev/shm takes nearly all of its memory limit, and no sandbox swaps.
    service.parsed("shm_size", parse_size);
    if let Some(Value::Text(total)) = service.take("memswap_limit")
        && parse_size(&total).ok() != planned.memory_bytes
    {
        service.warn("memswap_limit", "a sandbox gets no swap");
    }

    let mut reservations = resources.section("reservations");
    for key in ["cpus", "memory"] {
        if reservations.is_asked_for(key) {
            reservations.warn(key, "nothing is reserved; only limits hold");
        }
    }
    if reservations.is_asked_for("devices") {
        reservations.refuse("devices", "a sandbox gets no GPU or other device of the host");
    }
}
