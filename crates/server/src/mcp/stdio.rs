//! MCP on stdin and stdout, one message a line.

use std::io;

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Stdin};
use tokio::sync::{mpsc, oneshot};

use super::messages::{self, LONGEST_MESSAGE, Refusal};

/// How much of the end of a line that is too long is searched for its id.
const END_BYTES: usize = 1024;

/// With the way to say that it has been written.
type Line = (Vec<u8>, oneshot::Sender<io::Result<()>>);

/// A task reads and another writes, so that a call which is dropped leaves no half line.
pub struct StdioTransport {
    received: mpsc::Receiver<ClientJsonRpcMessage>,
    outbox: mpsc::Sender<Line>,
}

impl StdioTransport {
    pub fn start() -> Self {
        let (inbox, received) = mpsc::channel(1);
        let (outbox, to_write) = mpsc::channel(1);
        tokio::spawn(read_lines(inbox, outbox.clone()));
        tokio::spawn(write_lines(to_write));
        Self { received, outbox }
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outbox = self.outbox.clone();
        async move { send(&outbox, serde_json::to_vec(&message)?).await }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.received.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn send(outbox: &mpsc::Sender<Line>, mut json: Vec<u8>) -> io::Result<()> {
    json.push(b'\n');
    let (sender, written) = oneshot::channel();
    outbox.send((json, sender)).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
    written.await.map_err(|_| io::ErrorKind::BrokenPipe)?
}

async fn write_lines(mut lines: mpsc::Receiver<Line>) {
    let mut stdout = tokio::io::stdout();
    while let Some((line, written)) = lines.recv().await {
        let outcome = stdout.write_all(&line).await;
        let _ = written.send(outcome.and(stdout.flush().await));
    }
}

async fn read_lines(inbox: mpsc::Sender<ClientJsonRpcMessage>, outbox: mpsc::Sender<Line>) -> io::Result<()> {
    let mut stdin = BufReader::with_capacity(64 << 10, tokio::io::stdin());
    loop {
        let line = read_part(&mut stdin).await?;
        let messages = match line.last() {
            None => return Ok(()),
            Some(last) if *last != b'\n' && line.len() > LONGEST_MESSAGE => {
                vec![Err(Refusal::too_long(&line, &skip_line(&mut stdin, &line).await?))]
            }
            Some(_) => messages::read_all(&line),
        };
        for message in messages {
            match message {
                Ok(message) => inbox.send(message).await.map_err(|_| io::ErrorKind::BrokenPipe)?,
                // Nobody waits for an answer to what has no id, and a client that echoes it would never stop.
                Err(Refusal { id: None, .. }) => {}
                Err(refusal) => send(&outbox, refusal.to_json().to_string().into()).await?,
            }
        }
    }
}

/// A line, or as much of one as a message may have and a byte more.
async fn read_part(stdin: &mut BufReader<Stdin>) -> io::Result<Vec<u8>> {
    let mut part = Vec::new();
    stdin.take(LONGEST_MESSAGE as u64 + 1).read_until(b'\n', &mut part).await?;
    Ok(part)
}

/// Reads the rest of the line that began with `start`, and returns its last bytes.
async fn skip_line(stdin: &mut BufReader<Stdin>, start: &[u8]) -> io::Result<Vec<u8>> {
    let last_bytes = |bytes: &[u8]| bytes[bytes.len().saturating_sub(END_BYTES)..].to_vec();
    let mut end = last_bytes(start);
    while !end.ends_with(b"\n") {
        let part = read_part(stdin).await?;
        if part.is_empty() {
            break;
        }
        end = last_bytes(&[end, last_bytes(&part)].concat());
    }
    Ok(end)
}
