//! PNG, JPEG and GIF files for a model. A damaged one would make the model's service refuse the whole conversation.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::ContentBlock;

/// Models take no more.
pub const LARGEST: usize = 3_500_000;

/// How each kind starts and ends.
const KINDS: [(&str, &[u8], &[u8]); 3] = [
    ("image/png", b"\x89PNG\r\n\x1a\n", b"IEND\xae\x42\x60\x82"),
    ("image/jpeg", b"\xff\xd8\xff", b"\xff\xd9"),
    ("image/gif", b"GIF8", b"\0;"),
];

/// `None` unless it is a whole image.
pub fn of(bytes: &[u8]) -> Option<ContentBlock> {
    let (kind, ..) = KINDS.iter().find(|(_, start, end)| bytes.starts_with(start) && bytes.ends_with(end))?;
    Some(ContentBlock::image(STANDARD.encode(bytes), *kind))
}

/// Also `None` if it is too large.
pub fn of_base64(text: &str) -> Option<ContentBlock> {
    of(&STANDARD.decode(text.replace('\n', "")).ok().filter(|bytes| bytes.len() <= LARGEST)?)
}
