//! The user's settings for pip: where packages come from, and what it takes to get there.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use arenite_egress::IpNet;
use arenite_sandbox::Environment;
use url::Url;

/// The settings that decide what gets installed.
const CHOICES: [&str; 8] = [
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "pre",
    "only-binary",
    "no-binary",
    "constraint",
];
const OTHERS: [&str; 8] = [
    "trusted-host",
    "cert",
    "client-cert",
    "proxy",
    "timeout",
    "default-timeout",
    "retries",
    "prefer-binary",
];
const PLACES: [&str; 7] =
    ["index-url", "extra-index-url", "find-links", "constraint", "cert", "client-cert", "proxy"];

/// Variables that stand in where pip has no setting of its own.
const STAND_INS: [(&str, &[&str]); 5] = [
    ("index-url", &["UV_DEFAULT_INDEX", "UV_INDEX_URL"]),
    ("extra-index-url", &["UV_EXTRA_INDEX_URL"]),
    ("find-links", &["UV_FIND_LINKS"]),
    ("cert", &["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"]),
    ("proxy", &["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"]),
];
const PYPI: [&str; 2] = ["https://pypi.org", "https://files.pythonhosted.org"];

/// By the names of pip's options.
pub struct Index(BTreeMap<String, String>);

#[derive(Default)]
pub struct Reach {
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

impl Index {
    /// Reads what pip would, in its order.
    pub fn of_user(virtual_environment: Option<&Path>) -> Self {
        let home = env::home_dir().unwrap_or_default();
        let config = variable("XDG_CONFIG_HOME").map_or(home.join(".config"), Into::into);
        let folders = ["/etc/xdg/pip".into(), "/etc".into(), home.join(".pip"), config.join("pip")];
        let files = folders
            .into_iter()
            .chain(virtual_environment.map(Into::into))
            .map(|folder: PathBuf| folder.join("pip.conf"));
        let chosen = variable("PIP_CONFIG_FILE");
        let files =
            files.filter(|_| chosen.as_deref() != Some("/dev/null")).chain(chosen.iter().map(Into::into));
        let texts: Vec<_> = files.map(|path| text_of(&path)).collect();
        let mut settings = BTreeMap::new();
        for section in ["global", "install"] {
            texts.iter().for_each(|text| read_section(text, section, &mut settings));
        }
        settings.retain(|name, _| CHOICES.iter().chain(&OTHERS).any(|known| known == name));
        for name in CHOICES.into_iter().chain(OTHERS) {
            settings.extend(variable(&variable_for(name)).map(|value| (name.into(), value)));
        }
        for (name, variables) in STAND_INS {
            if let Some(value) = variables.iter().find_map(|name| variable(name)) {
                settings.entry(name.into()).or_insert(value);
            }
        }
        let logins = text_of(&variable("NETRC").map_or(home.join(".netrc"), Into::into));
        for (name, value) in
            settings.iter_mut().filter(|(name, _)| PLACES.contains(&name.as_str()) && *name != "proxy")
        {
            let complete = |place: &str| match Url::parse(place) {
                Ok(url) => with_login(url, &logins).unwrap_or(place.into()),
                Err(_) => {
                    let path = place.strip_prefix("~/").map_or(place.into(), |rest| home.join(rest));
                    std::path::absolute(path).map_or(place.into(), |path| path.display().to_string())
                }
            };
            *value = if name.ends_with("cert") {
                complete(value)
            } else {
                value.split_whitespace().map(complete).collect::<Vec<_>>().join(" ")
            };
        }
        Self(settings)
    }

    /// With the text of the constraints.
    pub fn choices(&self) -> Vec<Option<String>> {
        let constraints = self.0.get("constraint").into_iter().flat_map(|files| files.split_whitespace());
        let settings = CHOICES.map(|name| self.0.get(name).cloned()).into_iter();
        settings.chain(constraints.map(|file| Some(text_of(file.as_ref())))).collect()
    }

