//! The user's settings for pip: where packages come from, and what it takes to get there.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use arenite_egress::IpNet;
use arenite_sandbox::Environment;
use url::Url;

/// The settings that decide what gets installed.
const DECIDING: [&str; 8] = [
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "pre",
    "only-binary",
    "no-binary",
    "constraint",
];
const OTHER: [&str; 8] = [
    "trusted-host",
    "cert",
    "client-cert",
    "proxy",
    "timeout",
    "default-timeout",
    "retries",
    "prefer-binary",
];
/// The settings that name URLs or paths.
const LOCATIONS: [&str; 7] =
    ["index-url", "extra-index-url", "find-links", "constraint", "cert", "client-cert", "proxy"];

/// Other tools' variables, which count where pip has no setting of its own.
const FALLBACKS: [(&str, &[&str]); 5] = [
    ("index-url", &["UV_DEFAULT_INDEX", "UV_INDEX_URL"]),
    ("extra-index-url", &["UV_EXTRA_INDEX_URL"]),
    ("find-links", &["UV_FIND_LINKS"]),
    ("cert", &["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"]),
    ("proxy", &["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"]),
];
const PYPI: [&str; 2] = ["https://pypi.org", "https://files.pythonhosted.org"];

/// By the names of pip's options.
pub struct PipSettings(BTreeMap<String, String>);

/// What it takes to reach the index.
#[derive(Default)]
pub struct IndexAccess {
    /// The addresses of the settings' hosts that are not public.
    pub private: Vec<IpNet>,
    pub loopback: BTreeSet<SocketAddr>,
    pub has_login: bool,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn variable_for(setting: &str) -> String {
    format!("PIP_{}", setting.to_ascii_uppercase().replace('-', "_"))
}

fn text_of(path: &Path) -> String {
    String::from_utf8_lossy(&arenite_common::text::normalise(std::fs::read(path).unwrap_or_default()))
        .into_owned()
}

/// In the order in which pip reads them.
fn config_files(home: &Path, virtual_environment: Option<&Path>) -> Vec<PathBuf> {
    let chosen = variable("PIP_CONFIG_FILE");
    if chosen.as_deref() == Some("/dev/null") {
        return Vec::new();
    }
    let config = variable("XDG_CONFIG_HOME").map_or(home.join(".config"), Into::into);
    let mut files = vec![
        "/etc/xdg/pip/pip.conf".into(),
        "/etc/pip.conf".into(),
        home.join(".pip/pip.conf"),
        config.join("pip/pip.conf"),
    ];
    if let Some(folder) = virtual_environment {
        files.push(folder.join("pip.conf"));
    }
    if let Some(chosen) = chosen {
        files.push(chosen.into());
    }
    files
}

impl PipSettings {
    /// Reads what pip would, in its order.
    pub fn of_user(virtual_environment: Option<&Path>) -> Self {
        let home = env::home_dir().unwrap_or_default();
        let texts: Vec<_> =
            config_files(&home, virtual_environment).iter().map(|path| text_of(path)).collect();
        let mut settings = BTreeMap::new();
        for section in ["global", "install"] {
            for text in &texts {
                read_section(text, section, &mut settings);
            }
        }
        settings.retain(|name, _| DECIDING.contains(&name.as_str()) || OTHER.contains(&name.as_str()));
        for name in DECIDING.into_iter().chain(OTHER) {
            if let Some(value) = variable(&variable_for(name)) {
                settings.insert(name.into(), value);
            }
        }
        for (name, variables) in FALLBACKS {
            if let Some(value) = variables.iter().find_map(|name| variable(name)) {
                settings.entry(name.into()).or_insert(value);
            }
        }

        let netrc = text_of(&variable("NETRC").map_or(home.join(".netrc"), Into::into));
        for (name, value) in &mut settings {
            if name.ends_with("cert") {
                *value = complete(value, &home, &netrc);
            } else if LOCATIONS.contains(&name.as_str()) && name != "proxy" {
                let locations: Vec<_> =
                    value.split_whitespace().map(|one| complete(one, &home, &netrc)).collect();
                *value = locations.join(" ");
            }
        }
        Self(settings)
    }

    /// The settings that decide what gets installed, and the text of the constraints.
    pub fn cache_key(&self) -> Vec<Option<String>> {
        let mut key = Vec::from(DECIDING.map(|name| self.0.get(name).cloned()));
        if let Some(files) = self.0.get("constraint") {
            for file in files.split_whitespace() {
                key.push(Some(text_of(file.as_ref())));
            }
        }
        key
    }

