//! Checks saved memory before a sandbox is launched from it.

use arenite_common::{Result, blocking};
use arenite_image::memory::Memory;
use arenite_image::store::Store;
use arenite_isolation::Restore;

use super::checksums;

/// What the launch needs. If the files are not as they were written, this gives them up.
pub async fn prepare_restore(store: &Store, memory: &mut Memory) -> Result<Option<Restore>> {
    let Some(layer) = &memory.layer else { return Ok(None) };
    let (folder, files) = (store.files(layer), memory.files.clone());
    let restore = Restore {
        folder: folder.clone(),
        last_pid: memory.last_pid,
        boot_id: memory.boot_id.clone(),
        clocks: memory.clocks.filter(arenite_sys::clocks::is_any_behind),
    };
    let are_whole = blocking(move || {
        for file in files {
            match checksums::of(&folder.join(file.path)) {
                Ok(found) if found == (file.bytes, file.checksum) => {}
                // This passes, and the memory must not be lost over it.
                Err(cause) if is_shortage(&cause) => return Err(cause),
                _ => return Ok(false),
            }
        }
        Ok(folder.is_dir())
    });
    if are_whole.await? {
        return Ok(Some(restore));
    }
    memory.give_up("its memory file is damaged or missing");
    Ok(None)
}

fn is_shortage(cause: &std::io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}
