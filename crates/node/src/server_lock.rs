//! The lock that gives a data folder one server at a time. Its file also tells others what that server is doing.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use arenite_common::{Context, Error, Result};

const FILE: &str = "server.lock";

/// The file is empty, or has this many bytes once the server is shutting down. A length needs no free block.
const SHUTTING_DOWN: u64 = 1;

/// How long the launchers of a server that was just killed may need to finish.
const LAUNCHERS_FINISH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum ServerStatus {
    Absent,
    /// Or starting.
    Running,
    ShuttingDown,
}

impl ServerStatus {
    pub fn of(data: &Path) -> Self {
        let Ok(file) = File::open(data.join(FILE)) else { return Self::Absent };
        if file.try_lock_shared().is_ok() {
            Self::Absent
        } else if file.metadata().is_ok_and(|found| found.len() == SHUTTING_DOWN) {
            Self::ShuttingDown
        } else {
            Self::Running
        }
    }
}

/// A command that must not meet a server takes it too.
pub struct ServerLock(File);

impl ServerLock {
    /// Waits for a server that is shutting down, however long that takes, and calls `on_wait` first.
    pub fn take(data: &Path, on_wait: impl FnOnce()) -> Result<Self> {
        let open = File::options().write(true).create(true).truncate(false).open(data.join(FILE));
        let file = open.step(format_args!("write in {data:?}"))?;
        let mut on_wait = Some(on_wait);
        let mut give_up = Instant::now() + LAUNCHERS_FINISH;
        while file.try_lock().is_err() {
            if ServerStatus::of(data) == ServerStatus::ShuttingDown {
                if let Some(on_wait) = on_wait.take() {
                    on_wait();
                }
                give_up = Instant::now() + LAUNCHERS_FINISH;
            } else if Instant::now() > give_up {
                return Err(Error::invalid(format!(
                    "another server is running on {data:?}; stop it, or pass another --data-dir"
                )));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        file.set_len(0).step(format_args!("write in {data:?}"))?;
        Ok(Self(file))
    }

    pub fn announce_shutdown(&self) -> io::Result<()> {
        self.0.set_len(SHUTTING_DOWN)
    }
}

impl Drop for ServerLock {
    fn drop(&mut self) {
        let _ = self.0.set_len(0);
    }
}

impl AsFd for ServerLock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
