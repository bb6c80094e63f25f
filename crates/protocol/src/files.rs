//! File operations. Paths are bytes, as the kernel has them.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Debug, Serialize, Deserialize)]
pub enum FileRequest {
    MakeDir {
        path: ByteBuf,
        parents: bool,
    },
    /// Makes missing parents, and replaces what is there unless it is a folder.
    Symlink {
        path: ByteBuf,
        target: ByteBuf,
    },
    /// Is answered with one `Entry`. The last link is not followed.
    Describe {
        path: ByteBuf,
    },
    /// Is answered with up to `limit` entries that sort after `after`, in name order, then `Done`.
    List {
        path: ByteBuf,
        after: ByteBuf,
        limit: u32,
    },
    /// Is answered with everything below `path`, folders before their content, then `Done`. Each
    /// entry's name is its path from there.
    Walk {
        path: ByteBuf,
    },
    /// The destination must not exist, unless `like_mv`. That also makes missing parents, and crosses mounts.
    Rename {
        from: ByteBuf,
        to: ByteBuf,
        like_mv: bool,
    },
    /// A missing path is a success.
    Remove {
        path: ByteBuf,
        recursive: bool,
    },
    /// Is answered with `Done`. Any number of `Data` and one `Commit` follow, and only then does the
    /// file take its place. Missing parents are made.
    Write {
        path: ByteBuf,
        options: WriteOptions,
    },
    Data(ByteBuf),
    Commit,
    /// Opens a regular file, following links, and is answered with its `Entry`.
    Open {
        path: ByteBuf,
    },
    /// Is answered with `Data` from the file that was opened last, then `Done`.
    Read {
        offset: u64,
        len: u64,
    },
    /// No link is followed. Where there are no other ids, the owner stays.
    Change {
        path: ByteBuf,
        owner: crate::Ids,
        mode: Option<u32>,
    },
    /// As `Write`, but the file has just these labels, and its hard links show the new content too.
    Overwrite {
        path: ByteBuf,
        labels: Vec<(String, String)>,
    },
    /// Has no answer. From here on, entries say where a link leads, and files have labels: the extended
    /// attributes with this prefix.
    SetLabelPrefix {
        prefix: String,
    },
    Account {
        name: String,
    },
    /// Begins to collect the changes in a folder.
    Watch {
        path: ByteBuf,
        recursive: bool,
        describe: bool,
    },
    /// Is answered with each `Change` since the last time, then `Done`. With `wait` there is at least one.
    Changes {
        wait: bool,
    },
    /// Makes missing parents.
    HardLink {
        path: ByteBuf,
        existing: ByteBuf,
    },
    /// Makes missing parents.
    MakeFifo {
        path: ByteBuf,
    },
    /// No link is followed.
    SetTime {
        path: ByteBuf,
        modified: FileTime,
    },
    /// Has no answer. From here on, entries give their owner and group as numbers.
    UseNumericOwners,
    /// Is answered with `Done` if `path` is a folder that can be read, then with `Tree` frames, and `Done` again.
    /// A folder comes before its content. No link below `path` is followed.
    ReadTree {
        path: ByteBuf,
    },
    /// Is followed by frames that are each a list of [`crate::TreePart`], up to an empty one, and is then answered
    /// with `Done`. The first part that fails is reported at once, as a `Tree` with one `Skipped`, and ends the writing.
    WriteTree {
        path: ByteBuf,
    },
}

/// How many changes a watch holds for its reader.
pub const MOST_CHANGES: usize = 65_536;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// From the folder that is watched.
    pub name: ByteBuf,
    pub kind: ChangeKind,
    pub entry: Option<FileInfo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeKind {
    /// Also by a rename to this name.
    Created,
    Written,
    Removed,
    RenamedAway,
    Attributes,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WriteOptions {
    pub overwrite: bool,
    /// By default that of the file being replaced, else 0644.
    pub mode: Option<u32>,
    pub modified: Option<FileTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileTime {
    pub seconds: i64,
    pub nanos: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Folder,
    Symlink,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileInfo {
    pub name: ByteBuf,
    /// The type and permission bits of `st_mode`.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub modified: FileTime,
    pub changed: FileTime,
    /// Names, or numbers where the sandbox has no name.
    pub owner: String,
    pub group: String,
    pub link_target: Option<ByteBuf>,
    /// The path behind all links, and the `mode` of what is there.
    pub leads_to: Option<(ByteBuf, u32)>,
    pub labels: Vec<(String, String)>,
}

impl FileInfo {
    /// How many bytes of text it holds.
    pub fn weight(&self) -> usize {
        let mut bytes = self.name.len() + self.owner.len() + self.group.len();
        if let Some(target) = &self.link_target {
            bytes += target.len();
        }
        if let Some((path, _)) = &self.leads_to {
            bytes += path.len();
        }
        for (name, value) in &self.labels {
            bytes += name.len() + value.len() + 2 * size_of::<String>();
        }
        bytes
    }

    /// The type and the mode, as `ls -l` writes them.
    pub fn permissions(&self) -> String {
        let mut text = String::from(char::from(b"?pc?d?b?-?l?s???"[self.mode as usize >> 12 & 0xf]));
        for (shift, special_bit, special) in [(6, 0o4000, 's'), (3, 0o2000, 's'), (0, 0o1000, 't')] {
            let bits = self.mode >> shift;
            text.push(if bits & 4 != 0 { 'r' } else { '-' });
            text.push(if bits & 2 != 0 { 'w' } else { '-' });
            text.push(match (self.mode & special_bit != 0, bits & 1 != 0) {
                (false, false) => '-',
                (false, true) => 'x',
                (true, false) => special.to_ascii_uppercase(),
                (true, true) => special,
            });
        }
        text
    }

    pub fn kind(&self) -> FileKind {
        FileKind::of(self.mode)
    }
}

impl FileKind {
    pub fn of(mode: u32) -> Self {
        match mode >> 12 {
            0o10 => Self::File,
            0o04 => Self::Folder,
            0o12 => Self::Symlink,
            _ => Self::Other,
        }
    }
}
