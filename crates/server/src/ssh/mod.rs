//! An SSH server for one sandbox, on a connection that a token has already opened.
//!
//! The protocol ends here, on the host. Each channel becomes a command, an SFTP worker or a socket of the agent, so the
//! image needs no `sshd`, and a sandbox never holds the host key or talks to the client's parser of SSH.

mod command;
mod forwarding;
mod handler;
mod host_key;
mod login;
mod resolve;
mod scp;
mod session;

use std::io;
use std::time::Duration;

use arenite_node::{Sandbox, Session};
use russh::keys::PrivateKey;
use russh::server::Config;
use russh::{Disconnect, MethodKind, SshId};
use tokio::io::{AsyncRead, AsyncWrite};

use self::handler::Handler;
pub(crate) use self::host_key::HostKey;
pub use self::login::OWN_USER;

/// In the answer that begins the connection.
pub const HOST_KEY_HEADER: &str = "arenite-host-key";

/// How long the commands of a sandbox that has stopped have to report their end, and then the client to hang up.
const GOODBYE: Duration = Duration::from_millis(500);

fn config(key: PrivateKey) -> Config {
    let mut config = Config::default();
    config.server_id = SshId::Standard(concat!("SSH-2.0-Arenite_", env!("CARGO_PKG_VERSION")).into());
    config.keys = vec![key];
    config.methods = [MethodKind::None].as_slice().into();
    // These two bound the input that one connection can make us hold.
    config.window_size = 1 << 20;
    config.max_channels = 256;
    // While a program leaves its input unread, each of the client's window updates for its output takes a place
    // in this queue, and a full queue stops the whole connection. This many are about 3 GB of output.
    config.channel_buffer_size = 1 << 15;
    // A quiet client stays. One that has answered nothing for ten minutes goes.
    config.inactivity_timeout = None;
    config.keepalive_interval = Some(Duration::from_secs(60));
    config.keepalive_max = 10;
    config
}

/// Returns when the client has gone or the sandbox has stopped. Until then, `session` keeps it from being idle.
pub(crate) async fn serve(
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    key: PrivateKey,
    sandbox: Sandbox,
    session: Session,
) -> io::Result<()> {
    let handler = Handler::new(sandbox, session.facts().backend);
    let stopped = async {
        session.exited().await?;
        tokio::time::sleep(GOODBYE).await;
        io::Result::Ok(())
    };
    tokio::pin!(stopped);
    let (handle, connection) = tokio::select! {
        started = russh::server::start_stream(config(key).into(), client, handler) => {
            started.map_err(io::Error::other)?
        }
        stopped = &mut stopped => return stopped,
    };
    tokio::pin!(connection);
    tokio::select! {
        ended = &mut connection => return ended.map_err(io::Error::other),
        stopped = stopped => stopped?,
    }
    let notice = handle.disconnect(Disconnect::ByApplication, "the sandbox stopped".into(), String::new());
    let _ = tokio::time::timeout(GOODBYE, async { tokio::join!(notice, connection) }).await;
    Ok(())
}
