//! Merges the changes that two sides have made to one file. No I/O.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use crate::project::tree::Version;

/// After this long on one file, the search for the shortest diff ends, and a longer one is taken.
pub const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// Comparing takes tens of bytes for each line, however short.
const MOST_LINES: usize = 4 << 20;

type Lines<'a> = [&'a [u8]];

/// A version of `None` is a file that does not exist. The outer `None` is a conflict.
pub fn merge(
    base: Option<&Version>,
    real: Option<&Version>,
    sandbox: Option<&Version>,
) -> Option<Option<Version>> {
    if let Some(changed) = one_change(base, real, sandbox) {
        return Some(changed.cloned());
    }
    let (real, sandbox) = (real?, sandbox?);
    let empty = Version { mode: 0o100_644, content: Vec::new() };
    let base = base.unwrap_or(&empty);
    let all = [base, real, sandbox];
    if all.iter().any(|version| version.is_link()) {
        return None;
    }
    let content = match one_change(&base.content, &real.content, &sandbox.content) {
        Some(changed) => changed.clone(),
        None if all.iter().any(|version| !is_taken_by_lines(&version.content)) => return None,
        None => merge_lines(&lines(&base.content), &lines(&real.content), &lines(&sandbox.content))?,
    };
    Some(Some(Version { mode: one_change(base.mode, real.mode, sandbox.mode)?, content }))
}

/// `None` if they have changed it in different ways.
fn one_change<T: PartialEq>(base: T, first: T, second: T) -> Option<T> {
    if first == base || first == second {
        Some(second)
    } else if second == base {
        Some(first)
    } else {
        None
    }
}

/// Any other file counts as binary.
pub fn is_taken_by_lines(content: &[u8]) -> bool {
    let mut line_ends = content.iter().filter(|byte| **byte == b'\n');
    !content.contains(&0) && (content.len() <= MOST_LINES || line_ends.nth(MOST_LINES).is_none())
}

pub fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// One side's replacement of some lines of the base.
struct Hunk<'a> {
    side: usize,
    replaced: Range<usize>,
    lines: &'a Lines<'a>,
}

fn merge_lines(base: &Lines<'_>, real: &Lines<'_>, sandbox: &Lines<'_>) -> Option<Vec<u8>> {
    let mut all = hunks(0, base, real);
    all.extend(hunks(1, base, sandbox));
    all.sort_by_key(|hunk| hunk.replaced.start);
    let mut merged = Vec::new();
    let mut done = 0;
    let mut rest = all.as_slice();
    while let Some(first) = rest.first() {
        // As for git, changes that touch each other cannot be taken apart.
        let mut region = first.replaced.clone();
        let mut count = 0;
        while let Some(next) = rest.get(count).filter(|next| next.replaced.start <= region.end) {
            region.end = region.end.max(next.replaced.end);
            count += 1;
        }
        let (together, later) = rest.split_at(count);
        let [first, second] = [0, 1].map(|side| apply(base, &region, together, side));
        merged.extend(base[done..region.start].concat());
        merged.extend(choose(&base[region.clone()], &first, &second)?.concat());
        (done, rest) = (region.end, later);
    }
    merged.extend(base[done..].concat());
    Some(merged)
}

fn hunks<'a>(side: usize, base: &Lines<'_>, changed: &'a Lines<'a>) -> Vec<Hunk<'a>> {
    let deadline = Some(Instant::now() + DIFF_TIMEOUT);
    let mut hunks = Vec::new();
    // An insertion's or a deletion's empty range is not always where the step lies.
    let (mut in_base, mut in_changed) = (0, 0);
    for step in similar::capture_diff_slices_deadline(Algorithm::Myers, base, changed, deadline) {
        let replaced = in_base..in_base + step.old_range().len();
        let added = in_changed..in_changed + step.new_range().len();
        (in_base, in_changed) = (replaced.end, added.end);
        if step.tag() != DiffTag::Equal {
            hunks.push(Hunk { side, replaced, lines: &changed[added] });
        }
    }
    hunks
}

