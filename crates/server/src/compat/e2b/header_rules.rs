//! The `rules` of a sandbox's network, which give its HTTPS requests headers.

use std::collections::BTreeMap;

use arenite_catalog::{HeaderRule, RuleHeader};
use arenite_node::check_header;
use arenite_sandbox::network::SitePattern;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::error::{ApiResult, unsupported};
use crate::request::invalid;

/// A secret's handle and a `}` follow.
pub const PLACEHOLDER_START: &str = "${e2b.secrets.";
/// No secret's name has a dot.
pub const RANDOM_HANDLE_START: &str = "v2.";
const IDENTITY_START: &str = "${e2b.identity.";

const MOST_HOSTS: usize = 256;
const MOST_BYTES: usize = 64 << 10;
const MOST_PLACEHOLDERS_FOR_A_HOST: usize = 64;

/// By host.
pub type Rules = BTreeMap<String, Option<Vec<Rule>>>;

#[derive(Deserialize)]
pub struct Rule {
    transform: Option<Transform>,
}

#[derive(Deserialize)]
struct Transform {
    headers: Option<BTreeMap<String, String>>,
}

fn read_header(name: &str, value: &str) -> ApiResult<RuleHeader> {
    check_header(name, value).map_err(|fix| invalid("rules", format_args!("{name:.100}: {fix}")))?;
    if value.contains(IDENTITY_START) {
        return Err(unsupported("workload identities (iam)", "keep a token in a secret"));
    }
    let mut placeholders = BTreeMap::new();
    for rest in value.split(PLACEHOLDER_START).skip(1) {
        let Some((handle, _)) = rest.split_once('}') else {
            return Err(
                invalid("rules", format_args!("{name:.100}: a placeholder lacks its closing brace")).into()
            );
        };
        placeholders.insert(format!("{PLACEHOLDER_START}{handle}}}"), handle.to_ascii_lowercase());
    }
    Ok(RuleHeader {
        name: name.into(),
        value: value.trim_matches([' ', '\t']).into(),
        only_if_sent: placeholders.values().any(|handle| handle.starts_with(RANDOM_HANDLE_START)),
        placeholders,
    })
}

fn read_rule(host: &str, rules: &[Rule]) -> ApiResult<HeaderRule> {
    let pattern = host.parse().ok().filter(SitePattern::is_tls);
    let fix = "write a name, such as api.example.com or *.example.com";
    let pattern = pattern.ok_or_else(|| invalid("rules", format_args!("{host:.100}: {fix}")))?;
    let mut headers: Vec<RuleHeader> = Vec::new();
    for (name, value) in rules.iter().filter_map(|rule| rule.transform.as_ref()?.headers.as_ref()).flatten() {
        let header = read_header(name, value)?;
        if let Some(index) = headers.iter().position(|earlier| earlier.name.eq_ignore_ascii_case(name))
            && (headers.remove(index).only_if_sent || header.only_if_sent)
        {
            let fix = "a header that has a randomized placeholder can be set only once for a host";
            return Err(invalid("rules", format_args!("{name:.100}: {fix}")).into());
        }
        headers.push(header);
    }
    let placeholders: usize = headers.iter().map(|it| it.value.matches(PLACEHOLDER_START).count()).sum();
    if placeholders > MOST_PLACEHOLDERS_FOR_A_HOST {
        let fix = format!("{pattern} has over {MOST_PLACEHOLDERS_FOR_A_HOST} placeholders");
        return Err(invalid("rules", fix).into());
    }
    Ok(HeaderRule { host: pattern, headers })
}

pub fn read(rules: Option<&Rules>) -> ApiResult<Vec<HeaderRule>> {
    let Some(rules) = rules else { return Ok(Vec::new()) };
    let transforms = rules.values().flatten().flatten().filter_map(|rule| rule.transform.as_ref());
    let headers = transforms.filter_map(|transform| transform.headers.as_ref()).flatten();
    let bytes: usize = headers.map(|(name, value)| name.len() + value.len() + 16).sum();
    if rules.len() > MOST_HOSTS || bytes > MOST_BYTES {
        return Err(
            invalid("rules", format_args!("give at most {MOST_HOSTS} hosts, and 64 KiB of headers")).into()
        );
    }
    rules.iter().map(|(host, rules)| read_rule(host, rules.as_deref().unwrap_or_default())).collect()
}

/// A header with a randomized placeholder is left out, as that is a credential of sorts.
pub fn view(rules: &[HeaderRule]) -> Value {
    let mut view = Map::new();
    for rule in rules {
        let shown = rule.headers.iter().filter(|header| !header.only_if_sent);
        let headers: BTreeMap<_, _> = shown.map(|header| (&header.name, &header.value)).collect();
        let list = if headers.is_empty() { json!([]) } else { json!([{"transform": {"headers": headers}}]) };
        view.insert(rule.host.to_string(), list);
    }
    view.into()
}
