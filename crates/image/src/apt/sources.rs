//! Picks those of apt's sources that are public. Comments are dropped, since they may hold old logins. No I/O.

use std::path::Path;

use reqwest::Url;

pub struct Filter<'a> {
    /// The text of apt's `auth.conf` files.
    pub logins: &'a str,
    pub read_mirrors: &'a dyn Fn(&Path) -> String,
}

/// Some services put a token in the path. A part that is long, and is not made of plain words, may be one.
fn is_plain(part: &str) -> bool {
    let is_word = |word: &str| {
        word.len() <= 4 || (word.len() <= 12 && word.bytes().all(|byte| byte.is_ascii_lowercase()))
    };
    part.len() <= 32 && part.split(['-', '_', '.', ':']).all(is_word)
}

impl Filter<'_> {
    /// A list of mirrors is a file of the host, so its first public address takes its place.
    fn public_address(&self, address: &str) -> Option<String> {
        if let Some(path) = address.strip_prefix("mirror+file:") {
            let mirrors = (self.read_mirrors)(path.as_ref());
            let mut addresses = mirrors.lines().filter_map(|line| line.split_whitespace().next());
            return addresses.find(|mirror| self.is_public(mirror)).map(Into::into);
        }
        if self.is_public(address) { Some(address.into()) } else { None }
    }

    fn is_public(&self, address: &str) -> bool {
        let Ok(url) = Url::parse(address) else { return false };
        let Some(host) = url.host_str() else { return false };
        ["http", "https"].contains(&url.scheme())
            && !address.contains(['@', '?', '#'])
            && url.path().split('/').all(is_plain)
            && !self.has_login_for(host)
    }

    fn has_login_for(&self, host: &str) -> bool {
        let words: Vec<_> = self.logins.split_whitespace().collect();
        words.windows(2).any(|pair| {
            let address = pair[1].rsplit("://").next().unwrap_or_default();
            pair[0] == "machine" && address.split(['/', ':']).next() == Some(host)
        })
    }

    /// Lines such as `deb [OPTIONS] ADDRESS SUITE COMPONENT`.
    pub fn one_line_style(&self, text: &str) -> String {
        let mut kept = String::new();
        for line in text.lines() {
            let line = line.split('#').next().unwrap_or_default();
            let mut words: Vec<_> = line.split_whitespace().collect();
            let mut at = 1;
            if words.get(1).is_some_and(|word| word.starts_with('[')) {
                at += words.iter().position(|word| word.ends_with(']')).unwrap_or(words.len());
            }
            if let Some(address) = words.get(at).and_then(|address| self.public_address(address)) {
                words[at] = &address;
                kept += &(words.join(" ") + "\n");
            }
        }
        kept
    }

    /// Paragraphs of `Field: value`, where an indented line continues the field.
    pub fn deb822_style(&self, text: &str) -> String {
        let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        let mut kept = String::new();
        for paragraph in lines.split(|line| line.trim().is_empty()) {
            let (mut addresses, mut other_fields) = (Vec::new(), String::new());
            for field in paragraph.chunk_by(|_, next| next.starts_with([' ', '\t'])) {
                let field = field.join("\n");
                match field.split_once(':') {
                    Some((name, value)) if name.eq_ignore_ascii_case("URIs") => {
                        addresses.extend(value.split_whitespace().filter_map(|it| self.public_address(it)));
                    }
                    _ => other_fields += &(field + "\n"),
                }
            }
            if !addresses.is_empty() {
                kept += &format!("URIs: {}\n{other_fields}\n", addresses.join(" "));
            }
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILTER: Filter<'static> = Filter {
        logins: "machine https://paid.test/apps login me password secret",
        read_mirrors: &|_| {
            "https://me:secret@first.test/debian\nhttps://second.test/debian\tpriority:2\n".into()
        },
    };

    #[test]
    fn a_source_that_has_or_needs_a_login_is_left_out() {
        let public = "deb [ arch=amd64 signed-by=/k.gpg ] http://open.test/debian-security stable main\n";
        let private = [
            "deb https://me:secret@private.test/debian stable main",
            "deb https://private.test/Zx81kPq0LmN4aB7c/team/deb stable main",
            "deb https://private.test/123e4567-e89b-12d3-a456-426614174000 stable main",
            "deb https://private.test/debian?token=secret stable main",
            "deb https://paid.test/apps stable main",
            "deb file:/srv/packages ./",
            "# deb https://me:secret@private.test/debian stable main",
            "deb [broken",
        ];
        assert_eq!(FILTER.one_line_style(&(private.join("\r\n") + "\n" + public)), public);
    }

    #[test]
    fn a_paragraph_keeps_its_public_addresses_and_its_key() {
        let text = "Types: deb\n# secret\nuris: https://me:secret@private.test/\n mirror+file:/mirrors\n\
                    Signed-By:\n key\n .\n\nTypes: deb\nURIs: https://paid.test/apps\n";
        assert_eq!(
            FILTER.deb822_style(text),
            "URIs: https://second.test/debian\nTypes: deb\nSigned-By:\n key\n .\n\n"
        );
    }
}
