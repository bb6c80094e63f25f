//! Writes the entries of a layer's archive, in the pax form that Docker and other tools read.

use std::io::{self, Read, Write};

use tar::{EntryType, Header};

use crate::tree::attributes::Attributes;

pub struct Entry<'a> {
    pub path: &'a [u8],
    pub kind: EntryType,
    pub attributes: Attributes,
    /// Of a link.
    pub target: &'a [u8],
    pub size: u64,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl<'a> Entry<'a> {
    pub fn new(path: &'a [u8], kind: EntryType, attributes: Attributes) -> Self {
        Self { path, kind, attributes, target: &[], size: 0, xattrs: Vec::new() }
    }

    pub fn write(&self, content: impl Read, to: &mut impl Write) -> io::Result<()> {
        let mut header = Header::new_ustar();
        let mut records = Vec::new();
        let fields = header.as_old_mut();
        for (key, value, field) in
            [("path", self.path, &mut fields.name), ("linkpath", self.target, &mut fields.linkname)]
        {
            let fitting = value.len().min(field.len());
            field[..fitting].copy_from_slice(&value[..fitting]);
            if fitting < value.len() {
                add_record(&mut records, key.as_bytes(), value);
            }
        }
        for (name, value) in &self.xattrs {
            add_record(&mut records, &[b"SCHILY.xattr.", name.as_slice()].concat(), value);
        }
        if !records.is_empty() {
            let mut extension = Header::new_ustar();
            extension.set_path("PaxHeader")?;
            extension.set_entry_type(EntryType::XHeader);
            extension.set_mode(0o644);
            write_blocks(extension, records.len() as u64, records.as_slice(), to)?;
        }
        let Attributes { owner: (uid, gid), mode, modified } = self.attributes;
        header.set_entry_type(self.kind);
        header.set_mode(mode);
        header.set_uid(uid.into());
        header.set_gid(gid.into());
        header.set_mtime(modified.tv_sec.max(0) as u64);
        write_blocks(header, self.size, content, to)
    }
}

/// A record begins with its own length, digits included.
fn add_record(records: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    let rest = [b" ", key, b"=", value, b"\n"].concat();
    let mut len = rest.len();
    while len != rest.len() + len.to_string().len() {
        len += 1;
    }
    records.extend(len.to_string().bytes().chain(rest));
}

fn write_blocks(mut header: Header, size: u64, content: impl Read, to: &mut impl Write) -> io::Result<()> {
    header.set_size(size);
    header.set_cksum();
    to.write_all(header.as_bytes())?;
    if io::copy(&mut content.take(size), to)? != size {
        return Err(io::Error::other("it changed while it was read"));
    }
    to.write_all(&[0; 512][..(size.next_multiple_of(512) - size) as usize])
}
