//! Where a proxy is, and how to speak to it. A sandbox's record holds this, so a new field needs a default.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proxy {
    pub protocol: ProxyProtocol,
    /// A name in lower case, or an address without brackets.
    pub host: String,
    pub port: u16,
    pub login: Option<Login>,
    pub tls: Option<ProxyTls>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProxyProtocol {
    Http,
    Socks5,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}

/// For the connection to the proxy itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProxyTls {
    /// The name in its certificate, if that is not its host.
    pub server_name: Option<String>,
    /// PEM certificates, in place of the system's authorities.
    pub authorities: Option<String>,
}

impl Proxy {
    /// Reads a value such as `HTTPS_PROXY` has. The error never repeats it, since it may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FIX: &str = "write http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT";
        let text = text.trim();
        let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
        let url = url.map_err(|_| FIX)?;
        let (protocol, tls) = match url.scheme() {
            "http" => (ProxyProtocol::Http, None),
            "https" => (ProxyProtocol::Http, Some(ProxyTls::default())),
            "socks5" | "socks5h" => (ProxyProtocol::Socks5, None),
            _ => return Err(FIX),
        };
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = match url.username() {
            "" => None,
            user => Some(Login { user: decode(user), password: decode(url.password().unwrap_or_default()) }),
        };
        let host = url.host_str().ok_or(FIX)?.trim_matches(['[', ']']).to_ascii_lowercase();
        Ok(Self { protocol, host, port: url.port_or_known_default().unwrap_or(1080), login, tls })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_curl_reads_it_and_its_password_is_never_printed() {
        let proxy = Proxy::parse(" me:p%40ss@Proxy.Test:3128/ ").unwrap();
        assert_eq!(
            (proxy.protocol, proxy.host.as_str(), proxy.port),
            (ProxyProtocol::Http, "proxy.test", 3128)
        );
        assert!(!format!("{proxy:?}").contains("p@ss"));
        assert_eq!(proxy.login.unwrap().password, "p@ss");
        let proxy = Proxy::parse("SOCKS5H://[::1]").unwrap();
        assert_eq!((proxy.protocol, proxy.host.as_str(), proxy.port), (ProxyProtocol::Socks5, "::1", 1080));
        assert!(Proxy::parse("socks4://proxy.test").is_err());
    }
}
