//! The proxies that this process's variables name, and the destinations that go around them.

use std::net::{IpAddr, SocketAddrV4};
use std::sync::Arc;

use super::settings::Proxy;
use crate::Rule;

/// The error follows "the proxy".
type Setting = Option<Result<Arc<Proxy>, String>>;

#[derive(Default)]
pub struct MachineProxies {
    for_port_80: Setting,
    for_port_443: Setting,
    for_other_ports: Setting,
    exceptions: Vec<Rule>,
    /// Whether the operator trusts the proxy to look up any name.
    pub takes_all_names: bool,
}

impl MachineProxies {
    pub fn from_environment() -> Self {
        Self::from_variables(|name| std::env::var(name).ok().filter(|value| !value.trim().is_empty()))
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| variable(&name.to_ascii_lowercase()).or_else(|| variable(name));
        let is =
            |name, wanted| either_case(name).is_some_and(|value| value.trim().eq_ignore_ascii_case(wanted));
        let no_proxy = either_case("NO_PROXY").unwrap_or_default();
        let entries = || no_proxy.split([',', ' ']).filter(|entry| !entry.is_empty());
        if is("ARENITE_PROXY", "none") || entries().any(|entry| entry == "*") {
            return Self::default();
        }
        let first_of = |names: &[&str]| {
            let (name, value) =
                ["ARENITE_PROXY"].iter().chain(names).find_map(|name| Some((name, either_case(name)?)))?;
            Some(Proxy::parse(&value).map(Arc::new).map_err(|fix| format!("in {name} cannot be used; {fix}")))
        };
        let mut found = Self {
            for_port_80: first_of(&["HTTP_PROXY", "ALL_PROXY", "HTTPS_PROXY"]),
            for_port_443: first_of(&["HTTPS_PROXY", "ALL_PROXY", "HTTP_PROXY"]),
            for_other_ports: first_of(&["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY"]),
            exceptions: Vec::new(),
            takes_all_names: is("ARENITE_PROXY_NAMES", "all"),
        };
        for entry in entries() {
            // An entry stands for a domain with all below it. As in other programs, one that cannot be read is left out.
            let domain = entry.trim_start_matches(['*', '.']);
            found.exceptions.extend([domain.parse(), format!("*.{domain}").parse()].into_iter().flatten());
        }
        // A program that is set to use the proxy connects to it by itself.
        for proxy in
            [&found.for_port_80, &found.for_port_443, &found.for_other_ports].into_iter().flatten().flatten()
        {
            found.exceptions.extend(format!("{}:{}", proxy.host, proxy.port).parse::<Rule>());
        }
        found
    }

    /// Whether there is a proxy for some port of `name`.
    pub fn covers(&self, name: &str) -> bool {
        let is_exception = |rule: &Rule| rule.port().is_none() && rule.fit_to_name(name).is_some();
        self.for_other_ports.is_some() && !self.exceptions.iter().any(is_exception)
    }

    /// `None` is a direct connection. `names` are those that have led to the address.
    pub fn choose(&self, address: SocketAddrV4, names: &[String]) -> Result<Option<&Arc<Proxy>>, String> {
        let is_exception = |rule: &Rule| {
            let fits = rule.fit_to_address(IpAddr::V4(*address.ip())).is_some()
                || names.iter().any(|name| rule.fit_to_name(name).is_some());
            fits && rule.port().is_none_or(|port| port == address.port())
        };
        if self.exceptions.iter().any(is_exception) {
            return Ok(None);
        }
        let setting = match address.port() {
            80 => &self.for_port_80,
            443 => &self.for_port_443,
            _ => &self.for_other_ports,
        };
        match setting {
            Some(Ok(proxy)) => Ok(Some(proxy)),
            Some(Err(reason)) => Err(reason.clone()),
            None => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(variables: &[(&str, &str)], address: &str, name: &str) -> Option<String> {
        let variable = |wanted: &str| Some(variables.iter().find(|(name, _)| *name == wanted)?.1.to_owned());
        let proxies = MachineProxies::from_variables(variable);
        Some(proxies.choose(address.parse().unwrap(), &[name.into()]).unwrap()?.host.clone())
    }

    #[test]
    fn each_port_has_its_variable() {
        let variables = [("http_proxy", "plain"), ("HTTPS_PROXY", "secure"), ("ALL_PROXY", "socks5://all")];
        let by_port =
            |variables| [80, 443, 22].map(|port| chosen(variables, &format!("203.0.113.1:{port}"), "a.test"));
        assert_eq!(by_port(&variables[..]).map(Option::unwrap), ["plain", "secure", "all"]);
        assert_eq!(by_port(&variables[1..2]).map(Option::unwrap), ["secure"; 3]);
        assert_eq!(by_port(&[("HTTPS_PROXY", "secure"), ("ARENITE_PROXY", "None")][..]), [None, None, None]);
    }

    #[test]
    fn no_proxy_takes_domains_ranges_and_ports() {
        let variables = [("ALL_PROXY", "all:1"), ("no_proxy", ".A.test, b.test:22,<local>,198.51.100.0/24")];
        let is_direct = |address, name| chosen(&variables, address, name).is_none();
        assert!(is_direct("203.0.113.1:443", "a.test") && is_direct("203.0.113.1:443", "x.a.test"));
        assert!(is_direct("203.0.113.1:22", "b.test") && is_direct("198.51.100.1:443", "c.test"));
        assert!(is_direct("203.0.113.1:1", "all"));
        assert!(!is_direct("203.0.113.1:443", "b.test") && !is_direct("203.0.113.1:443", "xa.test"));
    }
}
