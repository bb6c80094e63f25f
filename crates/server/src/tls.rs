//! The server's certificate: the operator's, or one from a local authority made at the first start.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arenite_common::{DataDir, Error, Result, write_private};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::compat::e2b::LOCAL_DOMAIN;
use crate::config::Config;
use crate::error::failed;

pub const ROOTS_FILE: &str = "roots.pem";
const AUTHORITY_FILE: &str = "authority.pem";
const AUTHORITY_KEY_FILE: &str = "authority.key";

const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

const DAY: Duration = Duration::from_secs(86_400);

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// For the server and for clients.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but unlike the other provider it needs no cmake"
)]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Also writes the roots that a client needs in order to trust it.
pub fn acceptor(data: &DataDir, config: &Config) -> Result<TlsAcceptor> {
    let ((chain, key), trusted) = match &config.certificate {
        Some((chain, key)) => operators(chain, key)?,
        None => local(data, config).map_err(|cause| {
            failed(format_args!("make a certificate with the authority in {:?}", data.path()), cause)
        })?,
    };
    let mut tls = rustls::ServerConfig::builder_with_provider(cryptography().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|cause| {
            Error::invalid(format!(
                "cannot use the certificate with its key: {cause}; check --tls-cert and --tls-key"
            ))
        })?;
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let roots =
        [SYSTEM_ROOTS.iter().find_map(|path| fs::read(path).ok()).unwrap_or_default(), trusted.into()]
            .join(&b'\n');
    if !fs::read(data.join(ROOTS_FILE)).is_ok_and(|current| current == roots) {
        write_private(&data.join(ROOTS_FILE), &roots)
            .map_err(|cause| failed("write the trusted roots", cause))?;
    }
    Ok(Arc::new(tls).into())
}

/// The identity, and the certificates alone as text: one file may hold the key too.
fn operators(chain: &Path, key: &Path) -> Result<(Identity, String)> {
    let unusable = |path: &Path, option: &str, cause: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot use {path:?}: {cause}; give {option} a PEM file"))
    };
    let read = |path, option| {
        let text = fs::read_to_string(path).map_err(|cause| unusable(path, option, &cause))?;
        Ok::<_, Error>(arenite_common::text::decode(text.as_bytes()).replace('\r', ""))
    };
    let text = read(chain, "--tls-cert")?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|cause| unusable(chain, "--tls-cert", &cause))?;
    if certificates.is_empty() {
        return Err(unusable(chain, "--tls-cert", &"it holds no certificate"));
    }
    let key = PrivateKeyDer::from_pem_slice(read(key, "--tls-key")?.as_bytes())
        .map_err(|cause| unusable(key, "--tls-key", &cause))?;
    let blocks = text
        .split_inclusive("-----END CERTIFICATE-----")
        .filter_map(|part| Some(&part[part.find("-----BEGIN CERTIFICATE-----")?..]));
    Ok(((certificates, key), blocks.map(|block| format!("{block}\n")).collect()))
}

/// A fresh certificate for this start, and the authority as text.
fn local(data: &DataDir, config: &Config) -> Result<(Identity, String), Box<dyn std::error::Error>> {
    let mut authority = parameters("Arenite local authority", Vec::new(), 20 * 365)?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    // The certificate is written last, so a key without one was never trusted by anybody.
    if !data.join(AUTHORITY_FILE).exists() {
        let key = KeyPair::generate()?;
        write_private(&data.join(AUTHORITY_KEY_FILE), key.serialize_pem().as_bytes())?;
        write_private(&data.join(AUTHORITY_FILE), authority.self_signed(&key)?.pem().as_bytes())?;
    }
    let issuer =
        Issuer::new(authority, KeyPair::from_pem(&fs::read_to_string(data.join(AUTHORITY_KEY_FILE))?)?);

    // Apple's clients refuse a certificate that lasts much longer.
    let mut leaf = parameters("Arenite server", server_names(config), 800)?;
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let identity =
        (vec![leaf.signed_by(&key, &issuer)?.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    Ok((identity, fs::read_to_string(data.join(AUTHORITY_FILE))?))
}

fn server_names(config: &Config) -> Vec<String> {
    let mut names = vec!["localhost".into(), "127.0.0.1".into(), "::1".into(), format!("*.{LOCAL_DOMAIN}")];
    if !config.listen.ip().is_unspecified() {
        names.push(config.listen.ip().to_string());
    }
    names.extend(config.tls_names.clone());
    if let Some(domain) = &config.publish_domain {
        names.push(format!("*.{}", domain.name));
    }
    names.sort();
    names.dedup();
    names
}

fn parameters(common_name: &str, names: Vec<String>, days: u32) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.not_before = (SystemTime::now() - DAY).into();
    parameters.not_after = (SystemTime::now() + DAY * days).into();
    Ok(parameters)
}