    pub fn variables(&self) -> Environment {
        let mut variables = Environment::new();
        for (name, value) in &self.0 {
            if name == "proxy" {
                // Unlike PIP_PROXY, these honour `no_proxy`.
                variables.insert("https_proxy".into(), value.into());
                variables.insert("http_proxy".into(), value.into());
            } else {
                variables.insert(variable_for(name).into(), value.into());
            }
        }
        if let Some(hosts) = variable("no_proxy").or_else(|| variable("NO_PROXY")) {
            variables.insert("no_proxy".into(), hosts.into());
        }
        variables
    }

    fn locations(&self) -> BTreeSet<&str> {
        let mut locations = BTreeSet::new();
        for name in LOCATIONS {
            if let Some(value) = self.0.get(name) {
                // It is either a list, or one path that may have spaces.
                locations.extend(value.split_whitespace());
                locations.insert(value.as_str());
            }
        }
        locations
    }

    /// The files and folders of this machine that the settings name.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        let mut files = BTreeSet::new();
        for location in self.locations() {
            let path = match Url::parse(location) {
                Ok(url) => url.to_file_path().unwrap_or_default(),
                Err(_) => location.into(),
            };
            if path.is_absolute() && path.parent().is_some() && path.exists() {
                files.insert(path);
            }
        }
        files
    }

    /// Looks the hosts up.
    pub fn access(&self) -> IndexAccess {
        let is_true =
            |value: &String| ["1", "true", "yes", "on"].contains(&value.to_ascii_lowercase().as_str());
        let mut locations = self.locations();
        if !self.0.get("no-index").is_some_and(is_true) && !self.0.contains_key("index-url") {
            locations.extend(PYPI);
        }
        let mut access =
            IndexAccess { has_login: self.0.contains_key("client-cert"), ..IndexAccess::default() };
        for location in locations {
            let Ok(url) = Url::parse(location) else { continue };
            access.has_login |= !url.username().is_empty();
            for address in url.socket_addrs(|| None).unwrap_or_default() {
                let IpAddr::V4(ip) = address.ip() else { continue };
                if !arenite_egress::is_public(ip) {
                    access.private.push(address.ip().into());
                }
                if ip.is_loopback() {
                    access.loopback.insert(address);
                }
            }
        }
        access
    }
}

/// A URL with its login, or a path made absolute.
fn complete(location: &str, home: &Path, netrc: &str) -> String {
    if let Ok(url) = Url::parse(location) {
        return with_login(url, netrc).unwrap_or(location.into());
    }
    let path = match location.strip_prefix("~/") {
        Some(rest) => home.join(rest),
        None => location.into(),
    };
    std::path::absolute(&path).unwrap_or(path).display().to_string()
}

/// An indented line continues the value before it.
fn read_section(text: &str, wanted: &str, settings: &mut BTreeMap<String, String>) {
    let mut is_wanted = false;
    let mut last_name = None;
    for line in text.lines() {
        let trimmed = line.trim();
        if trimmed.is_empty() || trimmed.starts_with(['#', ';']) {
            continue;
        }
        let is_continuation = line.starts_with([' ', '\t']) && !line.contains(" = ");
        if let Some(section) = trimmed.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            is_wanted = section.trim().eq_ignore_ascii_case(wanted);
            last_name = None;
        } else if is_continuation
            && let Some(name) = &last_name
            && let Some(value) = settings.get_mut(name)
        {
            *value = format!("{value} {trimmed}").trim().into();
        } else if is_wanted && let Some((name, value)) = line.split_once(['=', ':']) {
            let name = name.trim().to_ascii_lowercase().replace('_', "-");
            settings.insert(name.clone(), value.trim().into());
            last_name = Some(name);
        }
    }
}

/// The URL with the login that a `.netrc` has for its host. `None` if there is none, or it has one already.
fn with_login(mut url: Url, netrc: &str) -> Option<String> {
    if !url.username().is_empty() {
        return None;
    }
    let host = url.host_str()?;
    let words: Vec<_> = netrc.split_whitespace().collect();
    let mut entries = words.split(|word| ["machine", "default"].contains(word));
    let entry = entries.find(|entry| entry.first() == Some(&host))?;
    let field = |name| {
        let pair = entry[1..].chunks_exact(2).find(|pair| pair[0] == name)?;
        Some(pair[1].trim_matches('"').replace('%', "%25"))
    };
    url.set_username(&field("login")?).ok()?;
    url.set_password(field("password").as_deref()).ok()?;
    Some(url.into())
}
