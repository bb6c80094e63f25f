//! Makes a sandbox's programs trust the authority for its secrets' hosts.
//!
//! Programs find their roots by variables. Each is pointed at a bundle: a copy of the file that the program would have
//! read, with the authority added. The bundles lie in `/dev`, so no file of the image changes, and no snapshot has them.
//! They are checked before each command, as the hosts or the original files may have changed.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arenite_common::{Error, Result, blocking, text};
use arenite_protocol::{Account, FileTime, Ids, WriteOptions};
use arenite_tls::SYSTEM_BUNDLES;

use super::bundles::{Bundles, Source, Stamp};
use super::command::Command;
use super::files::Files;
use super::handle::Instance;

const FOLDER: &str = "/dev/.arenite-trust";
const LONGEST_SOURCE: u64 = 4 << 20;
const MOST_BUNDLES: usize = 64;
/// A sandbox that takes longer learns of a change at its next command.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Each variable, with what its programs read if it is not set. With `None`, they then go by another of these.
const VARIABLES: [(&str, Option<Source>); 13] = [
    ("SSL_CERT_FILE", Some(Source::System)),
    ("REQUESTS_CA_BUNDLE", Some(Source::System)),
    ("GIT_SSL_CAINFO", Some(Source::System)),
    ("CARGO_HTTP_CAINFO", Some(Source::System)),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", Some(Source::System)),
    ("NODE_EXTRA_CA_CERTS", Some(Source::Nothing)),
    ("DENO_CERT", Some(Source::Nothing)),
    ("CURL_CA_BUNDLE", None),
    ("PIP_CERT", None),
    ("AWS_CA_BUNDLE", None),
    ("NIX_SSL_CERT_FILE", None),
    ("NPM_CONFIG_CAFILE", None),
    ("npm_config_cafile", None),
];

fn bundle_of(source: &Source) -> PathBuf {
    Path::new(FOLDER).join(match source {
        Source::Nothing => "authority.pem".into(),
        Source::System => "bundle.pem".into(),
        Source::File(path) => {
            format!("{:016x}.pem", BuildHasherDefault::<DefaultHasher>::default().hash_one(path))
        }
    })
}

/// The source is read as root and the bundle is for all to read, so nothing else is copied.
fn certificates_in(content: Vec<u8>) -> String {
    let content = text::normalise(content);
    let (mut kept, mut is_within) = (String::new(), false);
    for line in String::from_utf8_lossy(&content).lines().map(str::trim) {
        if line.starts_with("-----BEGIN ") {
            is_within = line.ends_with(" CERTIFICATE-----");
        }
        if is_within {
            kept.extend([line, "\n"]);
        }
        if line.starts_with("-----END ") {
            is_within = false;
        }
    }
    kept
}

/// Opens the first of the source's files that exists. Returns its size, and when it last changed.
async fn open(files: &mut Files, source: &Source) -> Option<(u64, FileTime)> {
    let mut paths = Vec::new();
    if let Source::File(path) = source {
        paths.push(path.as_path());
    }
    if *source != Source::Nothing {
        paths.extend(SYSTEM_BUNDLES.iter().map(Path::new));
    }
    for path in paths {
        if let Ok(info) = files.open(path).await {
            return Some((info.size, info.changed));
        }
    }
    None
}

async fn write_bundle(files: &mut Files, source: &Source, stamp: &Stamp) -> Result<()> {
    let roots = match (source, stamp.source) {
        (Source::Nothing, _) => Vec::new(),
        (_, Some(_)) => {
            let too_long = || Error::invalid("a file of root certificates is over 4 MiB");
            files.load(LONGEST_SOURCE).await?.ok_or_else(too_long)?
        }
        // The image has no roots, so its programs bring their own, which a variable replaces. The machine's stand in.
        (_, None) => {
            blocking(|| Ok(SYSTEM_BUNDLES.iter().find_map(|it| std::fs::read(it).ok()).unwrap_or_default()))
                .await?
        }
    };
    let bundle = stamp.authority.to_string() + &certificates_in(roots);
    files.make_dir(FOLDER.as_ref(), true).await?;
    let options = WriteOptions { overwrite: true, mode: Some(0o644), modified: None };
    files.put(&bundle_of(source), options, Ok(bundle.as_bytes())).await
}

impl Instance {
    /// For after a change to its secrets or rules: programs that commands start from now on trust the new hosts.
    pub async fn renew_trust(&self) {
        let _ = tokio::time::timeout(RENEWAL_TIMEOUT, self.add_trust(&mut Command::default())).await;
    }

    /// Sets the command's variables. If that fails, the command still runs, since it may be the one that mends the cause.
    pub(super) async fn add_trust(&self, command: &mut Command) {
        let Some(interceptor) = self.0.network.egress.interceptor() else { return };
        // This is on the heap, as few sandboxes need room for it.
        Box::pin(async {
            let mut bundles = self.0.bundles.lock().await;
            let variables = self.sources_for(command);
            let renewed = async {
                let Some(authority) = interceptor.renew().await? else { return Ok(false) };
                let sources = variables.iter().map(|(_, source)| source.clone()).collect();
                self.write_bundles(&mut bundles, sources, authority).await?;
                Ok::<_, Error>(true)
            };
            match renewed.await {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => tracing::warn!(%error, "cannot make a sandbox trust its secrets' hosts"),
            }
            for (name, source) in variables {
                if bundles.contains_key(&source) {
                    command.env.insert(name.into(), bundle_of(&source).into());
                }
            }
        })
        .await;
    }

    fn sources_for(&self, command: &Command) -> Vec<(&'static str, Source)> {
        let given = |name: &str| -> Option<&OsString> {
            let inherited =
                if command.inherits_env { self.environment().get(OsStr::new(name)) } else { None };
            command.env.get(OsStr::new(name)).or(inherited).filter(|path| !path.is_empty())
        };
        let workdir = self.workdir().join(command.workdir.as_deref().unwrap_or("".as_ref()));
        let mut sources = Vec::new();
        for (name, unless_set) in VARIABLES {
            let mut path = given(name);
            if name == "REQUESTS_CA_BUNDLE" {
                path = path.or(given("CURL_CA_BUNDLE"));
            }
            if let Some(source) = path.map(|path| Source::File(workdir.join(path))).or(unless_set) {
                sources.push((name, source));
            }
        }
        sources
    }

    async fn write_bundles(
        &self,
        bundles: &mut Bundles,
        mut sources: BTreeSet<Source>,
        authority: Arc<str>,
    ) -> Result<()> {
        if bundles.len() > MOST_BUNDLES {
            *bundles = HashMap::new();
        }
        // An earlier command may still run, and start programs with its own bundle.
        for (source, stamp) in bundles.iter() {
            if stamp.authority != authority {
                sources.insert(source.clone());
            }
        }
        let mut owner = self.own_account();
        if !self.facts().one_id {
            owner = Account { ids: Ids::ROOT, ..owner };
        }
        let mut files = self.files_for(&owner).await?;
        for source in sources {
            let exists = files.describe(&bundle_of(&source)).await.is_ok();
            let stamp = Stamp { source: open(&mut files, &source).await, authority: authority.clone() };
            if !exists || bundles.get(&source) != Some(&stamp) {
                write_bundle(&mut files, &source, &stamp).await?;
                bundles.insert(source, stamp);
            }
        }
        Ok(())
    }
}