    pub fn variables(&self) -> Environment {
        let own = self.0.iter().map(|(name, value)| match name.as_str() {
            // As a variable, it leaves room for the exceptions.
            "proxy" => ("https_proxy".into(), value.into()),
            name => (variable_for(name).into(), value.into()),
        });
        let exceptions = variable("no_proxy")
            .or_else(|| variable("NO_PROXY"))
            .map(|hosts| ("no_proxy".into(), hosts.into()));
        own.chain(exceptions)
            .chain(self.0.get("proxy").map(|proxy| ("http_proxy".into(), proxy.into())))
            .collect()
    }

    fn places(&self) -> impl Iterator<Item = &str> {
        let values = PLACES.iter().filter_map(|name| self.0.get(*name));
        values.flat_map(|value| value.split_whitespace().chain([value.as_str()]))
    }

    /// The files and folders of this machine that the settings name.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        let mut files = BTreeSet::new();
        for place in self.places() {
            let path = Url::parse(place).map_or(Some(place.into()), |url| url.to_file_path().ok());
            files.extend(
                path.filter(|path: &PathBuf| path.is_absolute() && path.parent().is_some() && path.exists()),
            );
        }
        files
    }

    /// Looks the hosts up.
    pub fn reach(&self) -> Reach {
        let is_offline = self
            .0
            .get("no-index")
            .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_ascii_lowercase().as_str()));
        let usual = PYPI.into_iter().filter(|_| !is_offline && !self.0.contains_key("index-url"));
        let mut reach = Reach { has_login: self.0.contains_key("client-cert"), ..Reach::default() };
        for url in self.places().chain(usual).collect::<BTreeSet<_>>().into_iter().flat_map(Url::parse) {
            reach.has_login |= !url.username().is_empty();
            let addresses = url
                .host_str()
                .zip(url.port_or_known_default())
                .and_then(|place| place.to_socket_addrs().ok());
            for address in addresses.into_iter().flatten() {
                let IpAddr::V4(ip) = address.ip() else { continue };
                reach.private.extend((!arenite_egress::is_public(ip)).then(|| IpNet::from(address.ip())));
                reach.loopback.extend(ip.is_loopback().then_some(address));
            }
        }
        reach
    }
}

/// An indented line goes on with the value before it.
fn read_section(text: &str, wanted: &str, settings: &mut BTreeMap<String, String>) {
    let (mut is_wanted, mut last) = (false, None::<String>);
    for line in text.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with(['#', ';'])) {
        if let Some(section) = line.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            (is_wanted, last) = (section.trim().eq_ignore_ascii_case(wanted), None);
        } else if let Some(value) = last
            .as_ref()
            .filter(|_| line.starts_with([' ', '\t']) && !line.contains(" = "))
            .and_then(|name| settings.get_mut(name))
        {
            *value = format!("{value} {}", line.trim()).trim().into();
        } else if let Some((name, value)) = line.split_once(['=', ':']).filter(|_| is_wanted) {
            let name = last.insert(name.trim().to_ascii_lowercase().replace('_', "-"));
            settings.insert(name.clone(), value.trim().into());
        }
    }
}

/// The address with the login that a `.netrc` has for its host.
fn with_login(mut url: Url, logins: &str) -> Option<String> {
    let words: Vec<_> = logins.split_whitespace().collect();
    let host = url.host_str().filter(|_| url.username().is_empty())?;
    let entry = words
        .split(|word| ["machine", "default"].contains(word))
        .find(|entry| entry.first() == Some(&host))?;
    let field = |name| {
        entry[1..]
            .chunks_exact(2)
            .find(|pair| pair[0] == name)
            .map(|pair| pair[1].trim_matches('"').replace('%', "%25"))
    };
    url.set_username(&field("login")?).and_then(|()| url.set_password(field("password").as_deref())).ok()?;
    Some(url.into())
}
