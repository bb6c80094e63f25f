//! The server: one port, with Arenite's own API in [`v1`] and other vendors' in [`compat`]. Each only
//! translates between its wire format and the node.

mod access;
mod address;
mod admission;
mod app;
mod compat;
mod config;
mod connections;
mod console;
pub mod convert;
mod error;
mod forks;
mod health;
mod idempotency;
mod listener;
pub mod mcp;
mod metrics;
mod multipart;
mod proxy;
mod published;
mod request;
mod rest;
mod routing;
mod server;
pub mod ssh;
mod status;
mod terminal;
mod tls;
mod transfer;
mod tree;
pub mod upkeep;
mod v1;

pub use self::address::Address;
pub use self::compat::e2b::LOCAL_DOMAIN;
pub use self::config::Config;
pub use self::published::Domain;
pub use self::server::Server;
pub use self::tls::cryptography;
