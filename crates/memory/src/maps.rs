//! A process's mappings, as `/proc` lists them.

use std::io;
use std::ops::Range;

use rustix::process::Pid;

#[derive(Debug, Default)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub protection: u32,
    pub is_shared: bool,
    pub offset: u64,
    pub inode: u64,
    /// A path, a name in brackets, or nothing.
    pub name: String,
    /// The kernel's two-letter codes.
    pub flags: Vec<String>,
    pub has_anonymous_pages: bool,
    pub has_swapped_pages: bool,
}

impl Mapping {
    pub fn has_flag(&self, code: &str) -> bool {
        self.flags.iter().any(|flag| flag == code)
    }

    pub fn is_file(&self) -> bool {
        self.name.starts_with('/')
    }

    pub fn is_vdso(&self) -> bool {
        self.name == "[vdso]" || self.name.starts_with("[vvar")
    }

    pub fn len(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }
}

pub fn read(pid: Pid) -> io::Result<Vec<Mapping>> {
    let mut mappings: Vec<Mapping> = Vec::new();
    for line in String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/smaps"))?).lines() {
        if let Some(mapping) = parse(line) {
            mappings.push(mapping);
        } else if let Some((name, value)) = line.split_once(':')
            && let Some(last) = mappings.last_mut()
        {
            match name {
                "VmFlags" => last.flags = value.split_whitespace().map(Into::into).collect(),
                "Anonymous" => last.has_anonymous_pages = value.trim() != "0 kB",
                "Swap" => last.has_swapped_pages = value.trim() != "0 kB",
                _ => {}
            }
        }
    }
    Ok(mappings)
}

/// `None` for the lines of figures that follow each mapping.
fn parse(line: &str) -> Option<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let access = fields.next()?;
    let mut protection = 0;
    for (letter, bit) in [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)] {
        if access.contains(letter) {
            protection |= bit as u32;
        }
    }
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        protection,
        is_shared: access.ends_with('s'),
        offset: hex(fields.next()?)?,
        inode: fields.nth(1)?.parse().ok()?,
        name: fields.next().unwrap_or_default().trim_start().into(),
        ..Mapping::default()
    })
}
