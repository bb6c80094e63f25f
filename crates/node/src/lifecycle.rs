//! The states of a named sandbox, and what each request and each deadline does in each. No I/O.
//!
//! ```text
//!  Creating ──► Running ◄─────► Paused
//!                ▲   └───┬────────┘
//!                │       ├─ a stop, or idleness ─────────► Stopping ──┬─► Stopped
//!                │       ├─ a shutdown, a crash, a reboot ► Halting ──┴─► Suspended, if it was paused
//!                │       ├─ a suspend ────────────────────► Halting ────► Suspended
//!                │       └─ a pause that keeps only files ► Archiving ──► Archived
//!                │                                                            │
//!             Starting ◄──────────── a start or a use, from any of the three ─┘
//! ```
//!
//! Only `Stopping` removes the files that the sandbox does not keep. A suspend, a shutdown and idleness save its memory
//! first, and the next start goes on from that. A delete leads from any state to `Deleting`. Only the sandbox's owner
//! task changes the state.

use arenite_catalog::{Keep, Life, OnExpiry, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Start,
    /// Run a command, touch a file or reach a port.
    Use,
    Stop,
    /// The server is shutting down.
    Halt,
    Pause,
    /// A pause that becomes a suspend if that loses nothing.
    Park,
    Suspend,
    Archive,
    Resume,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Nothing,
    Launch,
    Freeze,
    /// A freeze, and then a suspend if that loses nothing.
    Park,
    /// It fails, and changes nothing, unless the memory can be saved.
    Suspend,
    Thaw,
    End(End),
    Destroy,
}

/// Ends the processes, and removes the files beyond `keep`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub keep: Keep,
    pub memory: OnMemory,
    pub meanwhile: State,
    pub then: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnMemory {
    /// As much of it as can be. The end goes ahead in any case.
    Save,
    /// What has been saved already stays.
    Keep,
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Gone,
    IsPaused,
    IsStopped,
    IsNotPaused,
}

const ARCHIVE: End =
    End { keep: Keep::All, memory: OnMemory::Discard, meanwhile: State::Archiving, then: State::Archived };
pub const SUSPEND: End =
    End { keep: Keep::All, memory: OnMemory::Keep, meanwhile: State::Halting, then: State::Suspended };

/// Nobody asked for this end, so it removes nothing.
pub fn halt(state: State, life: &Life) -> End {
    match state {
        State::Archiving | State::Archived => ARCHIVE,
        _ if life.paused_at.is_some() => SUSPEND,
        _ => End { then: State::Stopped, ..SUSPEND },
    }
}

pub fn stop(state: State, life: &Life) -> End {
    End { keep: life.keep, memory: OnMemory::Discard, meanwhile: State::Stopping, ..halt(state, life) }
}

fn save_and_halt(state: State, life: &Life) -> End {
    match state {
        State::Running | State::Paused => End { memory: OnMemory::Save, ..halt(state, life) },
        _ => halt(state, life),
    }
}

/// The owner finishes each action before it takes the next request, so it meets `Starting`, `Stopping`, `Halting`
/// or `Archiving` only after a failure, when nothing runs.
pub fn decide(state: State, life: &Life, verb: Verb) -> Result<Action, Refusal> {
    match (state, verb) {
        (_, Verb::Delete) => Ok(Action::Destroy),
        (State::Deleting, _) => Err(Refusal::Gone),
        // Its pause promised to keep all files.
        (State::Archived, Verb::Stop) => Ok(Action::Nothing),
        // One that was halted still has the files that a stop removes.
        (_, Verb::Stop) | (State::Stopping, Verb::Halt) => Ok(Action::End(stop(state, life))),
        (_, Verb::Halt) if state.is_stopped() => Ok(Action::Nothing),
        (_, Verb::Halt) => Ok(Action::End(save_and_halt(state, life))),
        (_, Verb::Archive) => Ok(Action::End(ARCHIVE)),
        (State::Running, Verb::Start | Verb::Use) => Ok(Action::Nothing),
        (State::Running, Verb::Pause) => Ok(Action::Freeze),
        (State::Running, Verb::Park) => Ok(Action::Park),
        (State::Running | State::Paused, Verb::Suspend) => Ok(Action::Suspend),
        (State::Running, Verb::Resume) => Err(Refusal::IsNotPaused),
        (State::Paused, Verb::Resume | Verb::Start) => Ok(Action::Thaw),
        (State::Paused, Verb::Use) if life.wakes_on_use => Ok(Action::Thaw),
        (State::Paused, Verb::Use | Verb::Pause | Verb::Park) => Err(Refusal::IsPaused),
        (_, Verb::Start | Verb::Use) | (State::Suspended, Verb::Resume) => Ok(Action::Launch),
        (_, Verb::Pause | Verb::Park | Verb::Suspend | Verb::Resume) => Err(Refusal::IsStopped),
    }
}

