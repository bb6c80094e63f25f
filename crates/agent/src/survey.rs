//! Finds what a sandbox would lose if only its contexts were saved.

use std::fs;

use arenite_protocol::Survey;

use crate::tree;

const MOST_NAMES: usize = 8;
const LONGEST_NAME: usize = 60;

pub fn survey(programs: Vec<i32>) -> Survey {
    let read = |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let mut survey = Survey {
        has_files_in_dev_shm: fs::read_dir("/dev/shm").is_ok_and(|mut entries| entries.next().is_some()),
        boot_id: read("/proc/sys/kernel/random/boot_id").trim().into(),
        ..Survey::default()
    };
    let newest = read("/proc/loadavg").split_whitespace().last().and_then(|pid| pid.parse().ok());
    survey.last_pid = tree::everything().members().chain(newest).max().unwrap_or(0) as u32;
    for pid in programs {
        let words = read(&format!("/proc/{pid}/cmdline")).replace('\0', " ");
        // One that has exited has none.
        if words.is_empty() {
            continue;
        }
        survey.process_count += 1;
        if survey.process_names.len() < MOST_NAMES {
            survey.process_names.push(words.trim().chars().take(LONGEST_NAME).collect());
        }
    }
    survey
}
