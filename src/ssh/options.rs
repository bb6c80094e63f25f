//! The options with which OpenSSH reaches a sandbox.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arenite_common::DataDir;

/// After a sandbox's name, in its host name.
pub const SUFFIX: &str = ".arenite";

/// The name that every server's key has in [`known_hosts`].
pub const HOST_KEY_ALIAS: &str = "arenite";

pub fn open_data_dir() -> Result<DataDir> {
    Ok(DataDir::open(&DataDir::locate(None))?)
}

pub fn known_hosts(data: &DataDir) -> PathBuf {
    data.join("ssh_known_hosts")
}

/// They name the program and the data folder in full, since an editor has neither the user's PATH nor variables.
/// `env_file` is a shell script that sets the server's address and the token.
pub fn ssh_options(data: &DataDir, env_file: Option<&Path>) -> Result<Vec<(&'static str, String)>> {
    let program = std::env::current_exe().context("cannot find the path of arenite itself")?;
    let mut proxy =
        format!("env ARENITE_DATA_DIR={} {} ssh --stdio '%h'", for_shell(data.path())?, for_shell(&program)?);
    if let Some(file) = env_file {
        proxy = format!(r#"sh -c '. "$0" && exec "$@"' {} {proxy}"#, for_shell(file)?);
    }
    let known_hosts = text(&known_hosts(data))?.replace('\\', r"\\").replace('"', "\\\"");
    Ok(vec![
        ("ProxyCommand", proxy),
        // The proxy adds the server's key there. So any other way to a host of this name fails.
        ("UserKnownHostsFile", format!("\"{known_hosts}\"")),
        ("HostKeyAlias", HOST_KEY_ALIAS.into()),
        ("StrictHostKeyChecking", "yes".into()),
        ("CheckHostIP", "no".into()),
        // Unless it is named, OpenSSH 10.1 warns that this exchange is not post-quantum.
        ("KexAlgorithms", "curve25519-sha256".into()),
    ])
}

/// OpenSSH expands `%`, and has no way to write a newline.
fn text(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    Ok(text.with_context(|| format!("OpenSSH's settings cannot hold the path {path:?}"))?.replace('%', "%%"))
}

fn for_shell(path: &Path) -> Result<String> {
    Ok(format!("'{}'", text(path)?.replace('\'', r"'\''")))
}
