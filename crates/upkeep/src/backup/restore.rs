//! Makes a data folder from a backup: all of it, or nothing.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use arenite_common::{Context, DataDir, Error, ErrorKind, Result, on_disk, write_private};
use arenite_isolation::Backend;
use arenite_sandbox::VolumeFolder;
use rustix::fs::{CWD, Mode};

use super::item::Summary;
use super::unpacker::Task;
use crate::folder::{INPUT_PIPE, UNFINISHED_RESTORE, name_of};
use crate::removal::Removal;
use crate::worker::UpkeepWorker;

/// `folder` must be empty, or not exist. The restore is given up if `interrupt` ends first. Needs Tokio's
/// multi-threaded runtime.
pub async fn restore(
    input: impl Read + Send + 'static,
    folder: &Path,
    interrupt: impl Future<Output = ()>,
) -> Result<Summary> {
    // Innermost first.
    let new_folders: Vec<PathBuf> =
        folder.ancestors().take_while(|path| path.symlink_metadata().is_err()).map(Into::into).collect();
    let (data, _lock) = claim(folder)?;
    let outcome = fill(input, &data, interrupt).await;
    if outcome.is_err() {
        Removal::of(data.path())?.run()?;
        for new in new_folders {
            let _ = fs::remove_dir(new);
        }
    }
    outcome
}

/// Returns the folder, marked as unfinished, and a lock that keeps other restores out.
fn claim(folder: &Path) -> Result<(DataDir, File)> {
    let is_unfinished =
        || fs::read_to_string(folder.join("format")).is_ok_and(|text| text == UNFINISHED_RESTORE);
    let check_only_has = |allowed: &[&str]| {
        let entries = arenite_image::store::entries(folder);
        let entries = entries.map_err(|cause| Error::of_file(format_args!("read {folder:?}"), &cause))?;
        if entries.iter().all(|path| name_of(path) == "lost+found" || allowed.contains(&name_of(path))) {
            return Ok(());
        }
        Err(ErrorKind::AlreadyExists.error(format!("{folder:?} is not empty; choose a new or empty folder")))
    };
    let take_lock = || {
        let lock = File::open(folder).step(format_args!("open {folder:?}"))?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(_) => Err(ErrorKind::WrongState.error(format!("another restore is filling {folder:?}"))),
        }
    };
    // One that was killed has left its files. But no backup has the secrets' key, so that is the user's.
    if is_unfinished() && folder.join("secrets.key").exists() {
        let why = format!("{folder:?} has an unfinished restore; move secrets.key out of it, and try again");
        return Err(ErrorKind::AlreadyExists.error(why));
    }
    if is_unfinished() {
        let _lock = take_lock()?;
        Removal::of(folder)?.run()?;
    }
    check_only_has(&[])?;
    let data = DataDir::open(folder)?;
    let lock = take_lock()?;
    check_only_has(&["format"])?;
    write_private(&data.join("format"), UNFINISHED_RESTORE.as_bytes())
        .step(format_args!("write in {folder:?}"))?;
    Ok((data, lock))
}

async fn fill(
    mut input: impl Read + Send + 'static,
    data: &DataDir,
    interrupt: impl Future<Output = ()>,
) -> Result<Summary> {
    let pipe = data.join(INPUT_PIPE);
    rustix::fs::mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR).step("make a pipe")?;
    let mut worker = UpkeepWorker::start().await?;
    let (failures, failure) = mpsc::channel();
    let path = pipe.clone();
    // Nobody waits for this thread, since its input may never end.
    std::thread::spawn(move || {
        let Ok(mut to_worker) = File::options().write(true).open(path) else { return };
        if let Err(cause) = io::copy(&mut input, &mut to_worker)
            && cause.kind() != io::ErrorKind::BrokenPipe
        {
            let _ = failures.send(Error::from_cause(&cause));
        }
    });
    let unpack = async {
        let summary: Summary =
            worker.unpack(Task::Unpack { from: pipe.clone(), data: data.path().into() }).await?;
        on_disk(|| import_volumes(data))?;
        let Summary { warnings, .. } = worker.unpack(Task::Finish { data: data.path().into() }).await?;
        Ok(Summary { warnings: [summary.warnings, warnings].concat(), ..summary })
    };
    let outcome = tokio::select! {
        outcome = unpack => outcome,
        () = interrupt => Err(ErrorKind::Interrupted.error("it was interrupted")),
    };
    worker.end().await;
    // To the worker, input that cannot be read only seems cut short.
    let summary = outcome.map_err(|error| failure.try_recv().unwrap_or(error))?;
    on_disk(|| {
        fs::remove_file(pipe)?;
        fs::remove_file(data.join("format"))
    })?;
    DataDir::open(data.path())?;
    on_disk(|| File::open(data.path())?.sync_all())?;
    Ok(summary)
}

/// Sandboxes of any back end may mount a volume. So unlike a home, it cannot wait for a launch to get its files back.
fn import_volumes(data: &DataDir) -> io::Result<()> {
    for folder in VolumeFolder::all_in(data.path()) {
        for own_files in Backend::ALL.into_iter().filter_map(Backend::own_files) {
            if folder.area().pending_import().exists() {
                own_files.import_folder(&folder.area(), &data.images())?;
            }
        }
    }
    Ok(())
}
