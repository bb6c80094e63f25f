//! Reads `arenite.toml` in the data folder. Its keys are the options' names.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use arenite_common::units::parse_size;
use arenite_sandbox::network::parse_range;
use clap::ValueEnum;

use super::{Options, parse_listen, parse_pool};
use crate::log::{Format, parse_level};
use crate::network::{PolicyOptions, Reach};
use crate::options::{BackendChoice, parse_cpus, parse_disk, parse_inodes, parse_memory, parse_pids};

const FILE: &str = "arenite.toml";

impl Options {
    pub(super) fn read_file(&mut self, data: &Path) -> Result<()> {
        let path = data.join(FILE);
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            bytes => String::from_utf8(arenite_common::text::normalise(
                bytes.with_context(|| format!("cannot read {path:?}"))?,
            )),
        };
        let text = text.ok().with_context(|| format!("cannot read {path:?}: save it as UTF-8"))?;
        let table = text.parse::<toml::Table>().map_err(|error| {
            let line = error
                .span()
                .and_then(|span| text.get(..span.start))
                .map_or(1, |before| before.split('\n').count());
            anyhow!("{path:?} is not valid TOML, at line {line}: {}", error.message().trim())
        })?;
        let mut ceiling = PolicyOptions::default();
        table.iter().try_for_each(|(key, value)| {
            self.take(key, value, data, &mut ceiling)
                .map_err(|fix| anyhow!("invalid {key} in {path:?}: {fix}"))
        })?;
        // What the command line permits replaces the file's. The file's denials stay.
        if self.ceiling.net.is_none() && self.ceiling.allow.is_empty() {
            (self.ceiling.net, self.ceiling.allow) = (ceiling.net, ceiling.allow);
        }
        self.ceiling.deny.extend(ceiling.deny);
        Ok(())
    }

    fn take(
        &mut self,
        key: &str,
        value: &toml::Value,
        folder: &Path,
        ceiling: &mut PolicyOptions,
    ) -> Result<(), String> {
        let (text, switch) = (as_text(value), value.as_bool().ok_or("write true or false"));
        let list: Result<Vec<_>, _> =
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(as_text).collect();
        // A name alone is a program on PATH, or a package.
        let beside = |text: String| {
            let is_path = text.starts_with('.') || (text.contains('/') && !text.contains("://"));
            if is_path { folder.join(text).display().to_string() } else { text }
        };
        // The port and the lasting sandboxes in the file are the main server's.
        let own = !self.temporary();
        match key.to_ascii_lowercase().replace('_', "-").as_str() {
            "listen" => self.listen = self.listen.or(Some(parse_listen(&text?)?).filter(|_| own)),
            "keep-running" => self.keep_running |= switch? && own,
            "backend" => fill(&mut self.backend, BackendChoice::parse(&text?)?),
            "min-backend" => fill(&mut self.min_backend, BackendChoice::parse(&text?)?),
            "memory" => fill(&mut self.limits.memory, parse_memory(&text?)?),
            "cpus" => fill(&mut self.limits.cpus, parse_cpus(&text?)?),
            "pids" => fill(&mut self.limits.pids, parse_pids(&text?)?),
            "image" => fill(&mut self.image, text?),
            "python" => fill(&mut self.resources.python, beside(text?).into()),
            "with" => self.resources.with.extend(list?.into_iter().map(beside)),
            "mount" => self.resources.mount.extend(list?.iter().map(|mount| folder.join(mount).into())),
            "disk" => fill(&mut self.limits.disk, parse_disk(&text?)?),
            "inodes" => fill(&mut self.limits.inodes, parse_inodes(&text?)?),
            "home-disk" => fill(&mut self.home.home_disk, parse_disk(&text?)?),
            "home-inodes" => fill(&mut self.home.home_inodes, parse_inodes(&text?)?),
            "disk-reserve" => fill(&mut self.disk_reserve, parse_size(&text?)?),
            "memory-reserve" => fill(&mut self.memory_reserve, parse_size(&text?)?),
            "build-timeout" => fill(&mut self.build_timeout, crate::image::parse_build_timeout(&text?)?),
            "pool" => fill(&mut self.pool, parse_pool(&text?)?),
            "tls-cert" => fill(&mut self.tls_cert, folder.join(text?)),
            "tls-key" => fill(&mut self.tls_key, folder.join(text?)),
            "behind-proxy" => self.behind_proxy |= switch?,
            "tls-name" => self.tls_name.extend(list?),
            "net" => ceiling.net = Some(parse_reach(&text?)?),
            "allow" => {
                ceiling.allow = each(&list?, str::parse)?;
                // An empty list permits nothing.
                ceiling.net.get_or_insert(Reach::None);
            }
            "mcp-net" => fill(&mut self.mcp_net, parse_reach(&text?)?),
            "mcp-allow" if self.mcp_allow.is_empty() => self.mcp_allow = each(&list?, str::parse)?,
            "mcp-allow" => {}
            "log-format" => fill(
                &mut self.log.log_format,
                Format::from_str(text?.trim(), true).map_err(|_| "write text or json")?,
            ),
            "log-level" => fill(&mut self.log.log_level, parse_level(&text?)?),
            "deny" => ceiling.deny.extend(each(&list?, str::parse)?),
            "allow-private" => self.operator.allow_private.extend(each(&list?, parse_range)?),
            "publish-domain" => fill(&mut self.publish_domain, text?.parse()?),
            "publish-port" => {
                let port = text?.trim().parse().map_err(|_| "write a port from 1 to 65535")?;
                self.publish_port = self.publish_port.or(own.then_some(port));
            }
            _ => return Err("there is no such option; `arenite serve --help` lists them".into()),
        }
        Ok(())
    }
}

fn fill<T>(option: &mut Option<T>, value: T) {
    option.get_or_insert(value);
}

fn as_text(value: &toml::Value) -> Result<String, String> {
    match value {
        toml::Value::String(text) => Ok(text.clone()),
        toml::Value::Integer(number) => Ok(number.to_string()),
        toml::Value::Float(number) => Ok(number.to_string()),
        _ => Err("write a string or a number".to_owned()),
    }
}

fn each<T>(list: &[String], parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let entries = list.iter().flat_map(|entry| entry.split(','));
    entries.map(|entry| parse(entry).map_err(|fix| format!("{entry:?}: {fix}"))).collect()
}

fn parse_reach(text: &str) -> Result<Reach, String> {
    Reach::from_str(text.trim(), true).map_err(|_| "write none or public".into())
}
