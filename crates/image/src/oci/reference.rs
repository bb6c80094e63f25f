//! An image's name, read as Docker reads it.

use std::str::FromStr;

pub(super) const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub written: String,
    pub registry: String,
    pub(super) repository: String,
    pub(super) tag: String,
    pub(super) digest: Option<String>,
}

impl Reference {
    /// The same for every way of writing one name.
    pub fn key(&self) -> String {
        format!(
            "{}/{}{}{}",
            self.registry,
            self.repository,
            if self.digest.is_some() { '@' } else { ':' },
            self.version()
        )
    }

    /// What a snapshot that this stands for is called. E2B's SDKs add the tag `default` to a snapshot's name.
    pub fn snapshot_name(&self) -> &str {
        let name = &self.written;
        name.strip_suffix(":latest").or(name.strip_suffix(":default")).unwrap_or(name)
    }

    pub fn has_digest(&self) -> bool {
        self.digest.is_some()
    }

    /// The digest if there is one, else the tag.
    pub(super) fn version(&self) -> String {
        match &self.digest {
            Some(digest) => format!("sha256:{digest}"),
            None => self.tag.clone(),
        }
    }
}

pub(super) fn registry_name(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    if ["index.docker.io", "registry-1.docker.io"].contains(&host.as_str()) {
        DOCKER_HUB.into()
    } else {
        host
    }
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let written = text.strip_prefix("docker://").unwrap_or(text);
        let wrong = |fix: &str| {
            format!("{:?} is not an image's name; {fix}", text.chars().take(300).collect::<String>())
        };
        let (name, digest) = match written.split_once('@') {
            Some((name, digest)) => (name, Some(digest)),
            None => (written, None),
        };
        let digest = digest
            .map(crate::digest::parse)
            .transpose()
            .map_err(|_| wrong("a digest is sha256: and 64 digits"))?;
        let (name, tag) =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_host = |first: &str| first.contains(['.', ':']) || first.eq_ignore_ascii_case("localhost");
        let (registry, repository) =
            name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));
        let made_of = |text: &str, others: &[u8]| {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || others.contains(&byte))
        };
        let alphanumeric = |c: char| c.is_ascii_alphanumeric();
        let plain = |part: &str| {
            made_of(part, b"._-") && part.starts_with(alphanumeric) && part.ends_with(alphanumeric)
        };
        let is_tag = (1..=128).contains(&tag.len()) && made_of(tag, b"._-") && !tag.starts_with(['.', '-']);
        let is_registry = made_of(registry, b".-:[]")
            && !registry.starts_with(['.', '-'])
            && reqwest::Url::parse(&format!("https://{registry}")).is_ok();
        if written.contains("://") {
            return Err(wrong("leave out the scheme, as in ghcr.io/team/app:1.0"));
        }
        if name.len() > 255 || !is_tag || !is_registry || !repository.split('/').all(plain) {
            return Err(wrong("write one such as debian:12 or ghcr.io/team/app:1.0"));
        }
        if repository.contains(|c: char| c.is_ascii_uppercase()) {
            return Err(wrong("write it in lower case"));
        }
        let registry = registry_name(registry);
        let library = if registry == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        let repository = format!("{library}{repository}");
        let digest = digest.map(Into::into);
        Ok(Self { written: written.into(), registry, repository, tag: tag.into(), digest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_does() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (written, key) in [
            ("debian", "docker.io/library/debian:latest"),
            ("index.docker.io/debian:12", "docker.io/library/debian:12"),
            ("team/app", "docker.io/team/app:latest"),
            ("Localhost:5000/app", "localhost:5000/app:latest"),
            ("[::1]:5000/a/b:V1", "[::1]:5000/a/b:V1"),
            (&format!("a.test/b:1@{digest}"), &format!("a.test/b@{digest}")),
        ] {
            assert_eq!(written.parse::<Reference>().unwrap().key(), key);
        }
        for written in [
            "",
            "App",
            "a b",
            "a/../b",
            "a:",
            "a:b:c",
            "a@sha256:1",
            "https://a.test/b",
            "a.test:x/b",
            "/a",
            "a?b",
        ] {
            assert!(written.parse::<Reference>().is_err(), "{written}");
        }
    }
}
