//! Network settings, and the policy that they come to.

use arenite_common::Result;
use arenite_sandbox::network::{IpNet, Policy, Proxy, Rule, parse_range};
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::error::{ApiResult, unsupported};
use super::extract::Named;
use super::header_rules::{self, Rules};
use super::proxy::EgressProxy;
use super::settings::E2bSettings;
use super::state::E2bState;
use crate::request::{self, invalid};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    #[serde(rename = "allow_internet_access")]
    pub internet: Option<bool>,
    pub allow_public_traffic: Option<bool>,
    pub mask_request_host: Option<String>,
    expose_localhost_ports: Option<bool>,
    pub rules: Option<Rules>,
    egress_proxy: Option<EgressProxy>,
    dns_servers: Value,
}

/// Whether an option was given more than an empty value.
pub fn is_asked(option: &Value) -> bool {
    match option {
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_asked),
        other => !other.is_null(),
    }
}

impl Network {
    pub async fn take_proxy(&mut self, e2b: &E2bState) -> Result<Option<Proxy>> {
        match self.egress_proxy.take() {
            Some(proxy) => Ok(Some(proxy.check(e2b).await?)),
            None => Ok(None),
        }
    }

    /// Settings that have the outbound rules, and nothing else.
    pub fn outbound(&self) -> ApiResult<E2bSettings> {
        let refused = [
            (is_asked(&self.dns_servers), "chosen DNS servers", "names are resolved by the host's"),
            (
                self.expose_localhost_ports == Some(false),
                "hidden localhost ports",
                "set allowPublicTraffic to false",
            ),
        ];
        if let Some((_, what, instead)) = refused.into_iter().find(|(asked, ..)| *asked) {
            return Err(unsupported(what, instead));
        }
        if self
            .mask_request_host
            .as_ref()
            .is_some_and(|host| host.len() > 255 || HeaderValue::from_str(host).is_err())
        {
            return Err(invalid("maskRequestHost", "write a host, such as localhost:${PORT}").into());
        }
        let allow = self.allow_out.clone().unwrap_or_default();
        let deny = self.deny_out.clone().unwrap_or_default();
        if allow.len() + deny.len() > Policy::MOST_RULES {
            return Err(invalid(
                "allowOut and denyOut",
                format_args!("give at most {} rules", Policy::MOST_RULES),
            )
            .into());
        }
        Ok(E2bSettings { allow, deny, internet: self.internet, ..E2bSettings::default() })
    }
}

impl E2bSettings {
    /// For E2B, what is allowed beats what is denied. In a policy, the more specific rule wins.
    pub fn policy(&self) -> Result<Policy> {
        let rule =
            |text: &String| text.parse().map_err(|fix| invalid("allowOut", format_args!("{text:?}: {fix}")));
        let range = |text: &String| {
            parse_range(text).map_err(|fix| invalid("denyOut", format_args!("{text:?}: {fix}")))
        };
        let allow = self.allow.iter().map(rule).collect::<Result<Vec<Rule>>>()?;
        let deny = self.deny.iter().map(range).collect::<Result<Vec<_>>>()?;
        let is_all = |range: &IpNet| matches!(range, IpNet::V4(_)) && range.prefix_len() == 0;
        let public = self.internet != Some(false) && !deny.iter().any(is_all);
        let is_needed = |range: &IpNet| {
            public && !allow.iter().any(|it| matches!(it, Rule::Range(wider) if wider.contains(range)))
        };
        Ok(Policy { public, deny: deny.into_iter().filter(is_needed).map(Rule::Range).collect(), allow })
    }
}

pub async fn replace(
    State(e2b): State<E2bState>,
    Named(sandbox): Named,
    body: Body,
) -> ApiResult<StatusCode> {
    let mut network: Network = request::json(body).await?;
    let proxy = network.take_proxy(&e2b).await?;
    let new = network.outbound()?;
    let policy = new.policy()?;
    let header_rules = header_rules::read(network.rules.as_ref())?;
    e2b.check_policy(&policy, Some(sandbox.record().settings.backend))?;
    sandbox
        .change(move |settings| {
            E2bSettings {
                allow: new.allow,
                deny: new.deny,
                internet: new.internet,
                ..E2bSettings::of(settings)
            }
            .store_in(&mut settings.notes);
            settings.network = policy;
            settings.proxy = proxy;
            settings.header_rules = header_rules;
        })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(allow: &[&str], deny: &[&str]) -> String {
        let [allow, deny] = [allow, deny].map(|texts| texts.iter().map(|text| text.to_string()).collect());
        E2bSettings { allow, deny, ..E2bSettings::default() }.policy().unwrap().to_string()
    }

    #[test]
    fn what_is_allowed_beats_what_is_denied() {
        assert_eq!(policy(&["a.test"], &["0.0.0.0/0"]), "allow a.test");
        assert_eq!(policy(&["8.0.0.0/8"], &["8.8.8.8", "9.9.9.9"]), "public; allow 8.0.0.0/8; deny 9.9.9.9");
        assert_eq!(policy(&[], &["0.0.0.0/0"]), "none");
    }
}
