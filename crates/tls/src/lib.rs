//! Which certificates a remote server may have: those of the system's authorities, and those that the user names.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{env, fs, io};

use arenite_common::text;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Where distributions keep all of their authorities in one file.
pub const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Trusts the system's authorities, `SSL_CERT_FILE`, `SSL_CERT_DIR`, and the `.crt` files in `more_folders`.
pub fn client_config(more_folders: Vec<PathBuf>) -> io::Result<ClientConfig> {
    config_with(more_folders, OnceLock::new())
}

/// Trusts the certificates in `pem`, and no others.
pub fn client_config_trusting_only(pem: &str) -> io::Result<ClientConfig> {
    let named = parse(pem.into());
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(named.iter().cloned());
    if authorities.is_empty() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it has no PEM certificate"));
    }
    config_with(Vec::new(), Trusted { authorities, named }.into())
}

fn config_with(more_folders: Vec<PathBuf>, trusted: OnceLock<Trusted>) -> io::Result<ClientConfig> {
    #[allow(deprecated, reason = "unlike the other provider, ring needs no cmake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Verifier { more_folders, algorithms: provider.signature_verification_algorithms, trusted };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?.dangerous();
    Ok(builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

/// Why a certificate was refused, and what to do about it.
pub fn explain(refusal: &CertificateError) -> String {
    if !matches!(refusal, CertificateError::UnknownIssuer | CertificateError::BadSignature) {
        return format!("its certificate is not valid: {refusal}");
    }
    match variable("SSL_CERT_FILE") {
        None => {
            "no known authority has signed its certificate; name a file with the authority's certificate, \
                 or its own, in SSL_CERT_FILE"
                .into()
        }
        Some(file) if read(&file).is_empty() => format!(
            "no known authority has signed its certificate, and SSL_CERT_FILE names {file:?}, which cannot be \
             read or has no PEM certificate"
        ),
        Some(file) => format!(
            "no known authority has signed its certificate, nor has any in {file:?} (SSL_CERT_FILE); add it there"
        ),
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(Into::into)
}

fn read(file: &Path) -> Vec<CertificateDer<'static>> {
    parse(fs::read(file).unwrap_or_default())
}

fn parse(pem: Vec<u8>) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(&text::normalise(pem)).flatten().collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}

#[derive(Debug)]
struct Trusted {
    authorities: RootCertStore,
    /// Those that the user has named. A server may have one of them as its own.
    named: Vec<CertificateDer<'static>>,
}

impl Trusted {
    fn load(more_folders: &[PathBuf]) -> Self {
        let mut files = Vec::from_iter(variable("SSL_CERT_FILE"));
        for folder in env::split_paths(&env::var_os("SSL_CERT_DIR").unwrap_or_default()) {
            files.extend(files_in(&folder));
        }
        for folder in more_folders {
            files
                .extend(files_in(folder).into_iter().filter(|file| file.extension() == Some("crt".as_ref())));
        }
        let named: Vec<_> = files.iter().flat_map(|file| read(file)).collect();
        let mut bundles = SYSTEM_BUNDLES.iter().map(|file| read(file.as_ref()));
        let system = bundles.find(|bundle| !bundle.is_empty()).unwrap_or_default();
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(system.into_iter().chain(named.iter().cloned()));
        Self { authorities, named }
    }
}

#[derive(Debug)]
struct Verifier {
    more_folders: Vec<PathBuf>,
    algorithms: WebPkiSupportedAlgorithms,
    /// Loaded on first use, since that takes longer than a small pull without TLS.
    trusted: OnceLock<Trusted>,
}

/// `openssl req -x509` marks a self-signed certificate as an authority's, which webpki refuses for a server. It
/// reports either error only for a certificate whose dates it has accepted.
fn lacks_only_an_issuer(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(other)) => {
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        _ => false,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trusted { authorities, named } = self.trusted.get_or_init(|| Trusted::load(&self.more_folders));
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, authorities, intermediates, now, algorithms)
        {
            Err(error) if lacks_only_an_issuer(&error) => {
                if !named.iter().any(|trusted| trusted.as_ref() == certificate.as_ref()) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
            }
            outcome => outcome?,
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
