//! The certificate authority that a workspace's sandboxes trust for their secrets' hosts. No I/O.
//!
//! It has one key, so a fork, restored memory and a new server all agree with what a program has loaded. But each
//! sandbox gets a certificate of its own for that key, which is valid only for that sandbox's hosts.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use arenite_common::{Error, ErrorKind, Result, random_hex};
use arenite_egress::SitePattern;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, SerialNumber,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub const DAY: Duration = Duration::from_secs(86_400);

/// No host has this name. An empty list of names would permit them all.
const NO_HOST: &str = "invalid";

pub struct Authority(KeyPair);

fn failed(cause: rcgen::Error) -> Error {
    ErrorKind::Internal.error(format!("cannot make a certificate for a secret's host: {cause}"))
}

fn parameters(names: Vec<String>, organisation: &str, days: u32) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names).map_err(failed)?;
    parameters.serial_number = Some(SerialNumber::from_slice(random_hex::<9>().as_bytes()));
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::OrganizationName, organisation);
    parameters.not_before = (SystemTime::now() - DAY).into();
    parameters.not_after = (SystemTime::now() + DAY * days).into();
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(parameters)
}

fn own_parameters() -> Result<CertificateParams> {
    let mut own = parameters(Vec::new(), "Arenite", 10 * 365)?;
    own.distinguished_name.push(DnType::CommonName, "Arenite authority for secrets");
    own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(own)
}

impl Authority {
    pub fn new_key() -> Result<Vec<u8>> {
        Ok(KeyPair::generate().map_err(failed)?.serialize_der())
    }

    pub fn with_key(key: &[u8]) -> Result<Self> {
        Ok(Self(KeyPair::try_from(key).map_err(failed)?))
    }

    /// In PEM.
    pub fn own_certificate(&self, sites: &[SitePattern]) -> Result<String> {
        let mut domains: BTreeSet<_> =
            sites.iter().filter(|it| it.is_tls()).map(SitePattern::domain).collect();
        if domains.is_empty() {
            domains.insert(NO_HOST);
        }
        let all_addresses = [CidrSubnet::V4([0; 4], [0; 4]), CidrSubnet::V6([0; 16], [0; 16])];
        let mut own = own_parameters()?;
        own.name_constraints = Some(NameConstraints {
            permitted_subtrees: domains.into_iter().map(|it| GeneralSubtree::DnsName(it.into())).collect(),
            excluded_subtrees: all_addresses.map(GeneralSubtree::IpAddress).into(),
        });
        Ok(own.self_signed(&self.0).map_err(failed)?.pem())
    }

    /// It is valid for a week.
    pub fn issue(&self, host: &str) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
        let mut leaf = parameters(vec![host.into()], "A host of an Arenite secret", 7)?;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(failed)?;
        let certificate = leaf.signed_by(&key, &Issuer::new(own_parameters()?, &self.0)).map_err(failed)?;
        Ok((certificate.into(), PrivateKeyDer::Pkcs8(key.serialize_der().into())))
    }
}
