//! Talks to a Docker engine over its local socket.
//!
//! A launch has one thread and no runtime, so this blocks. It speaks HTTP/1.0, in which an answer ends
//! with its connection.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Take};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Backend;
use crate::error::Error;

/// Of the API: that of Docker 20.10, and the last that this was written for.
const OLDEST: u32 = 41;
const NEWEST: u32 = 47;

const PING_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(60);
/// For pulling, and for copying or removing what may be a great many files.
const LONG_TIMEOUT: Duration = Duration::from_secs(600);

/// More than any answer that is read whole.
pub const MOST_BYTES: u64 = 16 << 20;

pub struct Client {
    pub socket: PathBuf,
    version: u32,
}

pub struct Answer {
    pub status: u16,
    headers: Vec<String>,
    pub body: BufReader<UnixStream>,
}

impl Answer {
    fn header(&self, name: &str) -> Option<&str> {
        let pairs = self.headers.iter().filter_map(|line| line.split_once(':'));
        pairs.into_iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    /// An answer that is no success becomes an error, in the engine's own words.
    pub fn accepted(self) -> io::Result<Self> {
        if self.status < 400 {
            return Ok(self);
        }
        let kind = match self.status {
            400 => io::ErrorKind::InvalidInput,
            404 => io::ErrorKind::NotFound,
            _ => io::ErrorKind::Other,
        };
        let status = self.status;
        let said = self.read::<Value>().ok().and_then(|body| Some(one_line(body["message"].as_str()?)));
        Err(io::Error::new(kind, said.unwrap_or(format!("Docker answered with status {status}"))))
    }

    fn read<T: DeserializeOwned>(self) -> io::Result<T> {
        Ok(serde_json::from_reader(self.body.take(MOST_BYTES))?)
    }

    pub fn json<T: DeserializeOwned>(self) -> io::Result<T> {
        self.accepted()?.read()
    }

    /// Reads a report of progress to its end. A failure comes within it.
    pub fn follow(self) -> io::Result<()> {
        for message in serde_json::Deserializer::from_reader(self.accepted()?.body).into_iter::<Value>() {
            if let Some(error) = message?["error"].as_str() {
                return Err(io::Error::other(one_line(error)));
            }
        }
        Ok(())
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Makes any text one part of a path or a query.
pub fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub fn unavailable(why: impl Display) -> Error {
    Error::unavailable(Backend::Docker, why)
}

impl Client {
    /// The engine that the user has chosen, else the machine's if it lets us in, else the user's own.
    pub fn find() -> Result<Self, Error> {
        let uid = rustix::process::geteuid().as_raw();
        let mut failures = Vec::new();
        for socket in super::endpoint::sockets(|name| std::env::var_os(name), uid).map_err(unavailable)? {
            match Self::at(&socket) {
                Ok(client) if client.version < OLDEST => {
                    return Err(unavailable("it needs Docker 20.10 or later"));
                }
                Ok(client) => return Ok(client),
                Err(cause) => failures.push((socket, cause)),
            }
        }
        // A user who has an engine of their own wants to hear of that one.
        let (socket, cause) = failures.iter().rfind(|(socket, _)| socket.exists()).unwrap_or(&failures[0]);
        let fix = match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                "join the group that owns it, usually `docker`, or start a rootless engine"
            }
            _ => "start Docker, or set DOCKER_HOST",
        };
        Err(unavailable(format_args!("no engine answers at {socket:?}: {cause}; {fix}")))
    }

    pub fn at(socket: &Path) -> io::Result<Self> {
        let answer =
            exchange(socket, "GET /_ping HTTP/1.0\r\n", io::empty().take(0), PING_TIMEOUT)?.accepted()?;
        let version =
            answer.header("api-version").and_then(|version| version.strip_prefix("1.")?.parse::<u32>().ok());
        let version = version.ok_or_else(|| io::Error::other("what listens there is not Docker"))?;
        Ok(Self { socket: socket.into(), version: version.min(NEWEST) })
    }

    /// As [`Self::at`], with an error that follows "cannot delete the sandbox's files".
    pub fn for_removal(socket: &Path) -> io::Result<Self> {
        Self::at(socket).map_err(|cause| {
            io::Error::other(format!(
                "only Docker can remove them, and it does not answer at {socket:?}: {cause}"
            ))
        })
    }

    pub fn send_file(&self, method: &str, route: &str, mut file: &File) -> io::Result<Answer> {
        file.rewind()?;
        let head = format!("{method} /v1.{}{route} HTTP/1.0\r\n", self.version);
        exchange(&self.socket, &head, file.take(file.metadata()?.len()), LONG_TIMEOUT)
    }

    /// `headers` are whole lines.
    pub fn send(&self, method: &str, route: &str, headers: &str, body: &[u8]) -> io::Result<Answer> {
        let is_long = method == "DELETE"
            || ["/images/create", "/commit", "/export", "/wait"].iter().any(|slow| route.contains(slow));
        let head = format!("{method} /v1.{}{route} HTTP/1.0\r\n{headers}", self.version);
        exchange(
            &self.socket,
            &head,
            body.take(body.len() as u64),
            if is_long { LONG_TIMEOUT } else { TIMEOUT },
        )
    }

    pub fn ask(&self, method: &str, route: &str) -> io::Result<Answer> {
        self.send(method, route, "", &[])
    }

    pub fn post(&self, route: &str, body: &Value) -> io::Result<Answer> {
        self.send("POST", route, "Content-Type: application/json\r\n", body.to_string().as_bytes())
    }
}

fn exchange(socket: &Path, head: &str, body: Take<impl Read>, timeout: Duration) -> io::Result<Answer> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    let head = format!("{head}Host: docker\r\nContent-Length: {}\r\n\r\n", body.limit());
    io::copy(&mut head.as_bytes().chain(body), &mut stream)?;
    let mut body = BufReader::new(stream);
    let lines = body.by_ref().take(64 << 10).lines();
    let headers: Vec<_> =
        lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<io::Result<_>>()?;
    let status = headers.first().and_then(|line| line.split(' ').nth(1)?.parse().ok());
    Ok(Answer { status: status.ok_or_else(|| io::Error::other("the answer is not HTTP"))?, headers, body })
}
