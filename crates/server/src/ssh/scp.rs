//! The far end of scp's older protocol, for an image that has no `scp`.
//!
//! One side sends a line for each file (`C`), each folder's start and end (`D`, `E`) and the times of the next (`T`).
//! The other answers each line, and each file's content, with a zero, or with a one and a message.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use arenite_common::{Error, ErrorKind, Result};
use arenite_sandbox::{Account, CHUNK, FileInfo, FileKind, FileTime, Files, Outcome, WriteOptions};
use futures_util::future::BoxFuture;
use russh::server::Msg;
use russh::{ChannelReadHalf, ChannelWriteHalf};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};

use super::login::UserSession;

const LONGEST_LINE: u64 = 8192;
const LONGEST_ARGUMENTS: usize = 4 << 20;
const PAGE: u32 = 256;
const DEEPEST: usize = 64;

/// Whether this is the line that `scp` has the server run.
pub fn is_remote_end(line: &[u8]) -> bool {
    let mut words = line.split(|byte| *byte == b' ');
    words.next() == Some(b"scp")
        && words
            .find(|word| !matches!(*word, b"-v" | b"-r" | b"-p" | b"-d"))
            .is_some_and(|word| matches!(word, b"-t" | b"-f"))
}

/// If `line` is for an `scp` that the image lacks: its arguments, as the user's shell expands them.
pub async fn arguments_if_missing(inside: &UserSession, line: &[u8]) -> Result<Option<Vec<OsString>>> {
    if !is_remote_end(line) || shell_output(inside, b"command -v scp").await?.is_some() {
        return Ok(None);
    }
    let print = [br"printf '%s\0'", &line["scp".len()..]].concat();
    let printed = shell_output(inside, &print).await?;
    let printed = printed.ok_or_else(|| Error::invalid("the sandbox's shell cannot expand these paths"))?;
    let words = printed.strip_suffix(b"\0").unwrap_or(&printed).split(|byte| *byte == 0);
    Ok(Some(words.map(|word| OsString::from_vec(word.into())).collect()))
}

/// `None` if it fails.
async fn shell_output(inside: &UserSession, line: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut command = inside.shell_command(Some(line));
    command.workdir = Some(inside.account.home.clone().into());
    let (captured, ending) = inside.session.start(command).await?.capture(LONGEST_ARGUMENTS).await?;
    Ok(if ending.outcome == Outcome::Exited(0) && !captured.truncated { Some(captured.stdout) } else { None })
}

/// Returns the exit code.
pub async fn serve(
    inside: &UserSession,
    arguments: &[OsString],
    from_client: &mut ChannelReadHalf,
    to_client: &ChannelWriteHalf<Msg>,
) -> Result<u8> {
    let count = arguments.iter().position(|word| word == "-t" || word == "-f").map_or(0, |at| at + 1);
    let (options, paths) = arguments.split_at(count);
    let paths = paths.strip_prefix(&["--".into()]).unwrap_or(paths);
    let paths: Vec<_> = paths.iter().map(|path| Path::new(&inside.account.home).join(path)).collect();
    let has = |option: &str| options.iter().any(|given| given == option);
    let mut transfer = Transfer {
        files: inside.session.files_as(&inside.account).await?,
        user: &inside.account,
        from_client: BufReader::with_capacity(CHUNK, from_client.make_reader()),
        to_client,
        is_recursive: has("-r"),
        keeps_times: has("-p"),
        has_failed: false,
    };
    if has("-f") {
        transfer.read_answer().await?;
        for path in paths {
            transfer.send(&path, 0).await?;
        }
    } else if let [target] = paths.as_slice() {
        transfer.receive(target, has("-d")).await?;
    } else {
        return Err(Error::invalid("scp's target is more than one path; put it in quotes"));
    }
    Ok(transfer.has_failed.into())
}

