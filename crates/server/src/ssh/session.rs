//! A session channel: its settings, and then one shell, command or SFTP server.

use arenite_common::Result;
use arenite_sandbox::{Ability, Environment, Listener, SocketAddress, Stdio, TerminalSize};
use russh::server::{Handle, Msg};
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use tokio::task::JoinSet;

use super::command::{self, STDERR};
use super::forwarding::{self, Remote};
use super::login::{Login, UserSession};
use super::scp;

pub const SFTP: &str = "sftp";

/// The exit code of `ssh` for its own errors.
const FAILED: u8 = 255;

#[derive(Default)]
struct Settings {
    terminal: Option<TerminalSize>,
    env: Environment,
    forwards_agent: bool,
}

enum Program {
    Shell,
    Line(Vec<u8>),
    Sftp,
}

struct SessionChannel {
    from_client: ChannelReadHalf,
    to_client: ChannelWriteHalf<Msg>,
    connection: Handle,
    settings: Settings,
}

pub async fn serve(login: Login, channel: Channel<Msg>, connection: Handle) {
    let (from_client, to_client) = channel.split();
    let mut channel = SessionChannel { from_client, to_client, connection, settings: Settings::default() };
    let Some(program) = channel.read_settings().await else { return };
    let code = match channel.run(&login, program).await {
        Ok(code) => code,
        Err(error) => {
            channel.say(&error.message).await;
            FAILED
        }
    };
    let _ = channel.to_client.exit_status(code.into()).await;
    let _ = channel.to_client.eof().await;
    let _ = channel.to_client.close().await;
}

impl SessionChannel {
    /// Reads requests up to the one that starts a program.
    async fn read_settings(&mut self) -> Option<Program> {
        let settings = &mut self.settings;
        loop {
            match self.from_client.wait().await? {
                ChannelMsg::RequestPty { term, col_width, row_height, .. } => {
                    settings.terminal = Some(command::terminal_size(col_width, row_height));
                    if !term.is_empty() {
                        settings.env.insert("TERM".into(), term.into());
                    }
                }
                ChannelMsg::WindowChange { col_width, row_height, .. } if settings.terminal.is_some() => {
                    settings.terminal = Some(command::terminal_size(col_width, row_height));
                }
                // Clients send their locale unasked, and few images have it.
                ChannelMsg::SetEnv { variable_name: name, .. }
                    if name == "LANG" || name.starts_with("LC_") => {}
                ChannelMsg::SetEnv { variable_name, variable_value, .. } => {
                    settings.env.insert(variable_name.into(), variable_value.into());
                }
                ChannelMsg::AgentForward { .. } => settings.forwards_agent = true,
                ChannelMsg::RequestShell { .. } => return Some(Program::Shell),
                ChannelMsg::Exec { command, .. } => return Some(Program::Line(command)),
                ChannelMsg::RequestSubsystem { name, .. } if name == SFTP => return Some(Program::Sftp),
                _ => {}
            }
        }
    }

    async fn say(&self, message: &str) {
        let end = if self.settings.terminal.is_some() { "\r\n" } else { "\n" };
        let _ = self.to_client.extended_data_bytes(STDERR, format!("arenite: {message}{end}")).await;
    }

    /// Returns the exit code.
    async fn run(&mut self, login: &Login, program: Program) -> Result<u8> {
        let inside = login.enter().await?;
        match program {
            Program::Shell => self.run_command(&inside, None).await,
            Program::Line(line) => match scp::arguments_if_missing(&inside, &line).await? {
                Some(arguments) => {
                    scp::serve(&inside, &arguments, &mut self.from_client, &self.to_client).await
                }
                None => self.run_command(&inside, Some(&line)).await,
            },
            Program::Sftp => {
                let mut stream = inside.session.sftp(inside.account.clone()).await?;
                forwarding::pass_bytes(&mut self.from_client, &self.to_client, &mut stream).await;
                Ok(0)
            }
        }
    }

    async fn run_command(&mut self, inside: &UserSession, line: Option<&[u8]>) -> Result<u8> {
        let mut command = inside.shell_command(line);
        command.env.insert("SSH_CONNECTION".into(), "127.0.0.1 0 127.0.0.1 22".into());
        command.env.append(&mut self.settings.env);
        command.stdio = match self.settings.terminal {
            Some(size) if inside.session.facts().backend.can(Ability::Terminals) => Stdio::Terminal(size),
            _ => Stdio::Pipes { stdin: true, merged: false },
        };
        // In every kind of transfer, a relative path starts at the home.
        if line.is_some_and(|line| scp::is_remote_end(line) || line.starts_with(b"rsync --server ")) {
            command.workdir = Some(inside.account.home.clone().into());
        }
        // The agent's socket lasts as long as this set.
        let mut agent = JoinSet::new();
        if self.settings.forwards_agent {
            let path = format!("/tmp/ssh-agent-{}", arenite_common::random_hex::<8>());
            match listen(inside, &path).await {
                Ok(listener) => {
                    command.env.insert("SSH_AUTH_SOCK".into(), path.into());
                    agent.spawn(forwarding::serve_remote(listener, Remote::Agent, self.connection.clone()));
                }
                Err(error) => self.say(&format!("warning: your SSH agent is not forwarded: {error}")).await,
            }
        }
        let verdict = command::run(&inside.session, command, &mut self.from_client, &self.to_client).await?;
        if let Some(cause) = command::explanation(&verdict) {
            self.say(cause).await;
        }
        Ok(verdict.shell_code)
    }
}

async fn listen(inside: &UserSession, path: &str) -> Result<Listener> {
    inside.session.listen(inside.account.clone(), SocketAddress::Unix(path.as_bytes().to_vec().into())).await
}
