//! What `docker login` has stored.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use arenite_common::text;
use base64::Engine;
use serde::{Deserialize, Serialize};

use super::documents::parse;
use super::reference::{DOCKER_HUB, registry_name};
use crate::error::refused;

/// Stands for the user's name where the secret is a token to trade for others.
const TOKEN_USER: &str = "<token>";

#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    #[serde(alias = "Username")]
    pub username: String,
    #[serde(alias = "Secret")]
    pub password: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    auths: Option<BTreeMap<String, Login>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

/// The keys may be whole addresses, as Docker Hub's is.
fn entry<T>(entries: Option<BTreeMap<String, T>>, registry: &str) -> Option<T> {
    let host =
        |key: &str| key.rsplit("://").next().and_then(|rest| rest.split('/').next()).map(registry_name);
    entries?.into_iter().find(|(key, _)| host(key).as_deref() == Some(registry)).map(|(_, value)| value)
}

pub(super) fn settings_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")))
}

impl Credentials {
    pub fn token(&self) -> Option<&str> {
        (self.username == TOKEN_USER).then_some(&self.password)
    }

    /// `remark` is told what would explain a refusal.
    pub fn find(registry: &str, remark: &mut String) -> io::Result<Option<Self>> {
        let Some(folder) = settings_folder() else { return Ok(None) };
        let path = folder.join("config.json");
        let Ok(bytes) = std::fs::read(&path) else { return Ok(None) };
        let bytes = text::normalise(bytes);
        if bytes.trim_ascii().is_empty() {
            return Ok(None);
        }
        // The parser's own words could quote a secret.
        let settings: Settings = serde_json::from_slice(&bytes).map_err(|cause| {
            refused(format!("{path:?} is not valid, at line {}; mend it, or set DOCKER_CONFIG", cause.line()))
        })?;
        let helper =
            entry(settings.cred_helpers, registry).or(settings.creds_store).filter(|name| !name.is_empty());
        if let Some(helper) = helper {
            *remark += &format!(" (docker-credential-{helper} is missing, or has none)");
            if let Some(found) = ask_helper(&helper, registry) {
                return Ok(Some(found));
            }
        }
        let Login { auth, username, password, identitytoken } =
            entry(settings.auths, registry).unwrap_or_default();
        if !identitytoken.is_empty() {
            return Ok(Some(Self { username: TOKEN_USER.into(), password: identitytoken }));
        }
        if auth.is_empty() {
            return Ok((!username.is_empty()).then_some(Self { username, password }));
        }
        let pair = base64::engine::general_purpose::STANDARD
            .decode(auth.trim())
            .ok()
            .and_then(|pair| String::from_utf8(pair).ok());
        let pair = pair.as_ref().and_then(|pair| pair.trim_end_matches(['\r', '\n']).split_once(':'));
        let (username, password) = pair.ok_or_else(|| {
            refused(format!("the login for {registry} in {path:?} is not valid; log in again"))
        })?;
        Ok(Some(Self { username: username.into(), password: password.into() }))
    }
}

/// A helper that is missing, or knows nothing, must not keep a public image from being pulled.
fn ask_helper(helper: &str, registry: &str) -> Option<Credentials> {
    let mut command = Command::new(format!("docker-credential-{helper}"));
    let mut child =
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let address = if registry == DOCKER_HUB { "https://index.docker.io/v1/" } else { registry };
    if let Some(mut stdin) = child.stdin.take() {
        let _ = stdin.write_all(address.as_bytes());
    }
    let output = child.wait_with_output().ok().filter(|output| output.status.success())?;
    parse("the login", &output.stdout).ok().filter(|found: &Credentials| !found.password.is_empty())
}
