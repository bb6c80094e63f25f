//! Decides how hard to act against an area that is past its limit. Nothing here touches the machine.
//!
//! The agent can miss a writer, and cannot always keep new commands out of one area. So each step is taken only if
//! the area has gone on growing in spite of the last, and only the late ones affect the rest of the sandbox.

use arenite_image::tree::Size;

/// Growth that is taken for no more than a deletion's bookkeeping.
pub const SLACK: Size = Size { bytes: 256 << 10, inodes: 16 };

/// How much an area may grow, and how often, while only its writers are killed.
const MARGIN: Size = Size { bytes: 64 << 20, inodes: 4096 };
const MOST_REPEATS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// The area has just crossed its limit.
    KillCulprit,
    KillWriters,
    /// And no new command may write to the area, whatever that takes.
    KillEveryone,
    /// And no new command or upload may write to either area.
    RefuseEverything,
}

/// Lasts until the area is within its limit again.
pub struct Overrun {
    /// The last one taken.
    pub step: Step,
    repeats: u32,
    /// The least that the area has held since the first step, and since the last. So small steps add up.
    since_first: Size,
    since_last: Size,
}

impl Overrun {
    pub fn new(size: Size) -> Self {
        Self { step: Step::KillCulprit, repeats: 0, since_first: size, since_last: size }
    }

    /// What was written between a measurement and the kill that it led to is no new growth.
    pub fn note_size_after_kill(&mut self, size: Size) {
        self.since_last = size;
        if self.step == Step::KillCulprit {
            self.since_first = size;
        }
    }

    /// Returns the step to take, if the area has grown.
    pub fn update(&mut self, size: Size, limit: Size) -> Option<Step> {
        let has_grown = |from: Size, by: Size| {
            size.bytes > limit.bytes.max(from.bytes.saturating_add(by.bytes))
                || size.inodes > limit.inodes.max(from.inodes.saturating_add(by.inodes))
        };
        let least =
            |other: Size| Size { bytes: size.bytes.min(other.bytes), inodes: size.inodes.min(other.inodes) };
        self.since_first = least(self.since_first);
        if !has_grown(self.since_last, SLACK) {
            self.since_last = least(self.since_last);
            return None;
        }
        self.since_last = size;
        self.repeats = self.repeats.saturating_add(1);
        self.step = if self.step >= Step::KillEveryone {
            Step::RefuseEverything
        } else if self.repeats > MOST_REPEATS || has_grown(self.since_first, MARGIN) {
            Step::KillEveryone
        } else {
            Step::KillWriters
        };
        Some(self.step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Size = Size { bytes: 16 << 20, inodes: 1000 };

    fn kibibytes(count: u64) -> Size {
        Size { bytes: count << 10, inodes: 10 }
    }

    #[test]
    fn small_steps_add_up_and_a_deletion_gives_no_credit() {
        let mut overrun = Overrun::new(kibibytes(30_000));
        let steps = [20_000, 20_200, 20_400].map(|size| overrun.update(kibibytes(size), LIMIT));
        assert_eq!(steps, [None, None, Some(Step::KillWriters)]);
    }

    #[test]
    fn growth_past_the_margin_widens_the_kill_and_then_the_refusal() {
        let mut overrun = Overrun::new(kibibytes(20_000));
        let steps = [60_000, 90_000, 91_000].map(|size| overrun.update(kibibytes(size), LIMIT));
        assert_eq!(steps, [Step::KillWriters, Step::KillEveryone, Step::RefuseEverything].map(Some));
    }

    #[test]
    fn a_slow_writer_that_is_never_found_is_killed_with_the_rest() {
        let mut overrun = Overrun::new(kibibytes(20_000));
        let last =
            (1..=11).map(|count| overrun.update(kibibytes(20_000 + 300 * count), LIMIT)).collect::<Vec<_>>();
        assert_eq!(last[9..], [Some(Step::KillWriters), Some(Step::KillEveryone)]);
    }
}
