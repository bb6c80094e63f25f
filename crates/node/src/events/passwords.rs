//! Hides the passwords that clients put in command lines, as E2B's `git` calls do. No I/O.

const HIDDEN: &str = "***";

/// As `git credential` reads one.
const PASSWORD_LINE: &str = "\npassword=";

pub fn without_passwords(text: &str) -> String {
    let text = hide_after(text, "://", login_length);
    hide_after(&text, PASSWORD_LINE, |rest| rest.find('\n').unwrap_or(rest.len()))
}

/// Zero if the URL has no login. A user's name is hidden too, since it may be a token.
fn login_length(after_scheme: &str) -> usize {
    let end = after_scheme.find(|it: char| it == '/' || it.is_whitespace()).unwrap_or(after_scheme.len());
    after_scheme[..end].rfind('@').unwrap_or(0)
}

/// `length` says how many bytes to hide of what follows each `marker`.
fn hide_after(text: &str, marker: &str, length: fn(&str) -> usize) -> String {
    let mut parts = text.split(marker);
    let mut shown = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let hidden_bytes = length(part);
        shown.push_str(marker);
        if hidden_bytes > 0 {
            shown.push_str(HIDDEN);
        }
        shown.push_str(&part[hidden_bytes..]);
    }
    shown
}
