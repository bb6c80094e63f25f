//! The ways in which hosts commonly write a value when they repeat it. No I/O.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};

/// The base64 of a shorter value would turn up by chance.
const SHORTEST_IN_BASE64: usize = 8;
/// A shorter value may be a word.
const SHORTEST_IN_ANOTHER_CASE: usize = 16;

/// Each spelling of `value`, with what takes its place.
pub fn of(value: &str, placeholder: &str) -> Vec<(String, String)> {
    let mut pairs = vec![(value.to_owned(), placeholder.to_owned())];
    let escapes: [fn(&str) -> String; 10] = [
        |text| percent_encode(text, b"-._~"),
        |text| percent_encode(text, b"-._~/"),
        |text| percent_encode(text, b"-._*").replace("%20", "+"),
        escape_for_json,
        |text| escape_for_json(text).replace('/', "\\/"),
        |text| escape_non_ascii(&escape_for_json(text)),
        // As Go, Gson and .NET write JSON.
        |text| escape_as_codes(&escape_for_json(text), "<>&", |code| format!("\\u{code:04x}")),
        |text| escape_as_codes(&escape_for_json(text), "<>&='", |code| format!("\\u{code:04x}")),
        |text| escape_as_codes(&text.replace('\\', "\\\\"), "<>&+'`\"", |code| format!("\\u{code:04X}")),
        |text| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"),
    ];
    pairs.extend(escapes.map(|escape| (escape(value), escape(placeholder))));
    if value.len() >= SHORTEST_IN_ANOTHER_CASE {
        pairs.push((value.to_ascii_lowercase(), placeholder.to_ascii_lowercase()));
        pairs.push((value.to_ascii_uppercase(), placeholder.to_ascii_uppercase()));
    }
    if value.len() >= SHORTEST_IN_BASE64 {
        pairs.push((STANDARD.encode(value), STANDARD.encode(placeholder)));
        for alphabet in [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD] {
            for offset in 0..3 {
                let [value, placeholder] = [value, placeholder].map(|it| within_base64(alphabet, offset, it));
                pairs.push((value, placeholder));
            }
        }
    }
    pairs
}

fn percent_encode(text: &str, kept: &[u8]) -> String {
    let mut encoded = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || kept.contains(&byte) {
            encoded.push(byte.into());
        } else {
            encoded += &format!("%{byte:02X}");
        }
    }
    encoded
}

fn escape_for_json(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"")
}

fn escape_as_codes(text: &str, characters: &str, write: fn(u32) -> String) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if characters.contains(character) {
            escaped.push_str(&write(u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn escape_non_ascii(text: &str) -> String {
    let mut escaped = String::new();
    for unit in text.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => escaped.push(byte.into()),
            _ => escaped += &format!("\\u{unit:04x}"),
        }
    }
    escaped
}

/// The characters that depend on `text` alone, where it begins `offset` bytes into a group of three.
fn within_base64(alphabet: &GeneralPurpose, offset: usize, text: &str) -> String {
    let encoded = alphabet.encode([&[0; 2][..offset], text.as_bytes()].concat());
    let (first_bit, end_bit) = (offset * 8, (offset + text.len()) * 8);
    encoded[first_bit.div_ceil(6)..end_bit / 6].into()
}
