//! A tree as a stream from which it can be made again exactly, by another user or on another machine.
//!
//! An OCI layer cannot do that: it has no holes, renamed folders, ACLs or fractions of a second, and no name that
//! starts with `.wh.`. A dump has no paths, only names within the current folder. So it can be of any depth, and
//! cannot say anything about a place outside its tree.

mod entry;
mod ids;
mod read;
mod write;

use std::io::{self, BufReader, BufWriter, Write};
use std::os::fd::OwnedFd;

pub use self::ids::{IdSpace, Ownership};
pub use self::read::Loading;
pub use self::write::Dumping;
use super::marks::Marks;

/// For root: copies a tree that nothing is changing into the empty folder `to`.
pub fn duplicate(from: OwnedFd, to: OwnedFd) -> io::Result<()> {
    let (ids, ownership, marks) = (IdSpace::Host, Ownership::default(), Some(Marks::Trusted));
    let (reader, writer) = io::pipe()?;
    std::thread::scope(|scope| {
        let dumper = scope.spawn(move || {
            let mut writer = BufWriter::new(writer);
            Dumping { ids, ownership, marks }.run(from, &mut writer)?;
            writer.flush()
        });
        let loading = Loading { ids, callers_id: 0, marks, records_lost_owners: false };
        let loaded = loading.run(&mut BufReader::new(reader), to);
        let dumped = dumper.join().unwrap_or_else(|_| Err(io::Error::other("the copy crashed")));
        loaded.and(dumped)
    })
}
