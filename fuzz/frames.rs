//! The frames between host and agent, in both directions: what decodes must encode to the same message again.

#![no_main]

use arenite_protocol::{FileRequest, Input, Launch, Opening, Reply, frame};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn round_trip<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (message, len) = frame::decode::<T>(bytes, frame::MAX_REPLY).ok()??;
    assert!(len <= bytes.len());
    let (mut first, mut second) = (Vec::new(), Vec::new());
    frame::encode(&message, &mut first);
    frame::encode(
        &frame::receive::<T>(first.as_slice(), frame::MAX_REPLY).expect("our own frame"),
        &mut second,
    );
    assert_eq!(first, second);
    Some(message)
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    round_trip::<Reply>(body);
    let framed = [&(body.len() as u32).to_le_bytes(), body].concat();
    if let Some(Reply::Entry(entry)) = round_trip(&framed) {
        assert_eq!(entry.permissions().len(), 10);
    }
    round_trip::<Launch>(&framed);
    round_trip::<Opening>(&framed);
    round_trip::<FileRequest>(&framed);
    round_trip::<Input>(&framed);
});
