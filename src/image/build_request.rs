//! What a build is asked for, whether it runs here or on a server.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use arenite_builder::build::{Context, Secrets};
use arenite_builder::images::Reference;
use arenite_sandbox::network::Policy;

use super::options::BuildOptions;
use crate::network::NetworkMode;
use crate::options::text_environment;
use crate::streams;

pub struct BuildRequest {
    pub name: Reference,
    /// The context.
    pub folder: PathBuf,
    /// By default the folder's Dockerfile.
    pub file: Option<PathBuf>,
    pub arguments: BTreeMap<String, String>,
    pub target: Option<String>,
    pub secrets: Secrets,
    pub preload: Vec<String>,
    pub no_cache: bool,
    pub timeout: Option<Duration>,
    /// By default public.
    pub network: Option<Policy>,
}

impl BuildRequest {
    pub fn new(name: Reference, folder: PathBuf) -> Self {
        Self {
            name,
            folder,
            file: None,
            arguments: BTreeMap::new(),
            target: None,
            secrets: Secrets::default(),
            preload: Vec::new(),
            no_cache: false,
            timeout: None,
            network: None,
        }
    }

    pub(super) fn of(options: &BuildOptions) -> Result<Self> {
        let name = options.tag.clone().context("name the image with -t")?;
        let secrets = options.secret.iter().map(|spec| read_secret(spec)).collect::<Result<_>>()?;
        let network = options.network.policy(NetworkMode::Public)?;
        Ok(Self {
            file: options.file.clone(),
            arguments: text_environment(&options.build_arg)?,
            target: options.target.clone(),
            secrets: Secrets::new(secrets)?,
            preload: options.preload.clone(),
            no_cache: options.no_cache,
            timeout: options.timeout,
            network: options.network.given().then_some(network),
            ..Self::new(name, options.folder.clone())
        })
    }

    /// Also refuses a Dockerfile that cannot be built, before anything is sent or started.
    pub(super) fn read_context(&self) -> Result<Context> {
        let context = Context::of_folder(&self.folder, self.file.as_deref())?;
        context.check(self.target.as_deref(), &self.arguments)?;
        Ok(context)
    }
}

/// For `--check`.
pub fn print_steps(options: &BuildOptions) -> Result<u8> {
    let context = Context::of_folder(&options.folder, options.file.as_deref())?;
    let outline = context.check(options.target.as_deref(), &text_environment(&options.build_arg)?)?;
    for step in &outline.steps {
        streams::print(streams::printable(step))?;
    }
    for warning in outline.warnings {
        streams::warn(warning);
    }
    Ok(0)
}

/// For `--pack`.
pub fn print_archive(options: &BuildOptions) -> Result<u8> {
    ensure!(!io::stdout().is_terminal(), "--pack writes an archive; send stdout to a file or a pipe");
    let context = Context::of_folder(&options.folder, options.file.as_deref())?;
    let mut output = BufWriter::with_capacity(1 << 20, io::stdout().lock());
    context.write_archive(&mut output).and_then(|()| output.flush()).context("cannot pack the folder")?;
    Ok(0)
}

/// Reads the value of `--secret` as Docker does. With only an id, it is the variable of that name, or else the file.
fn read_secret(spec: &str) -> Result<(String, Vec<u8>)> {
    // No error quotes it, in case it is the secret itself.
    const USAGE: &str = "write --secret id=ID,src=FILE or --secret id=ID,env=VARIABLE";
    let (mut id, mut source, mut variable, mut is_variable) = (None, None, None, false);
    for field in spec.split(',') {
        let (key, value) = field.split_once('=').context(USAGE)?;
        match (key.to_ascii_lowercase().as_str(), value) {
            ("id", _) => id = Some(value),
            ("src" | "source", _) => source = Some(value),
            ("env", _) => variable = Some(value),
            ("type", "env" | "file") => is_variable = value == "env",
            _ => bail!(USAGE),
        }
    }
    let id = id.context(USAGE)?;
    if is_variable || (source.is_none() && std::env::var_os(id).is_some()) {
        variable = variable.or(source).or(Some(id));
    }
    if let Some(name) = variable {
        let value = std::env::var_os(name)
            .with_context(|| format!("the variable for the secret {id:?} is not set"))?;
        return Ok((id.into(), value.into_vec()));
    }
    let path = source.unwrap_or(id);
    let mut value = Vec::new();
    File::open(path)
        .and_then(|file| file.take(Secrets::READ_LIMIT).read_to_end(&mut value))
        .with_context(|| format!("cannot read {path:?} for the secret {id:?}"))?;
    Ok((id.into(), value))
}