/// What one side has in the place of a region of the base.
fn apply<'a>(base: &Lines<'a>, region: &Range<usize>, hunks: &[Hunk<'a>], side: usize) -> Vec<&'a [u8]> {
    let mut lines = Vec::new();
    let mut done = region.start;
    for hunk in hunks.iter().filter(|hunk| hunk.side == side) {
        lines.extend(&base[done..hunk.replaced.start]);
        lines.extend(hunk.lines);
        done = hunk.replaced.end;
    }
    lines.extend(&base[done..region.end]);
    lines
}

fn choose<'a>(base: &'a Lines<'a>, first: &'a Lines<'a>, second: &'a Lines<'a>) -> Option<&'a Lines<'a>> {
    if let Some(changed) = one_change(base, first, second) {
        return Some(changed);
    }
    match (builds_on(base, first, second), builds_on(base, second, first)) {
        (true, false) => Some(second),
        (false, true) => Some(first),
        _ => None,
    }
}

/// Whether `later` has every line that `earlier` has added, and none that it has removed. A sandbox sees the real
/// folder, so it often changes a file further.
fn builds_on(base: &Lines<'_>, earlier: &Lines<'_>, later: &Lines<'_>) -> bool {
    let [in_base, in_earlier, in_later] = [base, earlier, later].map(counts);
    let count = |counts: &Counts<'_>, line: &[u8]| counts.get(line).copied().unwrap_or(0);
    let mut has_added = false;
    for line in base.iter().chain(earlier) {
        let [before, after, at_last] = [&in_base, &in_earlier, &in_later].map(|counts| count(counts, line));
        if (after > before && at_last < after) || (after < before && at_last > after) {
            return false;
        }
        has_added |= after > before;
    }
    let mut rest = later.iter();
    has_added
        && earlier.iter().filter(|line| count(&in_base, line) == 0).all(|new| rest.any(|line| line == new))
}

type Counts<'a> = HashMap<&'a [u8], usize>;

fn counts<'a>(lines: &Lines<'a>) -> Counts<'a> {
    let mut counts = Counts::new();
    for line in lines {
        *counts.entry(line).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line.
    fn merged(base: &str, real: &str, sandbox: &str) -> Option<String> {
        let version = |text: &str| Version {
            mode: 0o100_644,
            content: text.bytes().flat_map(|letter| [letter, b'\n']).collect(),
        };
        let merged = merge(Some(&version(base)), Some(&version(real)), Some(&version(sandbox)))??;
        Some(String::from_utf8(merged.content).unwrap().replace('\n', ""))
    }

    #[test]
    fn a_file_of_too_many_lines_counts_as_binary() {
        let content = b"\n".repeat(MOST_LINES + 1);
        assert!(is_taken_by_lines(&content[1..]) && !is_taken_by_lines(&content));
    }

    #[test]
    fn changes_are_merged_unless_one_would_undo_the_other() {
        for (base, real, sandbox, wanted) in [
            ("abcde", "Xbcde", "abcdY", Some("XbcdY")),
            ("abcde", "bcde", "abcdeY", Some("bcdeY")),
            ("abcde", "aXcde", "aXcdY", Some("aXcdY")),
            ("abc", "abcX", "abcXY", Some("abcXY")),
            ("abc", "aXYc", "aXc", Some("aXYc")),
            ("abc", "aXc", "aXY", Some("aXY")),
            ("abc", "aXc", "aYc", None),
            ("abc", "abcX", "abcY", None),
            ("abc", "ac", "aYc", None),
            ("abc", "aXc", "abY", None),
            ("abc", "aXc", "aXbc", Some("aXc")),
            ("abc", "abcXY", "abcYX", None),
        ] {
            assert_eq!(merged(base, real, sandbox).as_deref(), wanted, "{base} {real} {sandbox}");
        }
    }
}
