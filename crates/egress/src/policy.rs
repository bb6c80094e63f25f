//! Which destinations a sandbox may reach. No I/O.
//!
//! Among the rules that fit, the closest decides, and a tie denies. Whether an address is public at
//! all is a separate question, which only the operator has a say in.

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

impl Policy {
    pub const PUBLIC: Self = Self { public: true, allow: Vec::new(), deny: Vec::new() };

    /// Each connection and each lookup goes through them all.
    pub const MOST_RULES: usize = 4096;

    pub fn is_none(&self) -> bool {
        !self.public && self.allow.is_empty()
    }

    pub(crate) fn has_names(&self) -> bool {
        self.allow.iter().chain(&self.deny).any(|rule| !matches!(rule, Rule::Range(_)))
    }

    fn closest(&self, fit: impl Fn(&Rule) -> Option<usize>) -> Option<Verdict<'_>> {
        let allowed = self.allow.iter().filter_map(|rule| Some((fit(rule)?, Ok(()))));
        let denied = self.deny.iter().filter_map(|rule| Some((fit(rule)?, Err(Objection::Denied(rule)))));
        // Of equals, this takes the last.
        allowed.chain(denied).max_by_key(|(fit, _)| *fit).map(|(_, verdict)| verdict)
    }

    fn unlisted(&self) -> Verdict<'_> {
        if self.public { Ok(()) } else { Err(Objection::NotListed) }
    }

    /// Whether `name` may be looked up.
    pub(crate) fn judge_name(&self, name: &str) -> Verdict<'_> {
        self.closest(|rule| rule.fit_to_name(name)).unwrap_or(self.unlisted())
    }

    /// Whether a permitted name may lead on to `alias`. Its owner chose that, so it need not be listed.
    pub(crate) fn judge_alias(&self, alias: &str) -> Verdict<'_> {
        self.closest(|rule| rule.fit_to_name(alias)).unwrap_or(Ok(()))
    }

    /// Whether `address` may be dialled, given the names by which the sandbox has come to know it.
    pub(crate) fn judge_address(&self, address: IpAddr, names: &[String]) -> Verdict<'_> {
        let by_name = || names.iter().map(|name| self.judge_name(name)).reduce(Result::or);
        self.closest(|rule| rule.fit_to_address(address)).or_else(by_name).unwrap_or(self.unlisted())
    }

    /// Whether a connection to `address`, which was permitted, may ask there for `name`.
    pub(crate) fn judge_requested_host(&self, address: IpAddr, name: &str) -> Verdict<'_> {
        self.closest(|rule| rule.fit_to_name(name)).unwrap_or_else(|| self.judge_address(address, &[]))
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
        policy.judge_address(address.parse().unwrap(), &names).is_ok()
    }

    #[test]
    fn the_closest_rule_decides_and_a_tie_denies() {
        let policy = policy(false, &["*.a.test", "ok.x.a.test", "tie.test"], &["*.x.a.test", "tie.test"]);
        let names = ["b.a.test", "b.x.a.test", "ok.x.a.test", "tie.test", "other.test"];
        assert_eq!(names.map(|name| policy.judge_name(name).is_ok()), [true, false, true, false, false]);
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

    const RULES: &[&str] =
        &["a.test", "*.a.test", "*.test", "b.a.test", "203.0.113.0/24", "203.0.113.1", "0.0.0.0/0"];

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
