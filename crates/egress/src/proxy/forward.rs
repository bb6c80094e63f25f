//! Passes plain HTTP requests to a proxy that opens no tunnel to port 80.

use std::error::Error;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::http::uri::Authority;
use hyper::service::service_fn;
use hyper::{Request, Response, Uri, client, server};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::settings::Proxy;

/// A request for a host that is not among `names` ends the connection.
pub async fn forward_requests(mut stream: TcpStream, proxy: Arc<Proxy>, names: Vec<String>) {
    let service = service_fn(|request| forward(request, &proxy, &names));
    let mut builder = server::conn::http1::Builder::new();
    builder.half_close(true).preserve_header_case(true).auto_date_header(false);
    if builder.serve_connection(TokioIo::new(&mut stream), service).await.is_ok() {
        let _ = socket2::SockRef::from(&stream).set_linger(None);
    }
}

async fn forward(
    mut request: Request<Incoming>,
    proxy: &Proxy,
    names: &[String],
) -> Result<Response<Incoming>, Box<dyn Error + Send + Sync>> {
    let host = Authority::try_from(request.headers().get(HOST).ok_or("no host")?.as_bytes())?;
    let name = names.iter().find(|name| host.host().eq_ignore_ascii_case(name)).ok_or("another host")?;
    if request.method() == hyper::Method::CONNECT {
        return Err("a tunnel".into());
    }
    let path = request.uri().path_and_query().ok_or("no path")?.clone();
    *request.uri_mut() =
        Uri::builder().scheme("http").authority(name.as_str()).path_and_query(path).build()?;
    request.headers_mut().insert(HOST, name.parse()?);
    let stream = TokioIo::new(proxy.connect().await?);
    let (mut sender, connection) =
        client::conn::http1::Builder::new().preserve_header_case(true).handshake(stream).await?;
    // It ends with the answer's body, or when that is dropped.
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}
