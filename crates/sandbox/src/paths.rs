//! Paths inside a sandbox, as its clients write them. No I/O.

use std::path::{Path, PathBuf};

use arenite_common::{Error, Result};

/// Refuses what the kernel could not take for a path.
pub fn check(path: &str) -> Result<()> {
    if path.contains('\0') || path.len() > 4095 {
        return Err(Error::invalid("a path has no NUL, and at most 4,095 bytes"));
    }
    Ok(())
}

/// `~` stands for `home`, and any other relative path starts from `base`. A `..` is left for the sandbox.
pub fn resolve(path: &str, home: &Path, base: &Path) -> Result<PathBuf> {
    check(path)?;
    let joined = if path == "~" || path.starts_with("~/") {
        home.join(path[1..].trim_start_matches('/'))
    } else {
        base.join(path)
    };
    Ok(joined.components().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tilde_is_the_home_only_where_a_shell_takes_it_so() {
        for (written, meant) in [
            ("~", "/home/me"),
            ("~/notes/", "/home/me/notes"),
            ("~//notes", "/home/me/notes"),
            ("~notes", "/project/~notes"),
            ("", "/project"),
            ("./a/../b", "/project/a/../b"),
            ("/etc//hosts", "/etc/hosts"),
        ] {
            let resolved = resolve(written, Path::new("/home/me"), Path::new("/project")).unwrap();
            assert_eq!(resolved.to_str(), Some(meant), "{written}");
        }
    }
}
