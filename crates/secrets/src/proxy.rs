//! Speaks HTTP on both halves of a connection. Both have the same version, and each ends when the other does.

use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arenite_common::lock;
use arenite_egress::Site;
use hyper::rt::Executor;
use hyper::service::service_fn;
use hyper::{client, server};
use hyper_util::rt::TokioIo;
use tokio::sync::watch;

use crate::access::Access;
use crate::exchange::{Exchanges, Upstream};
use crate::handshake::Halves;
use crate::stream::Stream;

/// These bound the memory that a connection takes outside the sandbox's limit.
const HTTP1_BUFFER: usize = 128 << 10;
const STREAM_BUFFER: usize = 64 << 10;
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 4 << 20;
const MOST_STREAMS: u32 = 100;
const LONGEST_HEADERS: u32 = 64 << 10;

/// Runs tasks until the sender is dropped. So nothing goes on once the policy has cut the connection.
#[derive(Clone)]
struct Tasks(watch::Receiver<()>);

impl<F: Future + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let mut connection = self.0.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = task => {}
                _ = connection.changed() => {}
            }
        });
    }
}

/// `is_open` is dropped when the host's half has ended.
async fn connect(
    stream: Stream,
    is_http2: bool,
    tasks: &Tasks,
    is_open: watch::Receiver<()>,
) -> hyper::Result<Upstream> {
    let stream = TokioIo::new(stream);
    if is_http2 {
        let (sender, connection) = client::conn::http2::Builder::new(tasks.clone())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(STREAM_BUFFER)
            .max_header_list_size(LONGEST_HEADERS)
            .handshake(stream)
            .await?;
        tasks.execute(async move { drop((connection.await, is_open)) });
        return Ok(Upstream::Http2(sender));
    }
    let (sender, connection) = client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .max_buf_size(HTTP1_BUFFER)
        .handshake(stream)
        .await?;
    tasks.execute(async move { drop((connection.with_upgrades().await, is_open)) });
    Ok(Upstream::Http1(sender.into()))
}

/// Calls `wind_down` once the host's half has ended, and then lets the answers that are under way finish.
async fn serve<C: Future>(connection: C, host_has_closed: impl Future, wind_down: impl FnOnce(Pin<&mut C>)) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = host_has_closed => wind_down(connection.as_mut()),
    }
    connection.await;
}

pub async fn carry(
    halves: Halves,
    site: Site,
    access: Arc<Access>,
    refuse: Box<dyn Fn(String) + Send + Sync>,
) -> io::Result<()> {
    let (_keeps_tasks, tasks) = watch::channel(());
    let tasks = Tasks(tasks);
    let (host, is_open) = watch::channel(());
    // With no host, the sandbox's half stays open to be told so.
    let (upstream, _stays_open) = match halves.outside {
        Some(stream) => {
            (connect(stream, halves.is_http2, &tasks, is_open).await.map_err(io::Error::other)?, None)
        }
        None => (Upstream::Failed, Some(is_open)),
    };
    let is_plain = !site.is_tls;
    let (is_upgrading, websocket) = (AtomicBool::new(false), Mutex::new(None));
    let exchanges = Arc::new(Exchanges { access, site, upstream, refuse, is_upgrading, websocket });
    let shared = exchanges.clone();
    let service = service_fn(move |request| Box::pin(shared.clone().answer(request)));
    let inside = TokioIo::new(halves.inside);

    if halves.is_http2 {
        let connection = server::conn::http2::Builder::new(tasks)
            .max_concurrent_streams(MOST_STREAMS)
            .max_send_buf_size(STREAM_BUFFER)
            .max_header_list_size(LONGEST_HEADERS)
            .auto_date_header(false)
            .serve_connection(inside, service);
        serve(connection, host.closed(), |connection| connection.graceful_shutdown()).await;
        return Ok(());
    }
    let connection = server::conn::http1::Builder::new()
        .preserve_header_case(true)
        .max_buf_size(HTTP1_BUFFER)
        .header_read_timeout(None)
        .auto_date_header(false)
        .half_close(is_plain)
        .serve_connection(inside, service)
        .with_upgrades();
    serve(connection, host.closed(), |connection| {
        // An upgrade also ends HTTP on the host's half.
        if !exchanges.is_upgrading.load(Ordering::SeqCst) {
            connection.graceful_shutdown();
        }
    })
    .await;
    let websocket = lock(&exchanges.websocket).take();
    match websocket {
        Some(websocket) => websocket.carry().await,
        None => Ok(()),
    }
}
