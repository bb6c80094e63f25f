//! The key that encrypts what is stored, and its file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use arenite_common::{DataDir, Error, ErrorKind, Result, plain, random_hex, text, write_private};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SecureRandom, SystemRandom};

pub const VARIABLE: &str = "ARENITE_SECRETS_KEY_FILE";
const IN_DATA_FOLDER: &str = "secrets.key";
const SHORTEST: usize = 32;
const LONGEST: usize = 4096;

pub fn locate(data: &DataDir) -> PathBuf {
    match std::env::var_os(VARIABLE) {
        Some(path) if !path.is_empty() => path.into(),
        _ => data.join(IN_DATA_FOLDER),
    }
}

/// Of several processes that try at once, one succeeds, and all read its key.
pub fn create_file(path: &Path) -> Result<()> {
    let staging = path.with_added_extension(random_hex::<8>());
    let create = || {
        write_private(&staging, format!("{}\n", random_hex::<32>()).as_bytes())?;
        let linked = fs::hard_link(&staging, path);
        fs::remove_file(&staging)?;
        match linked {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
            _ => File::open(Path::new(".").join(path).with_file_name("."))?.sync_all(),
        }
    };
    create()
        .map_err(|cause| Error::invalid(format!("cannot make the secrets' key {path:?}: {}", plain(&cause))))
}

pub struct Key(LessSafeKey);

impl Key {
    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let unusable = |why: &str| Error::invalid(format!("cannot use the secrets' key {path:?}: {why}"));
        let mut content = Vec::new();
        match File::open(path).and_then(|file| file.take(LONGEST as u64 + 1).read_to_end(&mut content)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(cause) => return Err(unusable(&plain(&cause))),
            Ok(_) => {}
        }
        let content = text::without_bom(&content);
        let content = content.trim_ascii();
        if !(SHORTEST..LONGEST).contains(&content.len()) {
            return Err(unusable(
                "it must have from 32 to 4,000 characters; `openssl rand -hex 32` makes one",
            ));
        }
        let extracted = Salt::new(HKDF_SHA256, b"arenite secrets").extract(content);
        let expanded =
            extracted.expand(&[b"at rest"], &AES_256_GCM).map_err(|_| unusable("it gives no key"))?;
        Ok(Some(Self(LessSafeKey::new(UnboundKey::from(expanded)))))
    }

    /// It can be decrypted only for the same `purpose`.
    pub fn encrypt(&self, purpose: &str, content: &[u8]) -> Result<Vec<u8>> {
        let failed = |_| ErrorKind::Internal.error("cannot encrypt the secret");
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce).map_err(failed)?;
        let mut sealed = content.to_vec();
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut sealed)
            .map_err(failed)?;
        Ok([nonce.as_slice(), &sealed].concat())
    }

    /// `None` if it was encrypted with another key or for another purpose, or has been changed.
    pub fn decrypt(&self, purpose: &str, encrypted: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = encrypted.split_first_chunk::<NONCE_LEN>()?;
        let mut sealed = sealed.to_vec();
        let opened =
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), &mut sealed);
        Some(opened.ok()?.to_vec())
    }
}
