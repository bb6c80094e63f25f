//! The entries of a dump. This is part of the format of backups: only add variants, at the end.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use crate::error::refused;

/// A file system gives a file's attributes far less.
const LONGEST: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub enum Entry {
    /// Its entries follow, and then `End`. The first of a dump is the top, whose name is empty.
    Folder {
        name: Vec<u8>,
        metadata: Metadata,
        mark: Mark,
    },
    /// Its `Data` follows, and then `End`. Those that have other names are numbered from 0, in order.
    File {
        name: Vec<u8>,
        metadata: Metadata,
        size: u64,
        has_other_names: bool,
    },
    /// The bytes follow.
    Data {
        offset: u64,
        length: u64,
    },
    End,
    HardLink {
        name: Vec<u8>,
        number: u64,
    },
    Symlink {
        name: Vec<u8>,
        metadata: Metadata,
        target: Vec<u8>,
    },
    Fifo {
        name: Vec<u8>,
        metadata: Metadata,
    },
    Whiteout {
        name: Vec<u8>,
    },
}

/// Its ids, and those of its ACLs, are the ones that a sandbox sees.
#[derive(Serialize, Deserialize)]
pub struct Metadata {
    pub owner: (u32, u32),
    pub mode: u32,
    /// In seconds and nanoseconds.
    pub modified: (i64, u32),
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// How a folder of an overlay's layer relates to the layers below.
#[derive(Serialize, Deserialize)]
pub enum Mark {
    None,
    Opaque,
    RenamedFrom(Vec<u8>),
}

pub fn malformed(what: &str) -> io::Error {
    refused(format!("it is malformed: {what}"))
}

impl Entry {
    pub fn write(&self, to: &mut dyn Write) -> io::Result<()> {
        let bytes = postcard::to_allocvec(self).map_err(io::Error::other)?;
        if bytes.len() > LONGEST {
            return Err(refused("its extended attributes are too large"));
        }
        to.write_all(&(bytes.len() as u32).to_le_bytes())?;
        to.write_all(&bytes)
    }

    pub fn read(from: &mut dyn Read) -> io::Result<Self> {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > LONGEST {
            return Err(malformed("an entry is too long"));
        }
        let mut bytes = vec![0; length];
        from.read_exact(&mut bytes)?;
        postcard::from_bytes(&bytes).map_err(|_| malformed("an entry cannot be decoded"))
    }
}
