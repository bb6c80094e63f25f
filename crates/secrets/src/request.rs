//! Checks where a request says that it goes, and puts the values into its headers. No I/O.

use arenite_catalog::RuleHeader;
use arenite_egress::Site;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hyper::HeaderMap;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_LENGTH, HOST, HeaderName, HeaderValue, SEC_WEBSOCKET_EXTENSIONS,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use memchr::memmem;

use crate::access::{Value, Values};
use crate::checks::{is_about_transport, is_taken_apart};

/// Of one request. Each can grow to the longest value.
pub const MOST_PLACEHOLDERS: usize = 64;

pub struct TooManyPlaceholders;

/// Whether the request names a host, and none but `site`. Many sites can share a server and a certificate.
pub fn is_for(site: &Site, request: &Parts) -> bool {
    let is_site = |named: &Authority| {
        let port = named.as_str().strip_prefix(named.host());
        named.host().trim_end_matches('.').eq_ignore_ascii_case(&site.host)
            && port.is_some_and(|port| port.is_empty() || port == format!(":{}", site.port))
    };
    let mut named = Vec::from_iter(request.uri.authority().cloned());
    for header in request.headers.get_all(HOST) {
        let Ok(authority) = Authority::try_from(header.as_bytes()) else { return false };
        named.push(authority);
    }
    !named.is_empty() && named.iter().all(is_site)
}

/// Takes away any wish for another protocol, but for a WebSocket. Returns whether it asks for that.
pub fn keep_only_websocket_upgrade(headers: &mut HeaderMap) -> bool {
    let Some(upgrade) = headers.remove(UPGRADE) else { return false };
    if !upgrade.as_bytes().eq_ignore_ascii_case(b"websocket") {
        return false;
    }
    headers.insert(UPGRADE, upgrade);
    // The usual one compresses messages.
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    true
}

/// So that the host cannot see the request end elsewhere than we do.
pub fn keep_one_length(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
}

pub fn ask_for_no_compression(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    if let Some(accepted) = headers.get_mut("grpc-accept-encoding") {
        *accepted = HeaderValue::from_static("identity");
    }
}

/// What has been done to a request's headers.
#[derive(Default)]
pub struct Filled {
    pub used: Vec<Value>,
    /// Each Basic login that has a value in it now, with the one that the sandbox sent.
    pub logins: Vec<(String, String)>,
    /// The rules' headers that were left out, since one of their secrets is gone or is not for this host.
    pub left_out: Vec<String>,
    count: usize,
}

/// It is kept out of HTTP/2's table of headers, where the sandbox's own headers would be compressed against it.
fn sensitive(bytes: &[u8]) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(bytes).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl Filled {
    pub fn fill(headers: &mut HeaderMap, values: &Values) -> Result<Self, TooManyPlaceholders> {
        let mut filled = Self::default();
        // What a rule replaces is not sent, and so is no use of a secret.
        let has_rule = |name: &HeaderName| {
            values.rule_headers.iter().any(|header| header.name.eq_ignore_ascii_case(name.as_str()))
        };
        for (name, header) in headers.iter_mut() {
            if is_about_transport(name) || is_taken_apart(name) || has_rule(name) {
                continue;
            }
            let new = match filled.fill_login(header, &values.granted)? {
                Some(login) => Some(login),
                None => filled.fill_text(header.as_bytes(), &values.granted)?,
            };
            if let Some(new) = new.as_deref().and_then(sensitive) {
                *header = new;
            }
        }
        for header in &values.rule_headers {
            filled.apply_rule(headers, header, &values.of_rules)?;
        }
        Ok(filled)
    }

    fn apply_rule(
        &mut self,
        headers: &mut HeaderMap,
        rule: &RuleHeader,
        values: &[Value],
    ) -> Result<(), TooManyPlaceholders> {
        let Ok(name) = HeaderName::from_bytes(rule.name.as_bytes()) else { return Ok(()) };
        let was_sent = headers.get_all(&name).iter().eq([rule.value.as_str()]);
        headers.remove(&name);
        if rule.only_if_sent && !was_sent {
            return Ok(());
        }
        if !rule.placeholders.keys().all(|wanted| values.iter().any(|value| value.placeholder == *wanted)) {
            self.left_out.push(rule.name.clone());
            return Ok(());
        }
        let text = self.fill_text(rule.value.as_bytes(), values)?;
        if let Some(value) = sensitive(text.as_deref().unwrap_or(rule.value.as_bytes())) {
            headers.insert(name, value);
        }
        Ok(())
    }

    /// `None` unless it is a Basic login with a placeholder in it.
    fn fill_login(
        &mut self,
        header: &HeaderValue,
        values: &[Value],
    ) -> Result<Option<Vec<u8>>, TooManyPlaceholders> {
        let Some((scheme, sent)) = header.to_str().unwrap_or_default().split_once(' ') else {
            return Ok(None);
        };
        if !scheme.eq_ignore_ascii_case("basic") {
            return Ok(None);
        }
        let sent = sent.trim();
        let Ok(login) = STANDARD_NO_PAD.decode(sent.trim_end_matches('=')) else { return Ok(None) };
        let Some(login) = self.fill_text(&login, values)? else { return Ok(None) };
        let encoded = STANDARD.encode(login);
        let header = format!("{scheme} {encoded}");
        self.logins.push((encoded, sent.into()));
        Ok(Some(header.into()))
    }

    /// `None` if it has no placeholder.
    fn fill_text(&mut self, text: &[u8], values: &[Value]) -> Result<Option<Vec<u8>>, TooManyPlaceholders> {
        let (mut output, mut rest) = (Vec::new(), text);
        loop {
            let found =
                values.iter().filter_map(|it| Some((memmem::find(rest, it.placeholder.as_bytes())?, it)));
            let Some((start, value)) = found.min_by_key(|(start, _)| *start) else { break };
            self.count += 1;
            if self.count > MOST_PLACEHOLDERS {
                return Err(TooManyPlaceholders);
            }
            if !self.used.iter().any(|used| used.secret == value.secret) {
                self.used.push(value.clone());
            }
            output.extend_from_slice(&rest[..start]);
            output.extend_from_slice(value.text.as_bytes());
            rest = &rest[start + value.placeholder.len()..];
        }
        if output.is_empty() {
            return Ok(None);
        }
        output.extend_from_slice(rest);
        Ok(Some(output))
    }
}
