//! Takes the passwords out of a repository's `config`, and leaves the rest as it is. No I/O.

/// A setting whose name ends in one of these holds a login, as a checkout in CI leaves one.
const SECRET_NAMES: [&str; 6] = ["extraheader", "password", "passphrase", "smtppass", "token", "secret"];
const TOKEN_STARTS: [&str; 7] = ["ghp_", "gho_", "ghu_", "ghs_", "github_pat_", "glpat-", "hf_"];

pub fn without_passwords(config: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for line in lines(config) {
        let (header, name, value) = split(line);
        // A credential helper can be a line of shell that prints the password.
        let prints_password = name == "helper" && find(value, b"password=").is_some();
        if prints_password || SECRET_NAMES.iter().any(|secret| name.ends_with(secret)) {
            keep_only_header(header, &mut kept);
        } else {
            kept.extend(without_logins_in_urls(line));
        }
    }
    kept
}

/// No key is in a sandbox, so a commit that has to be signed would fail there.
pub fn without_signing(config: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for line in lines(config) {
        match split(line) {
            (header, name, _) if name == "gpgsign" => keep_only_header(header, &mut kept),
            _ => kept.extend(line),
        }
    }
    kept
}

fn keep_only_header(header: &[u8], kept: &mut Vec<u8>) {
    if !header.is_empty() {
        kept.extend(header);
        kept.push(b'\n');
    }
}

/// A line that ends in a backslash goes on in the next.
fn lines(config: &[u8]) -> Vec<&[u8]> {
    let mut lines = Vec::new();
    let mut start = 0;
    let mut end = 0;
    for part in config.split_inclusive(|byte| *byte == b'\n') {
        end += part.len();
        let backslashes = part.trim_ascii_end().iter().rev().take_while(|byte| **byte == b'\\').count();
        if backslashes % 2 == 0 || end == config.len() {
            lines.push(&config[start..end]);
            start = end;
        }
    }
    lines
}

/// The `[section]` that a line may begin with, its setting's name in lower case, and the value. A setting that is
/// commented out counts too.
fn split(line: &[u8]) -> (&[u8], String, &[u8]) {
    let mut header_len = 0;
    if line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start().starts_with(b"[") {
        let quoted_end = find(line, b"\"]").map(|at| at + 2);
        header_len = quoted_end.or(find(line, b"]").map(|at| at + 1)).unwrap_or(0);
    }
    let (header, setting) = line.split_at(header_len);
    let (name, value) = setting.split_at(find(setting, b"=").unwrap_or(setting.len()));
    (header, String::from_utf8_lossy(name).trim().to_ascii_lowercase(), value)
}

fn without_logins_in_urls(line: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    let mut rest = line;
    while let Some(at) = find(rest, b"://") {
        let (start, after) = rest.split_at(at + 3);
        kept.extend(start);
        rest = after;
        let authority =
            after.split(|byte| *byte == b'/' || byte.is_ascii_whitespace()).next().unwrap_or(after);
        let Some(login_len) = authority.iter().rposition(|byte| *byte == b'@') else { continue };
        let user = authority[..login_len].split(|byte| *byte == b':').next().unwrap_or_default();
        if !user.is_empty() && !is_token(user) {
            kept.extend(user);
            kept.push(b'@');
        }
        rest = &after[login_len + 1..];
    }
    kept.extend(rest);
    kept
}

/// Many hosts take a token in the place of the user's name.
fn is_token(user: &[u8]) -> bool {
    let is_mixed = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase]
        .into_iter()
        .all(|is_of_kind| user.iter().any(is_of_kind));
    let looks_random =
        user.len() >= 32 || (user.len() >= 20 && (is_mixed || user.iter().all(u8::is_ascii_hexdigit)));
    let is_address = user.contains(&b'@') || find(user, b"%40").is_some();
    let has_known_start = TOKEN_STARTS.iter().any(|start| user.starts_with(start.as_bytes()));
    has_known_start || (looks_random && !is_address)
}

fn find(text: &[u8], part: &[u8]) -> Option<usize> {
    text.windows(part.len()).position(|window| window == part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_password_goes() {
        for (config, wanted) in [
            ("\turl = https://me:p@ss@git.test/a\n", "\turl = https://me@git.test/a\n"),
            ("\turl = https://ghp_abc@git.test/a\r\n", "\turl = https://git.test/a\r\n"),
            ("url = https://0123456789abcdef01234567:x-oauth-basic@git.test", "url = https://git.test"),
            ("[url \"HTTPS://:pw@git.test/\"]\n", "[url \"HTTPS://git.test/\"]\n"),
            ("proxy = socks5://me:pw@proxy.test:1080\n", "proxy = socks5://me@proxy.test:1080\n"),
            ("[http]\n\textraHeader = Basic \\\n  abc\n\tsslVerify\n", "[http]\n\tsslVerify\n"),
            ("[http \"https://[::1]/\"] extraheader = abc\n", "[http \"https://[::1]/\"]\n"),
            ("# extraheader = abc\nhelper = !echo password=abc\n", ""),
        ] {
            assert_eq!(String::from_utf8(without_passwords(config.as_bytes())).unwrap(), wanted);
        }
        let harmless =
            b"[branch \"token\"]\nurl = https://someone@git.test/r@1\nurl = ssh://git@git.test:22/r\n\
                         url = git@git.test:r\nhelper = store\nname = caf\xe9";
        assert_eq!(without_passwords(harmless), harmless);
    }
}
