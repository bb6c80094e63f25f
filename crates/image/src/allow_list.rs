//! What a sandbox may see of the host outside `/usr`: settings that the programs in `/usr` need and
//! that hold no secrets. Package managers' settings are absent on purpose, as they hold credentials.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

/// Relative to the root. A last `*` matches any ending of the name.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "etc/alternatives", "etc/ld.so.cache", "etc/ld.so.conf", "etc/ld.so.conf.d",
    "etc/ssl/certs", "etc/ssl/cert.pem", "etc/ssl/ca-bundle.pem", "etc/ssl/openssl.cnf",
    "etc/ca-certificates/extracted", "etc/pki/ca-trust/extracted", "etc/pki/java", "etc/pki/tls/certs",
    "etc/pki/tls/cert.pem", "etc/pki/tls/openssl.cnf", "etc/crypto-policies", "var/lib/ca-certificates",
    "etc/pam.conf", "etc/pam.d", "etc/security", "etc/login.defs", "etc/shells",
    "etc/os-release", "etc/lsb-release", "etc/debian_version", "etc/redhat-release", "etc/alpine-release",
    "etc/locale.alias", "etc/inputrc", "etc/terminfo", "etc/fonts",
    "etc/protocols", "etc/services", "etc/rpc", "etc/mime.types", "etc/magic", "etc/magic.mime",
    "etc/python*", "etc/java*", "etc/maven/m2.conf", "etc/maven/logging", "etc/perl", "etc/R", "etc/matplotlibrc",
    "etc/chromium.d", "etc/gdb", "etc/vim", "etc/nanorc", "etc/groff", "etc/manpath.config",
    "etc/ImageMagick*", "etc/ghostscript", "etc/texmf",
];

/// The listed settings that this host has, as absolute paths.
pub fn shared_settings() -> Vec<PathBuf> {
    SETTINGS.iter().flat_map(|pattern| expand(Path::new("/"), pattern)).collect()
}

/// The paths that change whenever a listed setting is added, replaced or removed.
pub(crate) fn watched_paths() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().copied().filter(|pattern| !pattern.ends_with('*')).chain(["etc", "etc/fonts/conf.d"])
}

/// The existing paths below `root` that match `pattern`, in which any name may end with `*`.
pub(crate) fn expand(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut paths = vec![root.to_owned()];
    for name in pattern.split('/') {
        paths = paths.iter().flat_map(|folder| matches_in(folder, name)).collect();
    }
    paths
}

fn matches_in(folder: &Path, name: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    if let Some(start) = name.strip_suffix('*') {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()) {
                found.push(entry.path());
            }
        }
    } else if folder.join(name).symlink_metadata().is_ok() {
        found.push(folder.join(name));
    }
    found
}

/// Copies what everyone may read of `source`. A link is copied as a link, never followed.
pub(crate) fn copy_public(source: &Path, destination: &Path) -> io::Result<()> {
    let Ok(metadata) = source.symlink_metadata() else { return Ok(()) };
    if metadata.is_symlink() {
        symlink(fs::read_link(source)?, destination)?;
    } else if metadata.is_file() && metadata.mode() & 0o004 != 0 {
        let mode = if metadata.mode() & 0o001 != 0 { 0o755 } else { 0o644 };
        if let Ok(content) = fs::read(source) {
            crate::files::write(destination, &content, mode)?;
            // Python would otherwise compile its `sitecustomize` again in every sandbox.
            fs::File::open(destination)?.set_modified(metadata.modified()?)?;
        }
    } else if metadata.is_dir() && metadata.mode() & 0o005 == 0o005 {
        crate::files::make_folder(destination, 0o755)?;
        for entry in fs::read_dir(source).into_iter().flatten().flatten() {
            copy_public(&entry.path(), &destination.join(entry.file_name()))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::{make_folder, write};

    #[test]
    fn only_what_everyone_may_read_is_copied() {
        let scratch = tempfile::tempdir().unwrap();
        let (source, copy) = (scratch.path().join("source"), scratch.path().join("copy"));
        make_folder(&source, 0o755).unwrap();
        make_folder(&source.join("closed"), 0o750).unwrap();
        write(&source.join("closed/inner"), b"secret", 0o644).unwrap();
        write(&source.join("key"), b"secret", 0o640).unwrap();
        write(&source.join("open"), b"public", 0o644).unwrap();
        symlink(source.join("key"), source.join("link")).unwrap();
        let long_ago = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000_000);
        fs::File::open(source.join("open")).unwrap().set_modified(long_ago).unwrap();
        copy_public(&source, &copy).unwrap();
        let mut copied = expand(&copy, "*");
        copied.sort();
        assert_eq!(copied, [copy.join("link"), copy.join("open")]);
        assert!(copy.join("link").is_symlink());
        assert_eq!(copy.join("open").metadata().unwrap().modified().unwrap(), long_ago);
    }
}
