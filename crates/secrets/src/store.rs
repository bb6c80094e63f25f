//! Sets, finds and removes the secrets of a data folder. Only this crate can decrypt a value.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use arenite_catalog::{Catalog, Secret, SecretGrant, SecretKey};
use arenite_common::{DataDir, Error, ErrorKind, Result, off_runtime, random_hex};
use arenite_egress::SitePattern;
use ring::digest::{SHA256, digest};

use crate::authority::Authority;
use crate::checks::{check_name, check_value, check_variable, default_variable};
use crate::key::{self, Key};

const MOST_HOSTS: usize = 64;
const MOST_IN_A_SANDBOX: usize = 64;

#[derive(Clone)]
pub struct Secrets {
    catalog: Catalog,
    key_file: PathBuf,
    key: Arc<OnceLock<Arc<Key>>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Write {
    /// A new one must name its hosts.
    #[default]
    CreateOrUpdate,
    Create,
    Update,
}

/// What is left out stays as it is. The value cannot be left out, or whoever may change a secret could send it to a
/// host of their own.
#[derive(Default)]
pub struct SecretChange {
    pub write: Write,
    pub name: String,
    pub value: String,
    pub hosts: Option<Vec<SitePattern>>,
    pub variable: Option<String>,
    pub metadata: Option<BTreeMap<String, String>>,
    /// For a new one. By default its name.
    pub handle: Option<String>,
}

impl SecretChange {
    fn check(&self) -> Result<()> {
        check_name(&self.name)?;
        check_value(&self.value)?;
        if let Some(variable) = &self.variable {
            check_variable(variable)?;
        }
        if self.hosts.as_ref().is_some_and(|hosts| !(1..=MOST_HOSTS).contains(&hosts.len())) {
            return Err(Error::invalid(format!("invalid hosts: name from 1 to {MOST_HOSTS}")));
        }
        Ok(())
    }

    fn apply(&self, workspace: &str, old: Option<Secret>, key: &Key) -> Result<Secret> {
        let mut secret = match (old, self.write) {
            (Some(_), Write::Create) => {
                return Err(ErrorKind::AlreadyExists.error(format!("secret {:?} already exists", self.name)));
            }
            (None, Write::Update) => return Err(missing(&self.name)),
            (None, Write::CreateOrUpdate) if self.hosts.is_none() => {
                return Err(Error::invalid("a new secret needs its hosts, as in --host api.example.com"));
            }
            (None, _) => self.new_secret(workspace),
            (Some(old), _) => Secret { version: old.version + 1, updated: SystemTime::now(), ..old },
        };
        secret.hosts = self.hosts.clone().unwrap_or(secret.hosts);
        secret.variable = self.variable.clone().unwrap_or(secret.variable);
        secret.metadata = self.metadata.clone().unwrap_or(secret.metadata);
        secret.encrypted_value = key.encrypt(&purpose_of_value(workspace, &secret), self.value.as_bytes())?;
        Ok(secret)
    }

    fn new_secret(&self, workspace: &str) -> Secret {
        let (lower, now) = (self.name.to_ascii_lowercase(), SystemTime::now());
        // It follows from the name, so that a running sandbox can go on with a secret that is removed and set again.
        let hash = digest(&SHA256, format!("{workspace}/{lower}").as_bytes());
        let hex: String = hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        Secret {
            id: format!("sec_{}", random_hex::<12>()),
            name: self.name.clone(),
            handle: self.handle.clone().unwrap_or(lower),
            hosts: Vec::new(),
            variable: default_variable(&self.name),
            placeholder: format!("arenite-secret-{hex}"),
            version: 1,
            metadata: BTreeMap::new(),
            created: now,
            updated: now,
            encrypted_value: Vec::new(),
        }
    }
}

/// So whoever can write to the database, but has no key, cannot move a value to another workspace or host.
fn purpose_of_value(workspace: &str, secret: &Secret) -> String {
    let hosts: Vec<_> = secret.hosts.iter().map(ToString::to_string).collect();
    format!("value {workspace} {} {}", secret.id, hosts.join(" "))
}

fn missing(name: &str) -> Error {
    ErrorKind::NotFound.error(format!("there is no secret {name:?}; `arenite secret ls` lists them"))
}

pub fn grants_for(secrets: &[Secret]) -> Vec<SecretGrant> {
    let grant = |it: &Secret| SecretGrant {
        name: it.name.clone(),
        variable: it.variable.clone(),
        placeholder: it.placeholder.clone(),
    };
    secrets.iter().map(grant).collect()
}

impl Secrets {
    /// This touches no file yet.
    pub fn new(catalog: Catalog, data: &DataDir) -> Self {
        Self { catalog, key_file: key::locate(data), key: Arc::default() }
    }

