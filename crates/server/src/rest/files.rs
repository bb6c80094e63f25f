//! Uploads, downloads and paged listings.

use std::path::{Path, PathBuf};

use arenite_common::{Error, ErrorKind, Result};
use arenite_sandbox::{FileInfo, Files};
use axum::http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LAST_MODIFIED,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::conditions::{Answer, Conditions, Version};
use super::error::{ApiError, ApiResult};
use super::listings::OpenListings;
use super::paging::{self, Paging};
use crate::request::invalid;
use crate::transfer;

/// One page of a folder, and the token of the next. `listing` names the sandbox, the folder and all else that
/// the pages must have in common. `open` starts a worker, unless one is still there from the last page.
pub async fn list_page(
    listings: &OpenListings,
    listing: &str,
    path: &Path,
    paging: &Paging,
    open: impl Future<Output = Result<Files>>,
) -> Result<(Vec<FileInfo>, Option<String>)> {
    let size = paging.size(1000, 1000)?;
    let after = paging.cursor(listing, Some)?.unwrap_or_default();
    let mut listed = None;
    if let Some(token) = &paging.page_token
        && let Some(mut files) = listings.take(token)
        // The worker is gone if the sandbox has been restarted since the last page.
        && let Ok(entries) = files.list(path, &after, size + 1).await
    {
        listed = Some((files, entries));
    }
    let (files, mut entries) = match listed {
        Some(listed) => listed,
        None => {
            let mut files = open.await?;
            let entries = files.list(path, &after, size + 1).await?;
            (files, entries)
        }
    };
    if entries.len() <= size as usize {
        return Ok((entries, None));
    }
    entries.truncate(size as usize);
    let token = paging::token(listing, &entries[size as usize - 1].name);
    // Many callers want only the first page.
    if !after.is_empty() {
        listings.keep(token.clone(), files);
    }
    Ok((entries, Some(token)))
}

/// Without a last slash, with which a link would stand for the folder that it points to.
pub fn path_to_remove(path: &Path) -> Result<PathBuf> {
    if path.file_name().is_none() {
        return Err(invalid("path", "it must end with the name of what to remove"));
    }
    Ok(path.components().collect())
}

/// Whether an upload may replace a file, by its `overwrite` parameter and its headers.
pub fn may_overwrite(overwrite: Option<bool>, headers: &HeaderMap) -> Result<bool> {
    match (overwrite, headers.get(IF_NONE_MATCH)) {
        (None | Some(false), Some(tags)) if tags == "*" => Ok(false),
        (_, Some(_)) => Err(invalid(
            "overwrite",
            "it conflicts with If-None-Match, which here can only be * and means false",
        )),
        (_, None) => Ok(overwrite.unwrap_or(true)),
    }
}

/// `stored` says whether a file was replaced.
pub fn upload_status(stored: Result<bool, Error>) -> ApiResult<StatusCode> {
    match stored {
        Ok(true) => Ok(StatusCode::NO_CONTENT),
        Ok(false) => Ok(StatusCode::CREATED),
        Err(error) if error.kind == ErrorKind::AlreadyExists => {
            Err(ApiError::from(error).with_status(StatusCode::PRECONDITION_FAILED))
        }
        Err(error) => Err(error.into()),
    }
}

/// The file, or the range of it that `conditions` ask for. `session` is kept until the body has been sent.
pub async fn download(
    mut files: Files,
    session: impl Send + 'static,
    path: &Path,
    conditions: &Conditions,
) -> ApiResult<Response> {
    let version = Version::of(&files.open(path).await?);
    let size = version.size;
    let validators = (
        [(ETAG, version.tag.clone())],
        version.modified.map(|time| [(LAST_MODIFIED, httpdate::fmt_http_date(time))]),
    );
    let (status, range, first, len) = match conditions.answer(&version)? {
        Answer::Whole => (StatusCode::OK, None, 0, size),
        Answer::Part(first, last) => (
            StatusCode::PARTIAL_CONTENT,
            Some([(CONTENT_RANGE, format!("bytes {first}-{last}/{size}"))]),
            first,
            last - first + 1,
        ),
        Answer::NotModified => return Ok((StatusCode::NOT_MODIFIED, validators, ()).into_response()),
        Answer::Failed(field) => {
            return Err(ApiError::new(
                StatusCode::PRECONDITION_FAILED,
                "FAILED_PRECONDITION",
                format!("{path:?} does not meet {field}"),
            ));
        }
        Answer::Unsatisfiable => {
            let error = ApiError::new(
                StatusCode::RANGE_NOT_SATISFIABLE,
                "OUT_OF_RANGE",
                format!("byte_range lies past the end of {path:?}, which has {size} bytes"),
            );
            return Ok(([(CONTENT_RANGE, format!("bytes */{size}"))], error).into_response());
        }
    };
    let (len, body) = if range.is_none() {
        transfer::whole(files, session, size).await?
    } else {
        (len, transfer::part(files, session, first, len).await?)
    };
    let described = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (ACCEPT_RANGES, "bytes".into()),
        (CONTENT_LENGTH, len.to_string()),
    ];
    Ok((status, described, validators, range, body).into_response())
}
