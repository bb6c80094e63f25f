//! The reader of memory files, and the plan that is made of what it accepts.

#![no_main]

use std::io::Cursor;

use arenite_memory::context::Context;
use arenite_memory::{Details, Inputs, Manifest, Start, plan};

const SAVED_BYTES: usize = 16 << 10;

fn read_and_plan<T: Details>(body: &[u8]) {
    let _ = Manifest::<T>::read(Cursor::new(body));
    let (len, offset) = ((body.len() as u32).to_le_bytes(), (SAVED_BYTES as u64).to_le_bytes());
    let file = [&[0; SAVED_BYTES][..], &len, body, &offset, &T::SIGNATURE].concat();
    let Ok(manifest) = Manifest::<T>::read(Cursor::new(file)) else { return };
    let words = [c"python3".into()];
    let start = Start {
        executable: c"/usr/bin/python3",
        argv: &words,
        env: &words,
        cold_env: Some(&words),
        pid: 2,
        first_own_descriptor: 4,
        restorer: 4,
        memory_file: 5,
        files: &vec![6; manifest.process.files.len()],
        before_closing: &[],
        after_closing: &[],
    };
    assert!(plan(&manifest.process, &start).starts_with(b"\x7fELF"));
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    read_and_plan::<Inputs>(body);
    read_and_plan::<Context>(body);
});