/// An error that its methods return ends the whole transfer.
struct Transfer<'a, R> {
    files: Files,
    user: &'a Account,
    from_client: R,
    to_client: &'a ChannelWriteHalf<Msg>,
    is_recursive: bool,
    keeps_times: bool,
    /// For any one file.
    has_failed: bool,
}

fn broken<T>(_: T) -> Error {
    ErrorKind::Interrupted.error("the scp client broke off, or sent something unexpected")
}

impl<R: AsyncBufRead + Unpin + Send> Transfer<'_, R> {
    async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.to_client.data_bytes(bytes).await.map_err(broken)
    }

    async fn answer(&mut self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else { return self.write(vec![0]).await };
        self.has_failed = true;
        self.write(format!("\x01scp: {error}\n").into()).await
    }

    /// Without its newline. Empty at the end.
    async fn read_line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.from_client).take(LONGEST_LINE).read_until(b'\n', &mut line).await.map_err(broken)?;
        if line.pop().is_some_and(|last| last != b'\n') { Err(broken(())) } else { Ok(line) }
    }

    /// Returns whether the client is content. It prints its own complaints.
    async fn read_answer(&mut self) -> Result<bool> {
        if self.from_client.read_u8().await.map_err(broken)? == 0 {
            return Ok(true);
        }
        self.read_line().await?;
        self.has_failed = true;
        Ok(false)
    }

    /// Follows a link, as a last slash makes the kernel do.
    async fn describe_folder(&mut self, path: &Path) -> Option<FileInfo> {
        self.files.describe(&path.join("")).await.ok().filter(|found| found.kind() == FileKind::Folder)
    }

    async fn receive(&mut self, target: &Path, must_be_folder: bool) -> Result<()> {
        let is_folder = self.describe_folder(target).await.is_some();
        if must_be_folder && !is_folder {
            return self.answer(Err(Error::invalid(format!("{target:?} is not a folder")))).await;
        }
        self.answer(Ok(())).await?;
        let mut folders: Vec<PathBuf> = Vec::new();
        let mut modified = None;
        loop {
            let line = self.read_line().await?;
            let Some((kind, fields)) = line.split_first() else { return Ok(()) };
            let mut fields = fields.splitn(3, |byte| *byte == b' ');
            let outcome = match kind {
                b'T' => {
                    modified = Some(FileTime { seconds: number(fields.next(), 10)? as i64, nanos: 0 });
                    Ok(())
                }
                b'E' => folders.pop().map(drop).ok_or_else(|| broken(())),
                b'C' | b'D' => {
                    let (mode, size) = (number(fields.next(), 8)? as u32, number(fields.next(), 10)?);
                    let name = OsStr::from_bytes(fields.next().unwrap_or_default());
                    if Path::new(name).file_name() != Some(name) && name != "." {
                        return Err(broken(()));
                    }
                    let path = match folders.last() {
                        Some(folder) => folder.join(name),
                        None if is_folder => target.join(name),
                        None => target.into(),
                    };
                    let modified = modified.take();
                    if *kind == b'C' {
                        self.receive_file(&path, mode, size, modified).await?
                    } else {
                        self.make_folder(&path, mode).await.map(|()| folders.push(path))
                    }
                }
                // The client could not read one of its files.
                1 => {
                    self.has_failed = true;
                    continue;
                }
                _ => return Err(broken(())),
            };
            self.answer(outcome).await?;
        }
    }

    async fn make_folder(&mut self, path: &Path, mode: u32) -> Result<()> {
        if self.describe_folder(path).await.is_some() {
            return Ok(());
        }
        self.files.make_dir(path, false).await?;
        self.files.change(path, self.user.ids, Some(mode & 0o755 | 0o700)).await
    }

    /// Returns the answer for the client.
    async fn receive_file(
        &mut self,
        path: &Path,
        mode: u32,
        size: u64,
        modified: Option<FileTime>,
    ) -> Result<Result<()>> {
        let mode = match self.files.describe(path).await {
            _ if self.keeps_times => Some(mode),
            Ok(_) => None,
            Err(_) => Some(mode & 0o755),
        };
        if let Err(error) = self.files.create(path, WriteOptions { overwrite: true, mode, modified }).await {
            return Ok(Err(error));
        }
        self.answer(Ok(())).await?;
        let mut left = size;
        while left > 0 {
            let mut chunk = vec![0; left.min(CHUNK as u64) as usize];
            self.from_client.read_exact(&mut chunk).await.map_err(broken)?;
            self.files.append(&chunk).await?;
            left -= chunk.len() as u64;
        }
        if !self.read_answer().await? {
            return Err(Error::invalid(format!(
                "{path:?} was not written, since scp could not read all of it"
            )));
        }
        Ok(self.files.commit().await.map(drop))
    }

    async fn send(&mut self, path: &Path, depth: usize) -> Result<()> {
        let name = path.file_name().unwrap_or(".".as_ref()).as_bytes();
        let found = match self.describe_folder(path).await {
            _ if name.contains(&b'\n') => Err(Error::invalid(format!("the name {path:?} has a newline"))),
            Some(_) if !self.is_recursive => Err(Error::invalid(format!("{path:?} is a folder; add -r"))),
            Some(_) if depth == DEEPEST => {
                Err(Error::invalid(format!("{path:?} is over {DEEPEST} folders deep")))
            }
            Some(folder) => Ok(folder),
            None => self.files.open(path).await,
        };
        let found = match found {
            Ok(found) => found,
            Err(error) => return self.answer(Err(error)).await,
        };
        if self.keeps_times {
            let seconds = found.modified.seconds.max(0);
            self.write(format!("T{seconds} 0 {seconds} 0\n").into()).await?;
            self.read_answer().await?;
        }
        let is_folder = found.kind() == FileKind::Folder;
        let (kind, size) = if is_folder { ('D', 0) } else { ('C', found.size) };
        self.write([format!("{kind}{:04o} {size} ", found.mode & 0o777).as_bytes(), name, b"\n"].concat())
            .await?;
        if !self.read_answer().await? {
            return Ok(());
        }
        if is_folder {
            self.send_folder(path, depth).await?;
            self.write(b"E\n".into()).await?;
        } else {
            self.send_content(path, size).await?;
            self.answer(Ok(())).await?;
        }
        self.read_answer().await.map(drop)
    }

    async fn send_folder(&mut self, path: &Path, depth: usize) -> Result<()> {
        let mut after = Vec::new();
        loop {
            let page = match self.files.list(path, &after, PAGE).await {
                Ok(page) => page,
                Err(error) => return self.answer(Err(error)).await,
            };
            let is_last = page.len() < PAGE as usize;
            for entry in page {
                after = entry.name.into_vec();
                self.send_child(path.join(OsStr::from_bytes(&after)), depth + 1).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    /// A recursive future needs a box.
    fn send_child(&mut self, path: PathBuf, depth: usize) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { self.send(&path, depth).await })
    }

    /// Exactly `size` bytes, or the client would take the rest for lines of the protocol.
    async fn send_content(&mut self, path: &Path, size: u64) -> Result<()> {
        let changed =
            || ErrorKind::WrongState.error(format!("{path:?} changed while it was read; try again"));
        let mut left = size;
        self.files.read(0, size).await?;
        while let Some(chunk) = self.files.next_chunk().await? {
            left = left.checked_sub(chunk.len() as u64).ok_or_else(changed)?;
            self.write(chunk).await?;
        }
        if left == 0 { Ok(()) } else { Err(changed()) }
    }
}

fn number(field: Option<&[u8]>, radix: u32) -> Result<u64> {
    u64::from_str_radix(str::from_utf8(field.unwrap_or_default()).map_err(broken)?, radix).map_err(broken)
}
