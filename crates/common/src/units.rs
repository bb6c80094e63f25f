//! Durations, sizes and signals, as people write and read them.

use std::time::Duration;

const SIZE_UNITS: [&str; 5] = ["", "K", "M", "G", "T"];

/// Below this not even a shell starts.
pub const LEAST_MEMORY: u64 = 4 << 20;

/// Room for a file system's own folders and a little work.
pub const LEAST_DISK: u64 = 8 << 20;
pub const LEAST_INODES: u64 = 64;

/// The kernel's smallest quota.
pub const LEAST_CPUS: f64 = 0.01;

/// Splits off a leading decimal number.
fn number(text: &str) -> Option<(f64, &str)> {
    let (digits, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((digits.parse().ok()?, rest.trim_start()))
}

/// Reads `500ms`, `15s`, `1h30m`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if let Some(seconds) = total_seconds(&text.trim().to_ascii_lowercase())
        && let Ok(duration) = Duration::try_from_secs_f64(seconds)
        && duration.as_secs() <= u32::MAX.into()
    {
        return Ok(duration);
    }
    Err("write a duration such as 500ms, 15s or 1h30m".into())
}

fn total_seconds(mut text: &str) -> Option<f64> {
    if let (seconds, "") = number(text)? {
        return Some(seconds);
    }
    let mut total = 0.0;
    while !text.is_empty() {
        let (amount, rest) = number(text)?;
        let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let seconds_per_unit = match unit {
            "ms" => 0.001,
            "s" | "sec" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            "d" => 86_400.0,
            _ => return None,
        };
        total += amount * seconds_per_unit;
        text = rest.trim_start();
    }
    Some(total)
}

/// Reads `512M`, `512MB`, `512MiB` or `2g`, all binary, or a bare number of bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    match total_bytes(&text.trim().to_ascii_uppercase()) {
        Some(bytes) if bytes < 2f64.powi(62) => Ok(bytes as u64),
        _ => Err("write a size such as 512M or 2G".into()),
    }
}

fn total_bytes(text: &str) -> Option<f64> {
    let (amount, unit) = number(text)?;
    let mut unit = unit.strip_suffix('B').unwrap_or(unit);
    if unit != "I" {
        unit = unit.strip_suffix('I').unwrap_or(unit);
    }
    let power = SIZE_UNITS.iter().position(|known| *known == unit)?;
    Some(amount * 1024f64.powi(power as i32))
}

/// Reads `TERM`, `SIGTERM` or `15`, in any letter case.
pub fn parse_signal(text: &str) -> Result<i32, String> {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
                         TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let text = text.trim().to_ascii_uppercase();
    if let Ok(number @ 1..=64) = text.parse() {
        return Ok(number);
    }
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    match NAMES.split(' ').position(|known| known == name) {
        Some(index) => Ok(index as i32 + 1),
        None => Err("name a signal such as TERM or KILL, or give its number".into()),
    }
}

pub fn show_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let millis = duration.as_millis();
    if millis % 1000 != 0 || millis == 0 {
        return format!("{millis}ms");
    }
    let parts = [(seconds / 3600, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect()
}

pub fn show_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(SIZE_UNITS.len() - 1);
    let amount = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    format!("{}{}", amount.trim_end_matches(".0"), if power == 0 { "B" } else { SIZE_UNITS[power] })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_in_every_documented_form() {
        for (text, millis) in [
            ("500ms", 500),
            ("15s", 15_000),
            ("1h30m", 5_400_000),
            ("2", 2000),
            ("0.5", 500),
            (" 1M 1S ", 61_000),
            ("0", 0),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
            assert_eq!(
                parse_duration(&show_duration(Duration::from_millis(millis))),
                Ok(Duration::from_millis(millis))
            );
        }
        for text in ["", "s", "-1s", "1h30", "1x", "1e9", "1..2s", "nan", "99999999999999999999h", "1é"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_binary_however_they_are_spelled() {
        for text in ["512M", "512MB", "512MiB", "512mi", "0.5g", "512 mb", "536870912", "536870912B"] {
            assert_eq!(parse_size(text), Ok(512 << 20), "{text}");
        }
        for text in ["", "M", "-1M", "1X", "1iB", "1MM", "1,5G", "99999999T"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert_eq!([0, 1536, 2 << 30].map(show_size), ["0B", "1.5K", "2G"]);
    }
}
