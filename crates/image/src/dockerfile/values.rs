//! The small values of a Dockerfile: platforms, ports and signals.

use std::ops::RangeInclusive;

use arenite_common::units::parse_signal;

use crate::ARCHITECTURE;

/// Accepts every way to write this machine's platform.
pub fn check_platform(platform: &str) -> Result<(), String> {
    let is_ours = |name: &str| match name {
        "x86_64" | "x86-64" => ARCHITECTURE == "amd64",
        "aarch64" => ARCHITECTURE == "arm64",
        name => name == ARCHITECTURE,
    };
    match platform.to_ascii_lowercase().split('/').collect::<Vec<_>>()[..] {
        ["linux"] => Ok(()),
        [architecture] | ["linux", architecture] | ["linux", architecture, _] if is_ours(architecture) => {
            Ok(())
        }
        [""] => Err("--platform is empty; declare its variable with an ARG before the first FROM".into()),
        _ => Err(format!("FROM --platform={platform} cannot run here; this machine is linux/{ARCHITECTURE}")),
    }
}

/// Reads `80`, `53/udp`, `8000-8002` or `8080:80`. Gives the ports and their protocol.
pub fn read_ports(text: &str) -> Result<(RangeInclusive<u16>, String), String> {
    let own = text.rsplit(':').next().unwrap_or_default().to_ascii_lowercase();
    let (range, protocol) = match own.split_once('/') {
        Some((range, protocol)) if !protocol.is_empty() => (range, protocol),
        _ => (own.trim_end_matches('/'), "tcp"),
    };
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    match (first.parse::<u16>(), last.parse::<u16>(), protocol) {
        (Ok(first), Ok(last), "tcp" | "udp" | "sctp") if first <= last => Ok((first..=last, protocol.into())),
        _ => Err(format!("{:?} is not a port; write one such as 80 or 53/udp", format!("{text:.80}"))),
    }
}

pub fn check_signal(text: &str) -> Result<(), String> {
    let upper = text.to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let offset = name.strip_prefix("RTMIN+").or(name.strip_prefix("RTMAX-"));
    if matches!(name, "RTMIN" | "RTMAX" | "CLD" | "IOT" | "POLL")
        || offset.is_some_and(|offset| matches!(offset.parse(), Ok(1..=15)))
    {
        return Ok(());
    }
    parse_signal(text).map(drop).map_err(|why| format!("STOPSIGNAL {text:.80}: {why}"))
}
