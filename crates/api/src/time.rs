//! Times and durations as text.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;

/// In the form of RFC 3339.
pub fn write_time(time: SystemTime) -> String {
    Timestamp::try_from(time).unwrap_or_default().to_string()
}

pub fn read_time(text: &str) -> Option<SystemTime> {
    Some(text.parse::<Timestamp>().ok()?.into())
}

/// Seconds, as in `90s` or `0.500s`.
pub fn write_duration(duration: Duration) -> String {
    let fraction = format!(".{:09}", duration.subsec_nanos());
    format!("{}{}s", duration.as_secs(), fraction.trim_end_matches("000").trim_end_matches('.'))
}

pub fn read_duration(text: &str) -> Option<Duration> {
    const TEN_THOUSAND_YEARS: u64 = 315_576_000_000;
    let number = text.strip_suffix('s')?;
    let (seconds, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !is_digits(seconds) || !is_digits(fraction) || fraction.len() > 9 {
        return None;
    }
    let seconds = seconds.parse().ok()?;
    if seconds > TEN_THOUSAND_YEARS {
        return None;
    }
    Some(Duration::new(seconds, format!("{fraction:0<9}").parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_seconds_with_up_to_nine_decimals() {
        for text in ["0s", "3600s", "0.500s", "1.000000001s"] {
            assert_eq!(write_duration(read_duration(text).unwrap()), text);
        }
        for text in ["", "s", "5", "5m", "-1s", "+1s", "1.s", ".5s", "1.0000000001s", "1e3s", "999999999999s"]
        {
            assert_eq!(read_duration(text), None, "{text}");
        }
    }
}
