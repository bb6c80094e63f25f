//! Which destinations a sandbox may reach. No I/O.
//!
//! Among the rules that fit, the closest decides. Of two for the same hosts, one with a port is closer. A tie denies.
//! Whether an address is public at all is a separate question, which only the operator has a say in.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::Rule;

/// The default permits nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Whether a destination that no rule fits is permitted.
    pub public: bool,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Objection<'a> {
    Denied(&'a Rule),
    NotListed,
}

pub(crate) type Verdict<'a> = Result<(), Objection<'a>>;

/// The port that a question is about.
#[derive(Clone, Copy)]
pub(crate) enum Port {
    Exactly(u16),
    /// For a lookup, which is permitted if a connection to some port would be.
    Any,
}

impl Policy {
    pub const PUBLIC: Self = Self { public: true, allow: Vec::new(), deny: Vec::new() };

    /// Each connection and each lookup goes through them all.
    pub const MOST_RULES: usize = 4096;

    pub fn is_none(&self) -> bool {
        !self.public && self.allow.is_empty()
    }

    pub(crate) fn has_names(&self) -> bool {
        self.allow.iter().chain(&self.deny).any(|rule| !rule.is_range())
    }

    fn closest(&self, port: Port, fit: impl Fn(&Rule) -> Option<usize>) -> Option<Verdict<'_>> {
        let allowed = self.allow.iter().map(|rule| (rule, Ok(())));
        let denied = self.deny.iter().map(|rule| (rule, Err(Objection::Denied(rule))));
        let mut by_port = BTreeMap::new();
        for (rule, verdict) in allowed.chain(denied) {
            let Some(fit) = fit(rule) else { continue };
            if by_port.get(&rule.port()).is_none_or(|(closest, _)| fit >= *closest) {
                by_port.insert(rule.port(), (fit, verdict));
            }
        }
        let for_all_ports = by_port.remove(&None);
        by_port.retain(|_, (fit, _)| for_all_ports.is_none_or(|(closest, _)| *fit >= closest));
        let for_one_port = match port {
            Port::Exactly(port) => by_port.remove(&Some(port)),
            Port::Any => by_port.into_values().find(|(_, verdict)| verdict.is_ok()),
        };
        for_one_port.or(for_all_ports).map(|(_, verdict)| verdict)
    }

    fn unlisted(&self) -> Verdict<'_> {
        if self.public { Ok(()) } else { Err(Objection::NotListed) }
    }

    pub(crate) fn judge_name(&self, name: &str, port: Port) -> Verdict<'_> {
        self.closest(port, |rule| rule.fit_to_name(name)).unwrap_or(self.unlisted())
    }

    /// Whether a rule allows `name`, and not only `public`.
    pub(crate) fn lists(&self, name: &str, port: Port) -> bool {
        self.closest(port, |rule| rule.fit_to_name(name)) == Some(Ok(()))
    }

    /// Whether the verdict on a name may depend on the address that it has.
    pub(crate) fn denies_ranges(&self, port: Port) -> bool {
        self.deny.iter().filter(|rule| rule.is_range()).any(|rule| match (rule.port(), port) {
            (None, _) => true,
            (Some(own), Port::Exactly(port)) => own == port,
            (Some(_), Port::Any) => false,
        })
    }

    /// Whether a permitted name may lead on to `alias`. Its owner chose that, so it need not be listed.
    pub(crate) fn judge_alias(&self, alias: &str, port: Port) -> Verdict<'_> {
        self.closest(port, |rule| rule.fit_to_name(alias)).unwrap_or(Ok(()))
    }

    /// Whether `address` may be dialled, given the names by which the sandbox has come to know it.
    pub(crate) fn judge_address(&self, address: IpAddr, port: Port, names: &[String]) -> Verdict<'_> {
        let by_name = || names.iter().map(|name| self.judge_name(name, port)).reduce(Result::or);
        self.closest(port, |rule| rule.fit_to_address(address)).or_else(by_name).unwrap_or(self.unlisted())
    }

    /// Whether a connection to `address`, which was permitted, may ask there for `name`.
    pub(crate) fn judge_requested_host(&self, address: IpAddr, port: Port, name: &str) -> Verdict<'_> {
        self.closest(port, |rule| rule.fit_to_name(name))
            .unwrap_or_else(|| self.judge_address(address, port, &[]))
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        if self.public {
            parts.push("public".to_owned());
        } else if self.is_none() {
            parts.push("none".to_owned());
        }
        for (verb, rules) in [("allow", &self.allow), ("deny", &self.deny)] {
            if !rules.is_empty() {
                let rules: Vec<_> = rules.iter().map(Rule::to_string).collect();
                parts.push(format!("{verb} {}", rules.join(", ")));
            }
        }
        formatter.write_str(&parts.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{select, subsequence};
    use proptest::test_runner::RngSeed;

    use super::*;

    fn policy(public: bool, allow: &[&str], deny: &[&str]) -> Policy {
        let rules = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        Policy { public, allow: rules(allow), deny: rules(deny) }
    }

    fn reaches(policy: &Policy, address: &str, names: &[&str]) -> bool {
        let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        policy.judge_address(address.parse().unwrap(), Port::Exactly(443), &names).is_ok()
    }

    #[test]
    fn the_closest_rule_decides_and_a_tie_denies() {
        let policy = policy(false, &["*.a.test", "ok.x.a.test", "tie.test"], &["*.x.a.test", "tie.test"]);
        let names = ["b.a.test", "b.x.a.test", "ok.x.a.test", "tie.test", "other.test"];
        assert_eq!(
            names.map(|name| policy.judge_name(name, Port::Any).is_ok()),
            [true, false, true, false, false]
        );
    }

    #[test]
    fn a_port_narrows_a_rule_and_breaks_a_tie() {
        let allow = ["*.a.test:443", "b.test:443", "c.test", "d.test:443"];
        let policy = policy(false, &allow, &["x.a.test", "b.test", "c.test:80", "d.test:443"]);
        let ports = [Port::Any, Port::Exactly(443), Port::Exactly(80)];
        let verdicts = |name| ports.map(|port| policy.judge_name(name, port).is_ok());
        for name in ["y.a.test", "b.test", "c.test"] {
            assert_eq!(verdicts(name), [true, true, false], "{name}");
        }
        for name in ["x.a.test", "d.test"] {
            assert_eq!(verdicts(name), [false; 3], "{name}");
        }
    }

    #[test]
    fn an_allowed_name_opens_its_address_unless_a_range_denies_it() {
        let policy = policy(false, &["a.test", "198.51.100.0/24"], &["203.0.113.128/25"]);
        assert!(reaches(&policy, "203.0.113.1", &["b.test", "a.test"]));
        assert!(reaches(&policy, "198.51.100.1", &[]));
        assert!(!reaches(&policy, "203.0.113.1", &[]));
        assert!(!reaches(&policy, "203.0.113.1", &["b.test"]));
        assert!(!reaches(&policy, "203.0.113.200", &["a.test"]));
    }

    const RULES: &[&str] = &[
        "a.test",
        "*.a.test",
        "*.test",
        "b.a.test",
        "203.0.113.0/24",
        "203.0.113.1",
        "0.0.0.0/0",
        "a.test:443",
        "*.test:80",
        "203.0.113.1:443",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn one_more_denial_never_opens_anything(
            public: bool,
            allow in subsequence(RULES, 0..5),
            deny in subsequence(RULES, 0..5),
            more in select(RULES),
            address in select(&["203.0.113.1", "203.0.113.2", "198.51.100.1"][..]),
            names in subsequence(&["a.test", "b.a.test", "c.a.test", "other"][..], 0..3),
        ) {
            let (before, after) = (policy(public, &allow, &deny), policy(public, &allow, &[&deny[..], &[more]].concat()));
            prop_assert!(reaches(&before, address, &names) || !reaches(&after, address, &names));
            prop_assert!(!before.is_none() || !reaches(&before, address, &names));
        }
    }
}
