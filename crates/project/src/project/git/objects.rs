//! How git names a file's content.

use std::io::Read;

use sha1::{Digest, Sha1};

#[derive(Clone, Copy)]
pub enum ObjectFormat {
    Sha1,
    Sha256,
}

impl ObjectFormat {
    pub fn of_id(id: &str) -> Self {
        if id.len() == 64 { Self::Sha256 } else { Self::Sha1 }
    }

    /// The id of a file that does not exist.
    pub fn no_id(self) -> String {
        "0".repeat(self.id_of(b"").len())
    }

    pub fn id_of(self, content: &[u8]) -> String {
        let head = format!("blob {}\0", content.len());
        match self {
            Self::Sha256 => {
                arenite_image::digest::of_stream(head.as_bytes().chain(content)).unwrap_or_default()
            }
            Self::Sha1 => {
                let digest = Sha1::new().chain_update(head).chain_update(content).finalize();
                digest.iter().map(|byte| format!("{byte:02x}")).collect()
            }
        }
    }
}
