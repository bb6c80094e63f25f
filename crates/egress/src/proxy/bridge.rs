//! Gives the relay a plain TCP socket, where the way to a proxy is more than that.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// For the last bytes that the sandbox sent, once the relay has ended.
const DRAIN: Duration = Duration::from_secs(30);

/// Makes a connection on loopback, runs `serve` on one end, and returns the other. The first end is reset when it is
/// dropped, unless `serve` turns that off. `held` is dropped with it.
pub async fn bridge<F>(
    serve: impl FnOnce(TcpStream) -> F,
    mut in_use: watch::Receiver<()>,
    held: impl Send + 'static,
) -> io::Result<TcpStream>
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let for_relay = TcpStream::connect(listener.local_addr()?).await?;
    let served = loop {
        let (stream, peer) = listener.accept().await?;
        // Any user of the machine can connect to the listener.
        if peer == for_relay.local_addr()? {
            break stream;
        }
    };
    served.set_nodelay(true)?;
    SockRef::from(&served).set_linger(Some(Duration::ZERO))?;
    let serving = serve(served);
    tokio::spawn(async move {
        let _held = held;
        let abandoned = async {
            let _ = in_use.changed().await;
            tokio::time::sleep(DRAIN).await;
        };
        tokio::select! {
            () = serving => {}
            () = abandoned => {}
        }
    });
    Ok(for_relay)
}
