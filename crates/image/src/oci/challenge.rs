//! Reads `WWW-Authenticate`, in which a registry says where to get a token. No I/O.

use std::collections::BTreeMap;

/// The fields of `Bearer realm="…",service="…"`, by their names in lower case. A header may have other schemes too.
pub fn bearer_fields(header: &str) -> Option<BTreeMap<String, String>> {
    let mut fields = None;
    let mut rest = header;
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if rest.is_empty() {
            return fields;
        }
        let (word, after) = rest.split_at(rest.find([' ', '\t', ',', '=']).unwrap_or(rest.len()));
        if let Some(after) = after.trim_start().strip_prefix('=') {
            let value;
            (value, rest) = read_value(after.trim_start());
            if let Some(fields) = &mut fields {
                fields.insert(word.to_ascii_lowercase(), value);
            }
        } else if fields.is_some() {
            // The next scheme begins.
            return fields;
        } else {
            if word.eq_ignore_ascii_case("bearer") {
                fields = Some(BTreeMap::new());
            }
            rest = after;
        }
    }
}

/// Returns what follows it too.
fn read_value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return (value.trim_end().into(), rest);
    };
    let mut value = String::new();
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => break,
            '\\' => value.extend(characters.next()),
            _ => value.push(character),
        }
    }
    (value, characters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bearer_challenge_is_found_among_others() {
        let expected =
            BTreeMap::from([("realm".into(), "https://a/t?b=c".into()), ("scope".into(), "a,\"b".into())]);
        for header in [
            r#"Bearer realm="https://a/t?b=c",scope="a,\"b""#,
            r#"bearer  Realm = https://a/t?b=c , scope="a,\"b", Basic realm="other""#,
            r#"Negotiate, Basic realm="Bearer, x=y", Bearer scope="a,\"b",realm="https://a/t?b=c""#,
        ] {
            assert_eq!(bearer_fields(header), Some(expected.clone()), "{header}");
        }
        assert_eq!(bearer_fields(r#"Basic realm="Bearer""#), None);
    }
}
