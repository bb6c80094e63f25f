//! The states of a named sandbox, and what each request does in each. No I/O.
//!
//! ```text
//! Creating ──► Running ◄──► Paused
//!               ▲   │ either of the two
//!        Starting   ├── a stop, or idleness ──────────► Stopping ──┐  removes what the sandbox does not keep
//!               ▲   └── a shutdown, a crash, a reboot ► Halting ───┤  removes nothing
//!               └────────────────────── Stopped ◄──────────────────┘
//! ```
//!
//! A delete leads from any state to `Deleting`. Only the sandbox's owner task changes the state.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Recorded, but not yet acknowledged to anyone.
    Creating,
    Starting,
    Running,
    Paused,
    Stopping,
    Halting,
    Stopped,
    Deleting,
}

impl State {
    /// One for each name that clients are shown.
    pub const SHOWN: [Self; 6] =
        [Self::Starting, Self::Running, Self::Paused, Self::Stopping, Self::Stopped, Self::Deleting];

    pub fn name(self) -> &'static str {
        match self {
            Self::Creating | Self::Starting => "starting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Stopping | Self::Halting => "stopping",
            Self::Stopped => "stopped",
            Self::Deleting => "deleting",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Start,
    /// Run a command, touch a file or reach a port.
    Use,
    Stop,
    /// The server is shutting down.
    Halt,
    Pause,
    Resume,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Nothing,
    Launch,
    /// End the processes, and remove the files that the sandbox does not keep.
    Stop,
    /// End the processes, and remove no file.
    Halt,
    Freeze,
    Thaw,
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Gone,
    IsPaused,
    IsStopped,
    IsNotPaused,
}

/// The owner finishes each action before it takes the next request, so it meets `Starting`, `Stopping`
/// or `Halting` only after a failure, when nothing runs.
pub fn decide(state: State, verb: Verb) -> Result<Action, Refusal> {
    match (state, verb) {
        (_, Verb::Delete) => Ok(Action::Destroy),
        (State::Deleting, _) => Err(Refusal::Gone),
        // One that was halted still has the files that a stop removes.
        (_, Verb::Stop) | (State::Stopping, Verb::Halt) => Ok(Action::Stop),
        (State::Stopped, Verb::Halt) | (State::Running, Verb::Start | Verb::Use) => Ok(Action::Nothing),
        (_, Verb::Halt) => Ok(Action::Halt),
        (State::Running, Verb::Pause) => Ok(Action::Freeze),
        (State::Running, Verb::Resume) => Err(Refusal::IsNotPaused),
        (State::Paused, Verb::Resume | Verb::Start) => Ok(Action::Thaw),
        (State::Paused, Verb::Use | Verb::Pause) => Err(Refusal::IsPaused),
        (_, Verb::Start | Verb::Use) => Ok(Action::Launch),
        (_, Verb::Pause | Verb::Resume) => Err(Refusal::IsStopped),
    }
}

/// What a new server does with a stored state, given whether the sandbox's agent still answers.
pub fn reconcile(stored: State, alive: bool) -> Action {
    match (stored, alive) {
        (State::Creating | State::Deleting, _) => Action::Destroy,
        (State::Stopping, _) => Action::Stop,
        // The last server may have died halfway through a pause or a resume.
        (State::Running, true) => Action::Thaw,
        (State::Paused, true) => Action::Freeze,
        (State::Stopped, false) => Action::Nothing,
        _ => Action::Halt,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        /// `None` stands for a server restart, and the flag for whether the agent lives through it.
        #[test]
        fn the_state_always_matches_the_machine(
            steps in prop::collection::vec(
                (prop::option::weighted(0.8, select(&[Verb::Start, Verb::Use, Verb::Stop, Verb::Halt, Verb::Pause, Verb::Resume][..])), any::<bool>()),
                0..40,
            )
        ) {
            let (mut state, mut alive, mut frozen) = (State::Stopped, false, false);
            for (verb, survives) in steps {
                alive &= verb.is_some() || survives;
                let Ok(action) = verb.map_or(Ok(reconcile(state, alive)), |verb| decide(state, verb)) else { continue };
                prop_assert!(action != Action::Launch || !alive, "launched twice");
                prop_assert!(!matches!(action, Action::Freeze | Action::Thaw) || alive, "froze or thawed nothing");
                (state, alive, frozen) = match action {
                    Action::Nothing => (state, alive, frozen),
                    Action::Launch | Action::Thaw => (State::Running, true, false),
                    Action::Freeze => (State::Paused, true, true),
                    Action::Stop | Action::Halt => (State::Stopped, false, false),
                    Action::Destroy => return Err(TestCaseError::fail("destroyed without a delete")),
                };
                prop_assert_eq!(alive, state != State::Stopped);
                prop_assert!(!matches!(verb, Some(Verb::Use | Verb::Start)) || (alive && !frozen));
                prop_assert!(!matches!(verb, Some(Verb::Stop | Verb::Halt)) || !alive);
                prop_assert_eq!(action == Action::Stop, verb == Some(Verb::Stop), "only a stop removes files");
                prop_assert_eq!(decide(state, Verb::Delete), Ok(Action::Destroy));
            }
        }
    }
}
