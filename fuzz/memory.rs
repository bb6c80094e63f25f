//! The reader of memory files, and the plan that is made of what it accepts.

#![no_main]

use arenite_memory::{Manifest, Start, plan};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let _ = Manifest::read(body, body.len() as u64);
    let file = [b"arenite memory 1", &(body.len() as u32).to_le_bytes()[..], body].concat();
    // The saved pages are not read, so they need not be there.
    let Ok((manifest, pages_at)) = Manifest::read(file.as_slice(), 1 << 30) else { return };
    let words = [c"python3".into()];
    let start = Start {
        executable: c"/usr/bin/python3",
        argv: &words,
        env: &words,
        cold_env: &words,
        pid: 2,
        restorer: 4,
        memory_file: 5,
        files: &vec![6; manifest.process.files.len()],
        pages_at,
    };
    assert!(plan(&manifest.process, &start).starts_with(b"\x7fELF"));
});
