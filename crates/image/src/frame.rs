//! The two layers of ours between which an image's own lie.

use std::io;

use tar::EntryType;

use crate::skeleton::{KERNEL_FOLDERS, SCRIPTS, WORKSPACE, network_settings};

/// What an image may lack, and is free to have its own of.
pub fn floor() -> io::Result<Vec<u8>> {
    let folders = ["/home", "/run", SCRIPTS, WORKSPACE, "/var"].map(|folder| (folder, 0o755));
    archive(folders.into_iter().chain([("/root", 0o700), ("/tmp", 0o1777), ("/var/tmp", 0o1777)]), [])
}

/// What an image has no say in: the folders that a launch mounts on, and the way to the resolver.
pub fn lid() -> io::Result<Vec<u8>> {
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
