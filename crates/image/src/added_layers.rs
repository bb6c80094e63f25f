//! The two layers that Arenite adds to every image: one below its own, and one above them.

use std::io;

use tar::EntryType;

use crate::skeleton::{KERNEL_FOLDERS, RUN_WORKDIR, SCRIPTS, network_settings};

/// Usual folders that an image may lack. If it has them, its own show.
pub fn bottom() -> io::Result<Vec<u8>> {
    let folders = ["/home", "/run", SCRIPTS, RUN_WORKDIR, "/var"].map(|folder| (folder, 0o755));
    archive(folders.into_iter().chain([("/root", 0o700), ("/tmp", 0o1777), ("/var/tmp", 0o1777)]), [])
}

/// What an image cannot override: the folders that a launch mounts on, and the settings for DNS.
pub fn top() -> io::Result<Vec<u8>> {
    let hidden = ["dev", "proc", "sys"].map(|folder| (format!("{folder}/.wh..wh..opq"), String::new()));
    let settings = network_settings().map(|(name, text)| (format!("etc/{name}"), text));
    let empty = ("sys/fs/cgroup/cpuset/cpuset.cpus".into(), String::new());
    archive(
        KERNEL_FOLDERS.iter().map(|folder| (*folder, 0o755)),
        hidden.into_iter().chain(settings).chain([empty]),
    )
}

fn archive<'a>(
    folders: impl Iterator<Item = (&'a str, u32)>,
    files: impl IntoIterator<Item = (String, String)>,
) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let folders = folders
        .map(|(path, mode)| (path.trim_start_matches('/').into(), EntryType::Directory, mode, String::new()));
    for (path, kind, mode, text) in
        folders.chain(files.into_iter().map(|(path, text)| (path, EntryType::Regular, 0o644, text)))
    {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, path, text.as_bytes())?;
    }
    archive.into_inner()
}
