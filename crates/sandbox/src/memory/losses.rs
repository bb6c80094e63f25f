//! Puts what a sandbox says it will lose into words for the user. The sandbox is untrusted, so the text is bounded.

use arenite_protocol::Survey;

const MOST: usize = 12;
const LONGEST: usize = 300;

pub fn shown(text: &str) -> String {
    text.chars().take(LONGEST).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}

pub fn of_context(lost: &[String]) -> Vec<String> {
    let mut losses: Vec<_> = lost.iter().take(MOST).map(|loss| shown(loss)).collect();
    if lost.len() > MOST {
        losses.push(format!("{} more sockets or descriptors", lost.len() - MOST));
    }
    losses
}

/// If only its contexts are saved.
pub fn of_sandbox(Survey { process_count, process_names, has_files_in_dev_shm, .. }: &Survey) -> Vec<String> {
    let mut names: Vec<_> =
        process_names.iter().take(MOST).map(|name| format!("`{}`", shown(name))).collect();
    if *process_count as usize > names.len() {
        names.push("and others".into());
    }
    let mut losses = Vec::new();
    match process_count {
        0 => {}
        1 => losses.push(format!("the process {}", names.join(", "))),
        _ => losses.push(format!("{process_count} processes: {}", names.join(", "))),
    }
    if *has_files_in_dev_shm {
        losses.push("the files in /dev/shm".into());
    }
    losses
}
