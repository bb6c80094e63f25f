//! Archives that are sent ahead of the build that copies their files. They count against the quota while they wait.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use arenite_common::{Error, ErrorKind, Result, lock};
use tokio::sync::watch;

use crate::images::Spool;

const KEPT_FOR: Duration = Duration::from_secs(3600);
const MOST_KEPT: usize = 1024;

/// How soon an upload that has expired or was revoked gives its room back.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub struct UploadRequest {
    /// The name of the image that it is for, as the client wrote it.
    pub image: String,
    /// What the build will ask for it by.
    pub key: String,
    /// The id of the token that asked, or `None` for the owner's.
    pub token: Option<String>,
    /// The upload is removed once this is true.
    pub is_revoked: Box<dyn Fn() -> bool + Send>,
}

/// An upload that may be sent now.
pub struct ExpectedUpload {
    /// As in its request.
    pub token: Option<String>,
    removal: watch::Receiver<()>,
}

impl ExpectedUpload {
    /// Ends when the upload is no longer wanted, with the error that says so.
    pub async fn removed(&mut self) -> Error {
        let _ = self.removal.changed().await;
        not_expected()
    }
}

struct Upload {
    request: UploadRequest,
    requested: Instant,
    archive: Option<Spool>,
    /// Sends nothing, and is closed when this is dropped.
    removal: watch::Sender<()>,
}

/// By their secrets. Removing files takes time, so an upload is dropped only after the lock is released.
type Table = Mutex<HashMap<String, Upload>>;

pub struct Uploads {
    table: Arc<Table>,
    sweeper: Once,
}

impl Default for Uploads {
    fn default() -> Self {
        Self { table: Arc::default(), sweeper: Once::new() }
    }
}

fn not_expected() -> Error {
    ErrorKind::NotFound.error("this address takes no upload; ask for another")
}

/// Returns whether there was any.
fn remove(table: &Table, is_unwanted: impl Fn(&Upload) -> bool) -> bool {
    let removed: Vec<_> = lock(table).extract_if(|_, upload| is_unwanted(upload)).collect();
    !removed.is_empty()
}

fn remove_expired(table: &Table) {
    remove(table, |upload| (upload.request.is_revoked)() || upload.requested.elapsed() > KEPT_FOR);
}

async fn sweep(table: Weak<Table>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(table) = table.upgrade() else { return };
        remove_expired(&table);
    }
}

impl Uploads {
    /// From now on, whoever knows `secret` may send the archive.
    pub fn request(&self, secret: &str, request: UploadRequest) -> Result<()> {
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(&self.table)))));
        let mut table = lock(&self.table);
        if table.len() >= MOST_KEPT {
            let why = format!("{MOST_KEPT} uploads are waiting for their builds; try later");
            return Err(ErrorKind::Exhausted.error(why));
        }
        let upload =
            Upload { request, requested: Instant::now(), archive: None, removal: watch::Sender::new(()) };
        table.insert(secret.into(), upload);
        Ok(())
    }

    pub fn find(&self, secret: &str) -> Result<ExpectedUpload> {
        remove_expired(&self.table);
        let table = lock(&self.table);
        let upload = table.get(secret).ok_or_else(not_expected)?;
        Ok(ExpectedUpload { token: upload.request.token.clone(), removal: upload.removal.subscribe() })
    }

    /// Replaces any archive that was sent before.
    pub fn store(&self, secret: &str, archive: Spool) -> Result<()> {
        remove_expired(&self.table);
        let earlier = lock(&self.table).get_mut(secret).ok_or_else(not_expected)?.archive.replace(archive);
        drop(earlier);
        Ok(())
    }

    /// Each upload serves one build.
    pub fn take(&self, key: &str) -> Option<Spool> {
        remove_expired(&self.table);
        let is_wanted = |upload: &Upload| upload.request.key == key && upload.archive.is_some();
        let (_, upload) = lock(&self.table).extract_if(|_, upload| is_wanted(upload)).next()?;
        upload.archive
    }

    /// Removes the uploads for the images whose names `matches` accepts. Returns whether there was any.
    pub fn discard(&self, matches: impl Fn(&str) -> bool) -> bool {
        remove(&self.table, |upload| matches(&upload.request.image))
    }
}
