//! The sandbox and the user that an SSH connection is for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use arenite_common::Result;
use arenite_node::{Sandbox, Session};
use arenite_sandbox::{Account, Command};

/// The name that stands for the sandbox's own user, whoever that is.
pub const OWN_USER: &str = "default";

#[derive(Clone)]
pub struct Login {
    pub sandbox: Sandbox,
    pub user: String,
}

pub struct UserSession {
    pub session: Session,
    pub account: Account,
}

impl Login {
    pub async fn enter(&self) -> Result<UserSession> {
        let session = self.sandbox.enter().await?;
        let account =
            if self.user == OWN_USER { session.own_account() } else { session.account(&self.user).await? };
        Ok(UserSession { session, account })
    }
}

impl UserSession {
    /// The user's login shell, unless that is one that refuses logins.
    fn shell(&self) -> PathBuf {
        let own = PathBuf::from(&self.account.shell);
        if own.ends_with("nologin") || own.ends_with("false") {
            self.session.facts().layout.shell.clone()
        } else {
            own
        }
    }

    /// With no `line`, a login shell.
    pub fn shell_command(&self, line: Option<&[u8]>) -> Command {
        let mut command = Command::new([self.shell()]);
        match line {
            None => command.argv.push("-l".into()),
            Some(line) => {
                // Without the space, a line that starts with a dash would be taken for an option.
                let space: &[u8] = if matches!(line.first(), Some(b'-' | b'+')) { b" " } else { b"" };
                command.argv.extend(["-c".into(), OsString::from_vec([space, line].concat())]);
            }
        }
        command.env.insert("SHELL".into(), self.shell().into());
        command.user = Some(self.account.clone());
        command
    }
}
