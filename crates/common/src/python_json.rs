//! What Python's `json` module writes, and other parsers refuse. No I/O.

/// `NaN` becomes `null`, and `Infinity` a number that is too large for a float.
pub fn with_standard_numbers(json: &[u8]) -> Vec<u8> {
    let mut standard = Vec::with_capacity(json.len());
    let (mut rest, mut is_in_string) = (json, false);
    while let Some(first) = rest.first() {
        let (len, replacement): (usize, &[u8]) = match rest {
            [b'\\', _, ..] => (2, &rest[..2]),
            _ if !is_in_string && rest.starts_with(b"NaN") => (3, b"null"),
            _ if !is_in_string && rest.starts_with(b"Infinity") => (8, b"1e999"),
            _ => (1, &rest[..1]),
        };
        is_in_string ^= *first == b'"';
        standard.extend_from_slice(replacement);
        rest = &rest[len..];
    }
    standard
}

/// Half of a surrogate pair becomes the replacement character.
pub fn with_whole_characters(json: &[u8]) -> Vec<u8> {
    let mut whole = json.to_vec();
    let mut at = 0;
    while at < json.len() {
        if json[at] != b'\\' {
            at += 1;
            continue;
        }
        at += match (escaped_unit(json, at), escaped_unit(json, at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                whole[at..at + 6].copy_from_slice(br"\ufffd");
                6
            }
            _ => 2,
        };
    }
    whole
}

fn escaped_unit(json: &[u8], at: usize) -> Option<u16> {
    let digits = json.get(at..at + 6)?.strip_prefix(br"\u")?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_outside_strings_change() {
        let given = br#"[NaN, "NaN \" NaN \\", -Infinity]"#;
        assert_eq!(with_standard_numbers(given), br#"[null, "NaN \" NaN \\", -1e999]"#);
    }

    #[test]
    fn only_lone_halves_change() {
        let given = br#""\ud83d\ud83d\ude00 \\ud83d \uDE00""#;
        assert_eq!(with_whole_characters(given), br#""\ufffd\ud83d\ude00 \\ud83d \ufffd""#);
    }
}
