//! One entry of an allow or deny list, as people write it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

/// Names are kept in lower-case ASCII, without a last dot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Rule {
    Host(String),
    /// Every name below this one, at any depth.
    Below(String),
    Range(IpNet),
    /// One of the others, for this port alone.
    OnPort(Box<Rule>, u16),
}

impl Rule {
    pub(crate) fn port(&self) -> Option<u16> {
        if let Self::OnPort(_, port) = self { Some(*port) } else { None }
    }

    pub(crate) fn is_range(&self) -> bool {
        match self {
            Self::Host(_) | Self::Below(_) => false,
            Self::Range(_) => true,
            Self::OnPort(hosts, _) => hosts.is_range(),
        }
    }

    /// How closely the rule fits `name`, if it does. Closer is greater.
    pub(crate) fn fit_to_name(&self, name: &str) -> Option<usize> {
        match self {
            Self::Host(host) => (host == name).then_some(usize::MAX),
            Self::Below(parent) => name.strip_suffix(parent.as_str())?.ends_with('.').then_some(parent.len()),
            Self::Range(_) => None,
            Self::OnPort(hosts, _) => hosts.fit_to_name(name),
        }
    }

    pub(crate) fn fit_to_address(&self, address: IpAddr) -> Option<usize> {
        match self {
            Self::Host(_) | Self::Below(_) => None,
            Self::Range(range) => range.contains(&address).then_some(range.prefix_len().into()),
            Self::OnPort(hosts, _) => hosts.fit_to_address(address),
        }
    }
}

/// Reads a CIDR range, or one address.
pub fn parse_range(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let range = range.map_err(|_| "write an address or a range, such as 10.0.0.5 or 10.0.0.0/8")?;
    // Addresses are judged in their IPv4 form, so a range has to be in that form too.
    let unmapped = match (range.addr().to_canonical(), range.prefix_len().checked_sub(96)) {
        (IpAddr::V4(address), Some(len)) => Ipv4Net::new(address, len).ok().map(IpNet::V4),
        _ => None,
    };
    Ok(unmapped.unwrap_or(range).trunc())
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains("://") {
            return Err("leave out the scheme and the path, as in example.com or example.com:443".into());
        }
        let (hosts, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once("]:")) {
            Some(parts) => parts,
            // With more colons, it is an IPv6 address.
            None => match text.split_once(':') {
                Some((hosts, port)) if !port.contains(':') => (hosts, port),
                _ => return parse_hosts(text),
            },
        };
        match port.parse() {
            Ok(port @ 1..) => Ok(Self::OnPort(parse_hosts(hosts)?.into(), port)),
            _ => Err("write one port from 1 to 65535, as in example.com:443".into()),
        }
    }
}

fn parse_hosts(text: &str) -> Result<Rule, String> {
    if let Ok(range) = parse_range(text) {
        return Ok(Rule::Range(range));
    }
    let parent = text.strip_prefix("*.");
    let name = parent.unwrap_or(text);
    let name = name.strip_suffix('.').unwrap_or(name);
    let ascii = if name.is_ascii() {
        name.to_ascii_lowercase()
    } else {
        hickory_proto::rr::Name::from_utf8(name)
            .map(|name| name.to_ascii().to_ascii_lowercase())
            .unwrap_or_default()
    };
    if !is_host_name(&ascii) {
        return Err(
            "write a host or a range, such as example.com, *.example.com:443 or 203.0.113.0/24".into()
        );
    }
    Ok(if parent.is_some() { Rule::Below(ascii) } else { Rule::Host(ascii) })
}

/// A last label of digits would be a mistyped address.
pub(crate) fn is_host_name(name: &str) -> bool {
    let plain = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let numeric = |label: &str| label.bytes().all(|byte| byte.is_ascii_digit());
    name.len() <= 253 && name.split('.').all(plain) && !name.rsplit('.').next().is_some_and(numeric)
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => formatter.write_str(host),
            Self::Below(parent) => write!(formatter, "*.{parent}"),
            Self::Range(range) if range.prefix_len() == range.max_prefix_len() => range.addr().fmt(formatter),
            Self::Range(range) => range.fmt(formatter),
            Self::OnPort(hosts, port) if matches!(**hosts, Self::Range(IpNet::V6(_))) => {
                write!(formatter, "[{hosts}]:{port}")
            }
            Self::OnPort(hosts, port) => write!(formatter, "{hosts}:{port}"),
        }
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let shown: String = text.chars().take(300).collect();
        text.parse().map_err(|fix| format!("{shown:?} is not a rule; {fix}"))
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_read_however_they_are_spelled() {
        for (written, kept) in [
            (" PyPI.org. ", "pypi.org"),
            ("*.Example.COM", "*.example.com"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("10.1.2.3/8", "10.0.0.0/8"),
            ("::ffff:10.1.2.3", "10.1.2.3"),
            ("::ffff:10.0.0.0/104", "10.0.0.0/8"),
            ("::/0", "::/0"),
            ("*.Example.com.:0443", "*.example.com:443"),
            ("10.1.2.3/8:25", "10.0.0.0/8:25"),
            ("[2001:db8::/32]:25", "[2001:db8::/32]:25"),
        ] {
            assert_eq!(written.parse::<Rule>().unwrap().to_string(), kept);
        }
        let bad = [
            "",
            "*",
            "*.",
            "a..b",
            "a.*.b",
            "*a.b",
            "https://a.b",
            "a.b:",
            "a.b:0",
            "a.b:65536",
            "a.b:80-90",
            ":443",
            "a.b/c",
            "10.0.0",
            "10.0.0.0/33",
        ];
        for written in bad {
            assert!(written.parse::<Rule>().is_err(), "{written}");
        }
    }

    #[test]
    fn a_wildcard_covers_whole_labels_below_its_name() {
        let rule: Rule = "*.example.com".parse().unwrap();
        let names =
            ["a.example.com", "a.b.example.com", "example.com", "badexample.com", "a.example.com.evil"];
        assert_eq!(names.map(|name| rule.fit_to_name(name).is_some()), [true, true, false, false, false]);
    }

    #[test]
    fn an_international_name_is_all_in_lower_case() {
        assert_eq!("_Sip.Bücher.example".parse(), Ok(Rule::Host("_sip.xn--bcher-kva.example".into())));
    }
}
