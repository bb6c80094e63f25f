//! Connections into a sandbox, and its policy for connections out.

use std::io;
use std::net::Ipv4Addr;

use arenite_common::{ErrorKind, Result};
use arenite_egress::{Egress, Policy, Refusal};
use arenite_protocol::Request;
use tokio::net::{TcpStream, UnixStream};

use super::handle::Instance;
use crate::descriptor_budget::DescriptorPermit;

impl Instance {
    /// Connects to a port on the sandbox's loopback. Also returns what that side has already sent, and
    /// the permit to keep while the connection is open.
    pub async fn dial(&self, port: u16) -> Result<(UnixStream, Vec<u8>, Option<DescriptorPermit>)> {
        let step = format!("connect to port {port} in the sandbox");
        match self.agent().open_confirmed(Request::Dial { port }, step).await {
            Ok(connection) => Ok(connection.into_raw()),
            Err(error) if error.kind == ErrorKind::WrongState => {
                Err(error.kind.error(format!("{error}; start a server on that port first")))
            }
            Err(error) => Err(error),
        }
    }

    /// Connects to a port as another machine at `source` would. So it reaches no program that listens only on
    /// loopback, and gets none of the trust that programs give to their own machine.
    pub async fn connect_from(&self, source: Ipv4Addr, port: u16) -> io::Result<TcpStream> {
        self.0.network.connect_from(self.running().clone(), source, port).await
    }

    /// Takes effect at once, for open connections too. Needs a Tokio runtime.
    pub fn set_network(&self, policy: Policy) -> Result<()> {
        self.0.network.set_policy(self.running(), policy, self.agent().budget.get().cloned())
    }

    /// Takes away a route that an earlier server left, if this one would answer nothing on it.
    pub fn close_unserved_network(&self) -> Result<()> {
        if self.0.network.is_closed() {
            self.0.network.close(self.running())?;
        }
        Ok(())
    }

    /// For a sandbox that is about to end. Our sockets would keep its network namespace alive.
    pub fn release_network(&self) {
        self.0.network.stop_serving();
    }

    pub fn egress(&self) -> &Egress {
        &self.0.network.egress
    }

    /// The latest destinations that the sandbox was refused, oldest first.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.egress().refusals()
    }
}