/// What a deadline does when it passes.
pub fn expire(state: State, life: &Life, then: OnExpiry) -> Action {
    match then {
        OnExpiry::Delete => Action::Destroy,
        // Memory is of no use without the files that it goes with.
        OnExpiry::Stop if life.keep == Keep::All => Action::End(save_and_halt(state, life)),
        OnExpiry::Stop => Action::End(stop(state, life)),
        OnExpiry::Archive => Action::End(ARCHIVE),
        OnExpiry::Pause if state == State::Running => Action::Park,
        OnExpiry::Pause => Action::End(SUSPEND),
    }
}

/// What a new server does with a stored state, given whether the sandbox's agent still answers.
pub fn reconcile(stored: State, life: &Life, alive: bool) -> Action {
    match (stored, alive) {
        (State::Creating | State::Deleting, _) => Action::Destroy,
        (State::Stopping, _) => Action::End(stop(stored, life)),
        // The last server may have died halfway through a pause or a resume.
        (State::Running, true) => Action::Thaw,
        (State::Paused, true) => Action::Freeze,
        (_, false) if stored.is_stopped() => Action::Nothing,
        _ => Action::End(halt(stored, life)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    const VERBS: &[Verb] = &[
        Verb::Start,
        Verb::Use,
        Verb::Stop,
        Verb::Halt,
        Verb::Pause,
        Verb::Park,
        Verb::Suspend,
        Verb::Archive,
        Verb::Resume,
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        /// `None` stands for a server restart, and the flag for whether the agent lives through it.
        #[test]
        fn the_state_always_matches_the_machine(
            steps in prop::collection::vec((prop::option::weighted(0.8, select(VERBS)), any::<bool>()), 0..40)
        ) {
            let mut life = Life { keep: Keep::Home, ..Life::default() };
            let (mut state, mut alive, mut frozen) = (State::Stopped, false, false);
            for (verb, survives) in steps {
                alive &= verb.is_some() || survives;
                let decided = match verb {
                    Some(verb) => decide(state, &life, verb),
                    None => Ok(reconcile(state, &life, alive)),
                };
                let Ok(action) = decided else { continue };
                prop_assert!(action != Action::Launch || !alive, "launched twice");
                prop_assert!(!matches!(action, Action::Freeze | Action::Park | Action::Suspend | Action::Thaw) || alive);
                if let Action::End(end) = action {
                    let is_asked_for = matches!(verb, Some(Verb::Stop | Verb::Archive)) || state == State::Archived;
                    prop_assert_eq!(end.memory == OnMemory::Discard, is_asked_for, "memory goes only on request");
                    prop_assert_eq!(end.memory == OnMemory::Save, verb == Some(Verb::Halt) && alive);
                }
                let was_archived = state == State::Archived;
                let was_paused = life.paused_at.is_some();
                (state, alive, frozen) = match action {
                    Action::Nothing => (state, alive, frozen),
                    Action::Launch | Action::Thaw => (State::Running, true, false),
                    Action::Freeze | Action::Park => (State::Paused, true, true),
                    Action::Suspend => (State::Suspended, false, false),
                    Action::End(end) => (end.then, false, false),
                    Action::Destroy => return Err(TestCaseError::fail("destroyed without a delete")),
                };
                match state {
                    State::Running => life.resume(),
                    State::Stopped => prop_assert!(!was_paused, "a paused sandbox's timeout runs again"),
                    _ => life.pause(),
                }
                prop_assert_eq!(alive, !state.is_stopped());
                prop_assert!(!matches!(verb, Some(Verb::Use | Verb::Start)) || (alive && !frozen));
                prop_assert!(!matches!(verb, Some(Verb::Stop | Verb::Halt | Verb::Archive)) || !alive);
                let removes_files = matches!(action, Action::End(end) if end.keep != Keep::All);
                prop_assert_eq!(removes_files, verb == Some(Verb::Stop) && !was_archived, "only a stop removes files");
                prop_assert_eq!(decide(state, &life, Verb::Delete), Ok(Action::Destroy));
            }
        }
    }
}
