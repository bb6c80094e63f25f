//! Asks systemd for a delegated scope around this process.
//!
//! It is one D-Bus call, made straight to the manager's own socket, so it needs no bus and no other program.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::membership::{read_membership, unified_path};

const TIMEOUT: Duration = Duration::from_secs(10);

const METHOD_CALL: u8 = 1;
const METHOD_RETURN: u8 = 2;
const ERROR: u8 = 3;

/// Of the system's manager for root, and of the user's own for anyone else.
pub fn manager_socket() -> PathBuf {
    match rustix::process::geteuid().as_raw() {
        0 => "/run/systemd/private".into(),
        uid => format!("/run/user/{uid}/systemd/private").into(),
    }
}

/// Returns once this process is in a scope of its own, within `slice` if that is given.
pub fn enter(slice: Option<&str>) -> io::Result<()> {
    let socket = UnixStream::connect(manager_socket())?;
    let pid = std::process::id();
    socket.set_read_timeout(Some(TIMEOUT))?;
    let name = format!("arenite-{pid}-{}.scope", &arenite_image::random_name()[..8]);
    (&socket).write_all(b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n")?;
    (&socket).write_all(&start_scope(&name, pid, slice))?;
    let mut answers = BufReader::new(&socket);
    for expected in ["DATA", "OK "] {
        let mut line = String::new();
        answers.read_line(&mut line)?;
        if !line.starts_with(expected) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
    }
    // The manager also tells of all else that it does.
    loop {
        match next_message(&mut answers)? {
            METHOD_RETURN => break,
            ERROR => return Err(io::Error::other("systemd refused")),
            _ => {}
        }
    }
    let give_up = Instant::now() + TIMEOUT;
    while !unified_path(&read_membership()).is_some_and(|path| path.ends_with(&name)) {
        if Instant::now() > give_up {
            return Err(io::ErrorKind::TimedOut.into());
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// Reads a message, and gives its type.
fn next_message(answers: &mut impl Read) -> io::Result<u8> {
    let mut header = [0; 16];
    answers.read_exact(&mut header)?;
    let number = |at: usize| u64::from(u32::from_ne_bytes(std::array::from_fn(|index| header[at + index])));
    io::copy(&mut answers.take(number(12).next_multiple_of(8) + number(4)), &mut io::sink())?;
    Ok(header[1])
}

fn start_scope(name: &str, pid: u32, slice: Option<&str>) -> Vec<u8> {
    let mut body = Writer::default();
    body.string(name).string("fail").array(8, |properties| {
        let mut property = |name, signature, value: &dyn Fn(&mut Writer)| {
            value(properties.align(8).string(name).signature(signature))
        };
        property("PIDs", "au", &|value| _ = value.array(4, |pids| _ = pids.number(pid)));
        property("Delegate", "b", &|value| _ = value.number(1));
        let texts = [
            ("Description", Some("Arenite's sandboxes")),
            ("CollectMode", Some("inactive-or-failed")),
            ("Slice", slice),
        ];
        for (name, text) in texts {
            if let Some(text) = text {
                property(name, "s", &|value| _ = value.string(text));
            }
        }
    });
    body.array(8, |_| {});
    let order = if cfg!(target_endian = "little") { b'l' } else { b'B' };
    let mut message = Writer(vec![order, METHOD_CALL, 0, 1]);
    message.number(body.0.len() as u32).number(1).array(8, |fields| {
        fields.field(1, "o").string("/org/freedesktop/systemd1");
        fields.field(2, "s").string("org.freedesktop.systemd1.Manager");
        fields.field(3, "s").string("StartTransientUnit");
        fields.field(6, "s").string("org.freedesktop.systemd1");
        fields.field(8, "g").signature("ssa(sv)a(sa(sv))");
    });
    [message.align(8).0.as_slice(), &body.0].concat()
}

/// Writes values in D-Bus's format, in which each is aligned to its size.
#[derive(Default)]
struct Writer(Vec<u8>);

impl Writer {
    fn align(&mut self, to: usize) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(to), 0);
        self
    }

    fn number(&mut self, number: u32) -> &mut Self {
        self.align(4).0.extend(number.to_ne_bytes());
        self
    }

    fn string(&mut self, text: &str) -> &mut Self {
        self.number(text.len() as u32).0.extend(text.bytes().chain([0]));
        self
    }

    fn signature(&mut self, text: &str) -> &mut Self {
        self.0.extend([text.len() as u8].into_iter().chain(text.bytes()).chain([0]));
        self
    }

    fn field(&mut self, code: u8, signature: &str) -> &mut Self {
        self.align(8).0.push(code);
        self.signature(signature)
    }

    fn array(&mut self, alignment: usize, fill: impl FnOnce(&mut Self)) -> &mut Self {
        let after_length = self.number(0).0.len();
        let start = self.align(alignment).0.len();
        fill(self);
        let len = (self.0.len() - start) as u32;
        self.0[after_length - 4..after_length].copy_from_slice(&len.to_ne_bytes());
        self
    }
}
