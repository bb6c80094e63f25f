//! Channels that carry a socket's bytes: `-L` and `-D` into the sandbox, `-R` and the SSH agent out of it.

use std::sync::Arc;
use std::time::Duration;

use arenite_common::{Error, ErrorKind, Result};
use arenite_sandbox::{CHUNK, Listener, RawStream, SocketAddress};
use russh::server::{ChannelOpenHandle, Handle, Msg};
use russh::{Channel, ChannelMsg, ChannelOpenFailure, ChannelReadHalf, ChannelWriteHalf};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::login::Login;
use super::resolve;

/// How many connections one listener passes to the client at once. More wait in the sandbox.
const MOST_CONNECTIONS: usize = 256;

/// What a local forward leads to, as the sandbox sees it.
pub enum Target {
    Port { host: String, port: u32 },
    Socket(String),
}

/// What a client has asked us to listen on, by which it knows each connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Remote {
    Port { host: String, port: u32 },
    Socket(String),
    Agent,
}

pub async fn serve_local(login: Login, target: Target, channel: Channel<Msg>, reply: ChannelOpenHandle) {
    const CONNECT_FAILED: u32 = 2;
    match connect(&login, target).await {
        Ok(stream) => {
            reply.accept().await;
            relay(channel, stream).await;
        }
        Err(error) => {
            reply.reject(ChannelOpenFailure::Other { code: CONNECT_FAILED, reason: error.message }).await
        }
    }
}

async fn connect(login: &Login, target: Target) -> Result<RawStream> {
    let inside = login.enter().await?;
    let (host, port) = match target {
        Target::Port { host, port } => (host, port),
        Target::Socket(path) => {
            return inside
                .session
                .connect(inside.account, SocketAddress::Unix(path.into_bytes().into()))
                .await;
        }
    };
    let port = u16::try_from(port).map_err(|_| Error::invalid(format!("{port} is not a port")))?;
    let mut first_error = None;
    for address in resolve::addresses(&inside, &host).await? {
        match inside.session.connect(inside.account.clone(), SocketAddress::Tcp((address, port).into())).await
        {
            Ok(stream) => return Ok(stream),
            Err(error) => first_error.get_or_insert(error),
        };
    }
    Err(first_error.unwrap_or_else(|| {
        ErrorKind::NotFound
            .error(format!("the sandbox cannot resolve {host:?}; `arenite net` shows what it was refused"))
    }))
}

/// Passes each connection to the client. Dropping this ends them all.
pub async fn serve_remote(listener: Listener, remote: Remote, client: Handle) {
    let mut relays = JoinSet::new();
    loop {
        while relays.try_join_next().is_some() {}
        if relays.len() >= MOST_CONNECTIONS {
            relays.join_next().await;
        }
        let stream = match listener.accept().await {
            Ok(stream) => stream,
            Err(error) if error.kind == ErrorKind::Exhausted => {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
            Err(_) => break,
        };
        let opened = match &remote {
            Remote::Port { host, port } => {
                client.channel_open_forwarded_tcpip(host, *port, "127.0.0.1", 1).await
            }
            Remote::Socket(path) => client.channel_open_forwarded_streamlocal(path).await,
            Remote::Agent => client.channel_open_agent().await,
        };
        if let Ok(channel) = opened {
            relays.spawn(relay(channel, stream));
        }
    }
    while relays.join_next().await.is_some() {}
}

async fn relay(channel: Channel<Msg>, mut stream: RawStream) {
    let (mut from_client, to_client) = channel.split();
    let closer = CloseOnDrop(Arc::new(to_client));
    pass_bytes(&mut from_client, &closer.0, &mut stream).await;
}

/// A client would wait for ever for a channel whose task has been aborted.
struct CloseOnDrop(Arc<ChannelWriteHalf<Msg>>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let channel = self.0.clone();
        tokio::spawn(async move { channel.close().await });
    }
}

/// Returns when both directions have ended, or the channel has closed.
pub async fn pass_bytes(
    from_client: &mut ChannelReadHalf,
    to_client: &ChannelWriteHalf<Msg>,
    stream: &mut RawStream,
) {
    let input_ended = Notify::new();
    let input = async {
        let mut is_open = true;
        while let Some(message) = from_client.wait().await {
            match message {
                ChannelMsg::Data { data } if is_open => {
                    is_open = stream.writer.write_all(&data).await.is_ok()
                }
                ChannelMsg::Eof => {
                    let _ = stream.writer.shutdown().await;
                    is_open = false;
                }
                ChannelMsg::Close => return,
                _ => {}
            }
            if !is_open {
                input_ended.notify_one();
            }
        }
    };
    let output = async {
        loop {
            let mut chunk = Vec::with_capacity(CHUNK / 4);
            if !matches!(stream.reader.read_buf(&mut chunk).await, Ok(1..)) {
                break;
            }
            if to_client.data_bytes(chunk).await.is_err() {
                return;
            }
        }
        let _ = to_client.eof().await;
        input_ended.notified().await;
    };
    tokio::select! {
        () = input => {}
        () = output => {}
    }
}
