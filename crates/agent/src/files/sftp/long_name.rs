//! The line of `ls -l` that goes with each name in a listing. Clients show it, and some parse it.

use std::time::SystemTime;

use arenite_protocol::FileInfo;

const DAY: i64 = 86_400;
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

pub fn of(info: &FileInfo, links: u64) -> Vec<u8> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
    let FileInfo { owner, group, size, .. } = info;
    let date = date(info.modified.seconds, now);
    let mut line =
        format!("{} {links:4} {owner:8} {group:8} {size:8} {date} ", info.permissions()).into_bytes();
    line.extend_from_slice(&info.name);
    line
}

/// In UTC. The last half year has the time of day, in place of the year.
fn date(seconds: i64, now: i64) -> String {
    // The range that the protocol's own times have.
    let seconds = seconds.clamp(0, u32::MAX.into());
    let is_leap = |year: i64| year % 4 == 0 && year != 2100;
    let (mut year, mut month, mut day) = (1970, 0, seconds / DAY);
    while day >= 365 + i64::from(is_leap(year)) {
        day -= 365 + i64::from(is_leap(year));
        year += 1;
    }
    let lengths = [31, 28 + i64::from(is_leap(year)), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    while day >= lengths[month] {
        day -= lengths[month];
        month += 1;
    }
    if (0..182 * DAY).contains(&(now - seconds)) {
        format!("{} {:2} {:02}:{:02}", MONTHS[month], day + 1, seconds % DAY / 3600, seconds % 3600 / 60)
    } else {
        format!("{} {:2}  {year}", MONTHS[month], day + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_those_of_ls() {
        let leap_day = 1_709_210_096;
        assert_eq!(date(leap_day, leap_day + DAY), "Feb 29 12:34");
        assert_eq!(date(leap_day + DAY, leap_day + 200 * DAY), "Mar  1  2024");
        assert_eq!(date(-1, leap_day), "Jan  1  1970");
        assert_eq!(date(i64::MAX, leap_day), "Feb  7  2106");
    }
}
