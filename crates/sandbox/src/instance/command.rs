//! A command to run, as callers describe it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arenite_common::{Error, Result};
use arenite_protocol::{Account, CommandSpec, Ids, LONGEST_NOTE, Stdio};

use crate::environment::{self, Environment, check_variable};
use crate::warm::recipe::Imports;

pub struct Command {
    /// The program, then its arguments. No shell is involved.
    pub argv: Vec<OsString>,
    /// Made up if absent.
    pub id: Option<String>,
    /// Laid over the sandbox's variables, for this command alone.
    pub env: Environment,
    /// Without this, `env` is all that it has.
    pub inherits_env: bool,
    /// Relative to the sandbox's working folder.
    pub workdir: Option<PathBuf>,
    /// In place of the sandbox's own.
    pub user: Option<Account>,
    /// Listings give it back. One over 16 KiB is dropped.
    pub note: String,
    pub stdio: Stdio,
    pub timeout: Option<Duration>,
    pub cpu_time: Option<Duration>,
    /// For Python: what the program begins by doing, which a memory file may have done already.
    pub first_imports: Imports,
}

/// With no program yet.
impl Default for Command {
    fn default() -> Self {
        Self::new(Vec::<OsString>::new())
    }
}

impl Command {
    /// A command with no input and no limits.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            id: None,
            env: Environment::new(),
            inherits_env: true,
            workdir: None,
            user: None,
            note: String::new(),
            stdio: Stdio::Pipes { stdin: false, merged: false },
            timeout: None,
            cpu_time: None,
            first_imports: Imports::default(),
        }
    }

    fn check(&self) -> Result<()> {
        if self.argv.first().is_none_or(|program| program.is_empty()) {
            return Err(Error::invalid("the command is empty; name a program"));
        }
        if self.argv.iter().any(|argument| argument.as_encoded_bytes().contains(&0)) {
            return Err(Error::invalid("an argument has a NUL byte, which no program can be given"));
        }
        for (name, value) in &self.env {
            check_variable(name, value)?;
        }
        Ok(())
    }

    /// The arguments are the sandbox's own variables, working folder and user.
    pub(super) fn into_spec(self, defaults: &Environment, workdir: &Path, user: Ids) -> Result<CommandSpec> {
        self.check()?;
        let mut env = if self.inherits_env { defaults.clone() } else { Environment::new() };
        if matches!(self.stdio, Stdio::Terminal(_)) {
            env.entry("TERM".into()).or_insert("xterm-256color".into());
        }
        if let Some(account) = &self.user
            && account.ids != user
        {
            env.insert("HOME".into(), account.home.clone().into());
            env.insert("USER".into(), account.name.clone().into());
            env.insert("LOGNAME".into(), account.name.clone().into());
        }
        environment::overlay(&mut env, self.env);
        let env = env.into_iter().map(|(name, value)| [name.into_vec(), value.into_vec()].join(&b'=').into());
        let workdir = match self.workdir {
            Some(own) => workdir.join(own),
            None => workdir.to_owned(),
        };
        let (user, groups) = match self.user {
            Some(account) => (account.ids, account.groups),
            None => (user, None),
        };
        Ok(CommandSpec {
            id: self.id.unwrap_or_else(arenite_common::random_hex::<8>),
            argv: self.argv.into_iter().map(|argument| argument.into_vec().into()).collect(),
            env: env.collect(),
            workdir: workdir.into_os_string().into_vec().into(),
            user,
            groups,
            note: if self.note.len() > LONGEST_NOTE { String::new() } else { self.note },
            stdio: self.stdio,
            timeout: self.timeout,
            cpu_time: self.cpu_time,
        })
    }
}
