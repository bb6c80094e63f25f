//! Unpacks two layers, one on the other: nothing beside them may change.

#![no_main]

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use arenite_image::archive::Extent;
use arenite_image::tree::{Marks, Unpacking};

const NAMES: [&str; 8] = ["a", "b", "..", ".", "bait", ".wh.a", ".wh..wh..opq", ""];

/// Raw bytes seldom pass a header's checksum, so four bytes stand for an entry: its kind, path, target and mode.
fn archive(plan: &[u8], bait: &Path) -> Vec<u8> {
    let path = |byte: u8| {
        let names = [byte & 7, byte >> 3 & 7, byte >> 6].map(|at| NAMES[usize::from(at)]);
        if byte == 255 { bait.display().to_string() } else { names.join("/").trim_matches('/').into() }
    };
    let mut bytes = Vec::new();
    for [kind, name, target, mode] in plan.as_chunks().0.iter().copied() {
        let (mut header, kind) = (tar::Header::new_gnu(), b"0012256357xLKSg0"[usize::from(kind & 15)]);
        let (name, target) = (path(name), path(target));
        let content = match kind {
            b'x' => format!("{} path={name}\n", name.len() + 9),
            b'0' | b'L' | b'K' => target.clone(),
            _ => String::new(),
        };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(tar::EntryType::new(kind));
        header.set_mode(u32::from(mode & 0o77) | 0o700);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(content.len() as u64);
        header.set_cksum();
        bytes.extend(header.as_bytes().iter().chain(content.as_bytes()));
        bytes.resize(bytes.len().next_multiple_of(512), 0);
    }
    [bytes, vec![0; 1024]].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((split, rest)) = input.split_first() else { return };
    let around = tempfile::tempdir().expect("a folder");
    let (bait, file) = (around.path().join("bait"), around.path().join("archive"));
    fs::create_dir(&bait).and_then(|()| fs::write(bait.join("a"), "kept")).expect("the bait");
    fs::set_permissions(&bait, fs::Permissions::from_mode(0o1755)).expect("a mode that no entry has");
    let state = || {
        [bait.clone(), bait.join("a")]
            .map(|path| path.metadata().map(|it| (it.mode(), it.nlink(), it.len())).ok())
    };
    let (before, (lower, upper)) = (state(), rest.split_at(rest.len().min(usize::from(*split) * 4)));
    let layers =
        if *split == 255 { vec![rest.to_vec()] } else { vec![archive(lower, &bait), archive(upper, &bait)] };
    let mut lowers = Vec::new();
    for (number, bytes) in layers.iter().enumerate() {
        fs::write(&file, bytes).expect("the archive");
        let (archive, into) =
            (Extent::whole(&file).expect("the archive"), around.path().join(number.to_string()));
        let _ = Unpacking {
            archive,
            into: into.clone(),
            is_growing: false,
            on_host: split % 2 == 1,
            marks: Marks::User,
            most_bytes: 4 << 20,
            reserve: 0,
        }
        .run(|| lowers.clone());
        lowers.push(into);
    }
    assert_eq!(state(), before);
    assert_eq!(fs::read_dir(around.path()).expect("the folder").count(), 2 + layers.len());
    assert_eq!(fs::read_dir(&bait).expect("the bait").count(), 1);
});
