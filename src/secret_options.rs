//! `--secret`, and what it means for the commands that need no server.

use anyhow::Result;
use arenite_catalog::{Catalog, DEFAULT_WORKSPACE, Secret};
use arenite_common::DataDir;
use arenite_sandbox::network::Policy;
use arenite_secrets::Secrets;
use clap::Args;

use crate::network::{NetworkMode, PolicyOptions};

#[derive(Args)]
pub struct SecretOptions {
    /// Let requests to this secret's hosts use it; its variable has only a placeholder
    #[arg(long = "secret", value_name = "NAME", value_delimiter = ',')]
    pub secrets: Vec<String>,
}

impl SecretOptions {
    /// In the data folder. `is_set` says whether the user has given a variable a value. This starts no thread.
    pub fn find(&self, data: &DataDir, is_set: impl Fn(&str) -> bool) -> Result<Vec<Secret>> {
        if self.secrets.is_empty() {
            return Ok(Vec::new());
        }
        let store = Secrets::new(Catalog::for_command(data), data);
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        Ok(runtime.block_on(store.for_sandbox(DEFAULT_WORKSPACE, &self.secrets, is_set))?)
    }
}

/// Where the user has not said what to permit, that is the secrets' hosts and nothing else.
pub fn policy_with_secrets(options: &PolicyOptions, secrets: &[Secret]) -> Result<Policy> {
    let mut policy = options.policy(NetworkMode::None)?;
    if options.net.is_none() && options.allow.is_empty() {
        for host in secrets.iter().flat_map(|secret| &secret.hosts) {
            if !policy.allow.contains(host.rule()) {
                policy.allow.push(host.rule().clone());
            }
        }
    }
    Ok(policy)
}