    pub async fn set(&self, workspace: &str, change: SecretChange) -> Result<Secret> {
        change.check()?;
        // This fails unless the key is the one that the workspace's other secrets have.
        self.authority(workspace).await?;
        let (key, own_workspace, name) = (self.key().await?, workspace.to_owned(), change.name.clone());
        let apply = move |old| change.apply(&own_workspace, old, &key);
        self.catalog.put_secret(workspace, &name, apply).await
    }

    /// By name.
    pub async fn list(&self, workspace: &str) -> Result<Vec<Secret>> {
        self.catalog.secrets(workspace).await
    }

    /// By its id or its name.
    pub async fn get(&self, workspace: &str, name: &str) -> Result<Secret> {
        let keys = vec![SecretKey::Id(name.into()), SecretKey::Name(name.into())];
        self.find(workspace, keys).await?.into_iter().flatten().next().ok_or_else(|| missing(name))
    }

    /// By its id or its name.
    pub async fn remove(&self, workspace: &str, name: &str) -> Result<Secret> {
        let secret = self.get(workspace, name).await?;
        if !self.catalog.remove_secret(workspace, &secret.name).await? {
            return Err(missing(name));
        }
        Ok(secret)
    }

    /// Those that a new sandbox asks for. Fails unless it can use them all. `is_set` says whether its creator has
    /// given a variable a value.
    pub async fn for_sandbox(
        &self,
        workspace: &str,
        names: &[String],
        is_set: impl Fn(&str) -> bool,
    ) -> Result<Vec<Secret>> {
        if names.len() > MOST_IN_A_SANDBOX {
            return Err(Error::invalid(format!("a sandbox can have {MOST_IN_A_SANDBOX} secrets at most")));
        }
        let mut chosen: Vec<Secret> = Vec::new();
        for name in names {
            check_name(name)?;
            let secret = self.get(workspace, name).await?;
            let Secret { name, variable, .. } = &secret;
            if chosen.iter().any(|other| other.id == secret.id) {
                continue;
            }
            if secret.hosts.is_empty() {
                return Err(Error::invalid(format!(
                    "the secret {name:?} names no hosts; set it again with --host, or use it in a header rule"
                )));
            }
            if is_set(variable) || chosen.iter().any(|other| other.variable == *variable) {
                return Err(Error::invalid(format!(
                    "the variable {variable} is for the placeholder of the secret {name:?}, and is given twice"
                )));
            }
            self.value_of(workspace, &secret).await?;
            chosen.push(secret);
        }
        Ok(chosen)
    }

    pub(crate) async fn find(&self, workspace: &str, keys: Vec<SecretKey>) -> Result<Vec<Option<Secret>>> {
        self.catalog.find_secrets(workspace, keys).await
    }

    pub(crate) async fn value_of(&self, workspace: &str, secret: &Secret) -> Result<String> {
        let value = self.key().await?.decrypt(&purpose_of_value(workspace, secret), &secret.encrypted_value);
        value.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or_else(|| self.wrong_key())
    }

    /// It is made at the first use.
    pub(crate) async fn authority(&self, workspace: &str) -> Result<Authority> {
        let (key, purpose) = (self.key().await?, format!("authority {workspace}"));
        let stored = self.catalog.secret_authority(workspace).await?;
        if let Some(own) = stored.as_ref().and_then(|stored| key.decrypt(&purpose, stored)) {
            return Authority::with_key(&own);
        }
        let new = key.encrypt(&purpose, &Authority::new_key()?)?;
        let stored = self.catalog.add_secret_authority(workspace, new, stored).await?;
        Authority::with_key(&key.decrypt(&purpose, &stored).ok_or_else(|| self.wrong_key())?)
    }

    async fn key(&self) -> Result<Arc<Key>> {
        if let Some(key) = self.key.get() {
            return Ok(key.clone());
        }
        // Asked first, since another process makes its key before it stores a secret.
        let may_create = !self.catalog.has_secrets().await?;
        let path = self.key_file.clone();
        let found = off_runtime(move || {
            if may_create && !path.exists() {
                key::create_file(&path)?;
            }
            Key::read(&path)
        });
        match found.await? {
            Some(key) => Ok(self.key.get_or_init(|| key.into()).clone()),
            None => Err(self.key_error("is missing")),
        }
    }

    fn wrong_key(&self) -> Error {
        self.key_error("is not the one that they were stored with")
    }

    fn key_error(&self, problem: &str) -> Error {
        ErrorKind::WrongState.error(format!(
            "cannot decrypt the secrets: the key {:?} {problem}; name the right file in {}, or if it is lost, remove \
             all secrets and set them again",
            self.key_file,
            key::VARIABLE
        ))
    }
}
