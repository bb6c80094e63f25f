//! Makes a memory file, in a new sandbox of its group that has nothing of any user's.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use arenite_common::{Context, Error, Result, random_hex};
use arenite_protocol::{
    CommandSpec, Event, Outcome, PythonStart, SAVE_PYTHON, SaveRequest, Stdio, Stream, frame,
};

use super::cache::{Group, MAX_FILE_BYTES, MOUNT_POINT, Note};
use super::hooks::{PROBE, TRIAL};
use super::recipe::Recipe;
pub use super::starts::MAKER as NAME;
use crate::instance::{Captured, Instance, Update};

const TIMEOUT: Duration = Duration::from_secs(300);

const LONGEST_COMPLAINT: usize = 400;

/// What a file is called until it has been tried.
const DRAFT: &str = "draft";

/// Does nothing if the file is there, and fits. Then it was stale only in some sandbox that has changed its files.
pub async fn make(sandbox: &Instance, group: &Group, recipe: &Recipe, note: &mut Note) -> Result<()> {
    let name = recipe.name();
    if group.has_whole_file(&name, note) && try_file(sandbox, recipe, &name).await.is_ok() {
        return Ok(());
    }
    let draft = group.files().join(DRAFT);
    for path in [&group.files().join(&name), &draft] {
        let _ = fs::remove_file(path);
    }
    let made = async {
        save(sandbox, recipe, &draft).await?;
        try_file(sandbox, recipe, DRAFT).await?;
        group.install(&draft, &name, note).step("keep the memory file")
    };
    let made = made.await;
    if made.is_err() {
        let _ = fs::remove_file(&draft);
    }
    made
}

/// For a caller that holds the workspace's lock. `make` gets the recipe's note, and what it returns is noted there.
pub fn with_note(group: &Group, recipe: &Recipe, make: impl FnOnce(&mut Note) -> Result<()>) -> Result<()> {
    let (name, step) = (recipe.name(), "write a note in the cache");
    let mut note = group.note(&name);
    note.count_try();
    // The try counts even if this process is killed.
    group.write_note(&name, &note).step(step)?;
    note.failure = make(&mut note).err().map(|error| error.message);
    group.write_note(&name, &note).step(step)?;
    group.evict_others();
    Ok(())
}

fn command(recipe: &Recipe, argv: Vec<OsString>, workdir: &Path) -> CommandSpec {
    let entry = |(name, value): &(OsString, OsString)| {
        [name.as_encoded_bytes(), value.as_encoded_bytes()].join(&b'=')
    };
    CommandSpec {
        id: random_hex::<8>(),
        argv: argv.into_iter().map(|word| word.into_vec().into()).collect(),
        env: recipe.env.iter().map(|variable| entry(variable).into()).collect(),
        workdir: workdir.as_os_str().as_encoded_bytes().to_vec().into(),
        user: recipe.user,
        groups: recipe.groups.clone(),
        note: String::new(),
        stdio: Stdio::Pipes { stdin: true, merged: false },
        timeout: Some(TIMEOUT),
        cpu_time: None,
    }
}

async fn save(sandbox: &Instance, recipe: &Recipe, draft: &Path) -> Result<()> {
    let step = "write the memory file";
    let mut request = SaveRequest {
        interpreter: recipe.interpreter.clone(),
        env: recipe.env.clone(),
        workdir: recipe.workdir.clone(),
        probe: Path::new(MOUNT_POINT).join("hooks").join(PROBE),
        hook_env: recipe.hook_env(),
    };
    request.hook_env.push(("ARENITE_HOOK_SAVE".into(), "1".into()));
    let mut encoded = Vec::new();
    frame::encode(&request, &mut encoded);

    // A new process of the workload is a copy of the agent, until it has executed its program.
    let saver = command(recipe, vec!["/proc/self/exe".into(), SAVE_PYTHON.into()], "/".as_ref());
    let mut execution = sandbox.start_spec(saver, None).await?;
    let mut input = sandbox.input(&execution.id).await?;
    input.write(&encoded).await?;
    input.flush().await?;

    let mut file = File::create_new(draft).step(step)?;
    let (mut bytes_written, mut complaint) = (0, Captured::default());
    while let Some(Update::Event { event, .. }) = execution.next().await? {
        match event {
            Event::Started { .. } => {}
            Event::Output { stream: Stream::Stdout, bytes } => {
                bytes_written += bytes.len() as u64;
                if bytes_written > MAX_FILE_BYTES {
                    return Err(Error::invalid("its memory is over 1 GiB"));
                }
                file.write_all(&bytes).step(step)?;
            }
            Event::Output { stream, bytes } => complaint.add(stream, &bytes, LONGEST_COMPLAINT),
            Event::Ended(ending) if ending.outcome == Outcome::Exited(0) => {
                file.set_permissions(Permissions::from_mode(0o444)).step(step)?;
                return file.sync_all().step(step);
            }
            Event::Ended(ending) if complaint.stderr.is_empty() => {
                return Err(Error::invalid(format!("it ended with {:?}", ending.outcome)));
            }
            Event::Ended(_) => break,
        }
    }
    Err(Error::invalid(String::from_utf8_lossy(&complaint.stderr).trim()))
}

/// Fails unless Python starts from that file, runs a program, and exits with that program's code.
async fn try_file(sandbox: &Instance, recipe: &Recipe, name: &str) -> Result<()> {
    let path = format!("{MOUNT_POINT}/{name}");
    let trial = format!("{MOUNT_POINT}/hooks/{TRIAL}");
    let argv = [&recipe.interpreter[..], &[trial.into(), path.clone().into()]].concat();
    let mut files = sandbox.files().await?;
    let has_workdir = files.make_dir(&recipe.workdir, true).await.is_ok();
    let workdir = if has_workdir { &recipe.workdir } else { Path::new("/") };
    let start = PythonStart { memory_file: Some(path.into()), ..PythonStart::default() };
    let mut execution = sandbox.start_spec(command(recipe, argv, workdir), Some(start)).await?;
    if let Some(cold) = execution.take_cold_start() {
        return Err(Error::invalid(cold.reason));
    }
    let (_, ending) = execution.capture(0).await?;
    if ending.outcome != Outcome::Exited(3) {
        return Err(Error::invalid(format!("it does not run when restored ({:?})", ending.outcome)));
    }
    Ok(())
}
