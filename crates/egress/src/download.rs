//! Judges a download that the server makes for a sandbox, as it would the sandbox's own connection.

use std::net::SocketAddr;

use crate::policy::Port;
use crate::{Gateway, Policy};

impl Gateway {
    /// As [`Self::check_name`], and `policy` must permit it too.
    pub fn check_name_for(&self, policy: &Policy, name: &str, port: u16) -> Result<(), String> {
        self.ask(policy, |policy| policy.judge_name(name, Port::Exactly(port)))
    }

    /// As [`Self::check_address`], and `policy` must permit it too.
    pub fn check_address_for(
        &self,
        policy: &Policy,
        address: SocketAddr,
        name: Option<&str>,
    ) -> Result<(), String> {
        self.check_address(address, name)?;
        let names = Vec::from_iter(name.map(String::from));
        let port = Port::Exactly(address.port());
        self.ask(policy, |policy| policy.judge_address(address.ip().to_canonical(), port, &names))
    }
}
