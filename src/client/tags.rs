//! Tags and filters, as options give them.

/// The value may be empty, and may have more `=`.
pub fn parse_tag(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write KEY=VALUE, such as team=ml"),
    }
}

/// The query parameter that asks the server for a `--filter`, and its value.
pub fn filter_parameter(key: &str, value: &str) -> (&'static str, String) {
    match key {
        "state" => ("state", value.into()),
        "image" => ("image", value.into()),
        _ => ("tag", format!("{key}={value}")),
    }
}
