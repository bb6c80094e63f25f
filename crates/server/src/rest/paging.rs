//! Page sizes and page tokens. A token holds a cursor and the listing that it belongs to.

use arenite_common::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::request::invalid;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// Zero takes the default, and too large a size is reduced.
    pub page_size: Option<i64>,
    pub page_token: Option<String>,
}

impl Paging {
    pub fn size(&self, default: u32, most: u32) -> Result<u32> {
        match self.page_size.unwrap_or(0) {
            ..0 => Err(invalid("page_size", "it must not be negative")),
            0 => Ok(default),
            size => Ok(size.min(most.into()) as u32),
        }
    }

    /// Where the last page of `listing` ended, as `parse` reads it.
    pub fn cursor<T>(&self, listing: &str, parse: impl FnOnce(Vec<u8>) -> Option<T>) -> Result<Option<T>> {
        let Some(token) = self.page_token.as_deref().filter(|token| !token.is_empty()) else {
            return Ok(None);
        };
        let cursor = URL_SAFE_NO_PAD
            .decode(token)
            .ok()
            .and_then(|bytes| Some(bytes.strip_prefix(listing.as_bytes())?.strip_prefix(b"\0")?.to_vec()));
        cursor
            .and_then(parse)
            .map(Some)
            .ok_or_else(|| invalid("page_token", "it did not come from this listing"))
    }
}

pub fn token(listing: &str, cursor: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode([listing.as_bytes(), cursor].join(&0))
}
