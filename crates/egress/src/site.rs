//! A web site that a connection asks for, and the patterns by which secrets and header rules name such sites. No I/O.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Rule;

const ADVICE: &str =
    "write a name, such as api.example.com or *.example.com, or for plain HTTP http://NAME:PORT";

#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    /// In lower case, without a last dot.
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
}

impl fmt::Display for Site {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// `NAME` is HTTPS on any port, `NAME:PORT` HTTPS on that one, and `http://NAME:PORT` plain HTTP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SitePattern {
    /// A name or a wildcard, with a port if it is plain.
    rule: Rule,
    is_tls: bool,
}

fn domain_of(rule: &Rule) -> Option<&str> {
    match rule {
        Rule::Host(name) | Rule::Below(name) => Some(name),
        Rule::OnPort(hosts, _) => domain_of(hosts),
        Rule::Range(_) => None,
    }
}

impl SitePattern {
    /// How closely it fits, if it does. Closer is greater.
    pub fn fit(&self, site: &Site) -> Option<usize> {
        if !self.covers_port(site.port, site.is_tls) {
            return None;
        }
        self.rule.fit_to_name(&site.host)
    }

    pub(crate) fn covers_port(&self, port: u16, is_tls: bool) -> bool {
        self.is_tls == is_tls && self.rule.port().is_none_or(|own| own == port)
    }

    /// The name, without a wildcard's `*.`.
    pub fn domain(&self) -> &str {
        domain_of(&self.rule).unwrap_or_default()
    }

    pub fn is_tls(&self) -> bool {
        self.is_tls
    }

    /// The rule by which a policy permits these sites.
    pub fn rule(&self) -> &Rule {
        &self.rule
    }
}

impl FromStr for SitePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (is_tls, rest) = match text.trim().split_once("://") {
            None => (true, text.trim()),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            Some(_) => return Err(ADVICE.into()),
        };
        let mut rule: Rule = rest.strip_suffix('/').unwrap_or(rest).parse().or(Err(ADVICE))?;
        if domain_of(&rule).is_none() {
            return Err(format!("an address will not do; {ADVICE}"));
        }
        if !is_tls && rule.port().is_none() {
            rule = Rule::OnPort(rule.into(), 80);
        }
        Ok(Self { rule, is_tls })
    }
}

impl fmt::Display for SitePattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", if self.is_tls { "" } else { "http://" }, self.rule)
    }
}

impl TryFrom<String> for SitePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<SitePattern> for String {
    fn from(pattern: SitePattern) -> Self {
        pattern.to_string()
    }
}
