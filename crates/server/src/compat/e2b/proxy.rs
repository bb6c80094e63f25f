//! The SOCKS5 proxy that a sandbox's outbound connections may be sent through.

use arenite_common::Result;
use arenite_sandbox::network::{Login, Proxy, ProxyProtocol, ProxyTls};
use serde::Deserialize;
use serde_json::{Value, json};

use super::state::E2bState;
use crate::request::invalid;

/// SOCKS5 gives a name or a password one byte for its length.
const LONGEST_LOGIN: usize = 255;
const LONGEST_AUTHORITIES: usize = 8192;

#[derive(Deserialize)]
pub struct EgressProxy {
    address: String,
    username: Option<String>,
    password: Option<String>,
    tls: Option<Tls>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tls {
    enabled: bool,
    server_name: Option<String>,
    ca_cert: Option<String>,
}

impl EgressProxy {
    /// Fails unless the server may connect to it.
    pub async fn check(self, e2b: &E2bState) -> Result<Proxy> {
        let proxy = self.into_proxy()?;
        proxy.check_tls().map_err(|cause| invalid("egressProxy.tls", cause))?;
        e2b.node.check_proxy(&proxy).await.map_err(|error| invalid("egressProxy.address", error))?;
        Ok(proxy)
    }

    fn into_proxy(self) -> Result<Proxy> {
        let (host, port) = self.address.trim().rsplit_once(':').unwrap_or_default();
        let (1..=253, Ok(port @ 1..)) = (host.len(), port.parse()) else {
            return Err(invalid(
                "egressProxy.address",
                "write a host and a port, such as proxy.example.com:1080",
            ));
        };
        let (user, password) = (self.username.unwrap_or_default(), self.password.unwrap_or_default());
        let login = match (user.len(), password.len()) {
            (0, 0) => None,
            (1..=LONGEST_LOGIN, 1..=LONGEST_LOGIN) => Some(Login { user, password }),
            _ => {
                let fix =
                    format!("give both a username and a password, each of at most {LONGEST_LOGIN} bytes");
                return Err(invalid("egressProxy", fix));
            }
        };
        let tls = match self.tls {
            Some(Tls { enabled: true, server_name, ca_cert }) => {
                if ca_cert.as_ref().is_some_and(|pem| pem.len() > LONGEST_AUTHORITIES) {
                    return Err(invalid(
                        "egressProxy.tls.caCert",
                        format_args!("it is over {LONGEST_AUTHORITIES} bytes"),
                    ));
                }
                Some(ProxyTls { server_name, authorities: ca_cert })
            }
            _ => None,
        };
        Ok(Proxy { protocol: ProxyProtocol::Socks5, host: host.to_ascii_lowercase(), port, login, tls })
    }
}

/// Without its password and its authorities.
pub fn describe(proxy: &Proxy) -> Value {
    let mut described = json!({"address": format!("{}:{}", proxy.host, proxy.port)});
    if let Some(login) = &proxy.login {
        described["username"] = login.user.as_str().into();
    }
    if let Some(tls) = &proxy.tls {
        described["tls"] = json!({"enabled": true});
        if let Some(name) = &tls.server_name {
            described["tls"]["serverName"] = name.as_str().into();
        }
    }
    described
}
