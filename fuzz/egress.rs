//! What a sandbox or a client can put before the egress path: packets, a connection's greeting, and rules.

#![no_main]
#![allow(dead_code)]

#[path = "../crates/egress/src/sniff.rs"]
mod sniff;
#[path = "../crates/isolation/src/capture/packet.rs"]
mod packet;
#[path = "../crates/egress/src/rule.rs"]
mod rule;

use sniff::{HostSniffer, Sniffed};
use rule::Rule;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((piece, bytes)) = input.split_first() else { return };
    if let Some((attempt, content)) = packet::Attempt::read(bytes) {
        assert!(attempt.reply(content).ends_with(content));
        attempt.rejection(packet::Rejection::Refused);
    }
    let mut greeting = HostSniffer::default();
    let mut pieces = bytes.chunks(usize::from(*piece) * 8 + 1).chain([&[][..]]);
    if let Some(Sniffed::Hosts(names)) =
        pieces.find_map(|piece| Some(greeting.add(piece)).filter(|it| *it != Sniffed::Unfinished))
    {
        assert!(names.iter().all(|name| name.len() <= 3 * bytes.len()));
    }
    if let Ok(Ok(rule)) = str::from_utf8(bytes).map(str::parse::<Rule>) {
        assert_eq!(rule.to_string().parse::<Rule>().map(|again| again.to_string()), Ok(rule.to_string()));
    }
});
