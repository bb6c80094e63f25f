//! The files that a template's build copies. They wait here for that build, and count against the quota meanwhile.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use arenite_builder::images::{Spool, USUAL_MOST_BYTES};
use arenite_common::{ErrorKind, Result, random_hex};
use arenite_node::Node;
use axum::Json;
use axum::body::BodyDataStream;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::task::{JoinHandle, block_in_place};

use super::builds::{KEPT_FOR, MOST_KEPT};
use crate::access::{Caller, Credential};
use crate::compat::e2b::error::ApiResult;
use crate::compat::e2b::{Dialect, Id};
use crate::listener::Encrypted;
use crate::request::{self, authority_of, invalid};
use crate::{exchange, transfer};

/// How soon the files of an address that has ended give their room back.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// By the secret in their address.
type Table = HashMap<String, Upload>;

#[derive(Default)]
pub struct Uploads {
    table: Arc<Mutex<Table>>,
    sweeper: OnceLock<JoinHandle<()>>,
}

struct Upload {
    template: String,
    hash: String,
    /// What asked for the address.
    credential: Credential,
    spool: Option<Arc<Spool>>,
    issued: Instant,
}

fn lock(table: &Mutex<Table>) -> MutexGuard<'_, Table> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The files go after the lock is released.
fn remove(table: &Mutex<Table>, unwanted: impl Fn(&Upload) -> bool) -> bool {
    let removed: Vec<_> = lock(table).extract_if(|_, upload| unwanted(upload)).collect();
    if removed.is_empty() {
        return false;
    }
    block_in_place(|| drop(removed));
    true
}

/// Removes the addresses that have expired, or whose token has been revoked.
fn remove_ended(table: &Mutex<Table>) {
    remove(table, |upload| upload.credential.is_revoked() || upload.issued.elapsed() > KEPT_FOR);
}

async fn sweep(table: Weak<Mutex<Table>>) {
    while let Some(table) = table.upgrade() {
        remove_ended(&table);
        drop(table);
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

impl Uploads {
    /// `None` if the address has ended.
    fn credential_of(&self, secret: &str) -> Option<Credential> {
        remove_ended(&self.table);
        lock(&self.table).get(secret).map(|upload| upload.credential.clone())
    }

    /// Each upload serves one build.
    pub fn take(&self, hash: &str) -> Option<Arc<Spool>> {
        remove_ended(&self.table);
        let is_wanted = |upload: &Upload| upload.hash == hash && upload.spool.is_some();
        lock(&self.table).extract_if(|_, upload| is_wanted(upload)).next()?.1.spool
    }

    /// Returns whether the template had any.
    pub fn discard(&self, template: &str) -> bool {
        remove(&self.table, |upload| super::covers(template, &upload.template))
    }
}

/// The builder's cache goes by the files themselves, so they are always asked for.
pub async fn upload_link(
    State(dialect): State<Dialect>,
    request: Request,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let (mut parts, _) = request.into_parts();
    let template = request::path_parameter(&mut parts, "id").await?;
    let hash = request::path_parameter(&mut parts, "hash").await?;
    let credential = parts.extensions.get::<Caller>().map_or(Credential::Address, |it| it.credential.clone());
    let secret = format!("{}.{}", dialect.node.workspace_name(), random_hex::<16>());
    let host = authority_of(&parts.uri, &parts.headers).ok_or_else(|| invalid("Host", "it is missing"))?;
    let secure = parts.extensions.get::<Encrypted>().is_some()
        || request::header(&parts.headers, "x-forwarded-proto") == "https";
    let url = format!("{}://{host}/template-uploads/{secret}", if secure { "https" } else { "http" });
    let uploads = &dialect.builds.uploads;
    uploads.sweeper.get_or_init(|| tokio::spawn(sweep(Arc::downgrade(&uploads.table))));
    let mut table = lock(&uploads.table);
    if table.len() >= MOST_KEPT {
        let why = format!("{MOST_KEPT} uploads are waiting for their builds; try later");
        return Err(ErrorKind::Exhausted.error(why).into());
    }
    table.insert(secret, Upload { template, hash, credential, spool: None, issued: Instant::now() });
    Ok((StatusCode::CREATED, Json(json!({"present": false, "url": url}))))
}

pub async fn upload(State(dialect): State<Dialect>, Id(secret): Id, request: Request) -> ApiResult<Response> {
    let unknown = || ErrorKind::NotFound.error("this address takes no upload; ask for another");
    let (uploads, node) = (&dialect.builds.uploads, &dialect.node);
    let Some(credential) = uploads.credential_of(&secret) else {
        request::discard(request.into_body()).await;
        return Err(unknown().into());
    };
    let body = match exchange::admit(request, node.workspace_name(), &credential).await {
        Ok(request) => request.into_body(),
        Err(refusal) => return Ok(refusal),
    };
    let ended = async {
        while lock(&uploads.table).contains_key(&secret) {
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    };
    let received = async {
        let mut body = body.into_data_stream();
        let received = receive(node, &mut body).await;
        transfer::drain(body).await;
        received
    };
    let spool = tokio::select! {
        spool = received => spool?,
        () = ended => return Err(unknown().into()),
    };
    remove_ended(&uploads.table);
    let earlier = lock(&uploads.table).get_mut(&secret).ok_or_else(unknown)?.spool.replace(spool.into());
    block_in_place(|| drop(earlier));
    Ok(StatusCode::OK.into_response())
}

async fn receive(node: &Node, body: &mut BodyDataStream) -> Result<Spool> {
    let mut spool = node.images().spool(USUAL_MOST_BYTES).await?;
    let (mut rest, mut start) = (transfer::chunks(body), Vec::new());
    while start.len() < 2
        && let Some(chunk) = rest.next().await
    {
        start.extend(chunk?);
    }
    let is_packed = start.starts_with(&[0x1f, 0x8b]);
    let sent = stream::iter([Ok(start.into())]).chain(rest);
    let mut content = if is_packed { transfer::gunzip(sent).boxed() } else { sent.boxed() };
    while let Some(chunk) = content.next().await.transpose()? {
        spool.append(&chunk).await.map_err(|error| error.during("store the upload"))?;
    }
    Ok(spool)
}
