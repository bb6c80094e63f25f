//! Times, as every dialect writes them.

use std::time::SystemTime;

/// In the form of RFC 3339.
pub fn write_time(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).unwrap_or_default().to_string()
}
