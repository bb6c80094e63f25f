//! The operator's wildcard domain for published ports.

use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub struct Domain {
    pub name: String,
    /// The scheme and the port that the public sees, where the operator has given either.
    pub(super) secure: Option<bool>,
    pub(super) port: Option<u16>,
}

impl FromStr for Domain {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        let (secure, rest) = match text.split_once("://") {
            Some((scheme @ ("http" | "https"), rest)) => (Some(scheme == "https"), rest),
            _ => (None, text.as_str()),
        };
        let rest = rest.strip_prefix("*.").unwrap_or(rest);
        let fix = || "write a domain such as apps.example.com, or https://apps.example.com:8443".to_owned();
        let (name, port) = match rest.split_once(':') {
            Some((name, port)) => (name, Some(port.parse().map_err(|_| fix())?)),
            None => (rest, None),
        };
        let name = name.strip_suffix('.').unwrap_or(name);
        let is_host = matches!(name.parse(), Ok(arenite_sandbox::network::Rule::Host(_))) && name.is_ascii();
        if !is_host || port == Some(0) {
            return Err(fix());
        }
        Ok(Self { name: name.into(), secure, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_is_read_however_it_is_spelled() {
        for text in ["apps.test", "*.Apps.Test.", " apps.test/ "] {
            assert_eq!(text.parse(), Ok(Domain { name: "apps.test".into(), secure: None, port: None }));
        }
        let whole = Domain { name: "apps.test".into(), secure: Some(true), port: Some(8443) };
        assert_eq!("HTTPS://*.apps.test:8443/".parse(), Ok(whole));
        for text in
            ["", "*", "10.0.0.1", "ftp://apps.test", "apps.test/x", "apps.test:0", "apps.test:x", "*.*.a.b"]
        {
            assert!(text.parse::<Domain>().is_err(), "{text}");
        }
    }
}
