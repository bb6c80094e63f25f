//! Secrets that a sandbox's requests can use, and that the sandbox never sees.
//!
//! [`Secrets`] keeps them in the catalog, encrypted. A sandbox has a placeholder for each. Its way out hands the
//! connections to their hosts to its [`SandboxSecrets`]:
//!
//! ```text
//!           handshake        request: placeholder to value        handshake
//! sandbox ═════════════ proxy ───────────────────────────────► ═════════════ real host
//!         our authority       ◄─────────────────────────────── system's roots
//!                              response: value to placeholder
//! ```

mod access;
mod authority;
mod checks;
mod decode;
mod exchange;
mod handshake;
mod interceptor;
mod key;
mod proxy;
mod range;
mod request;
mod response;
mod scrub;
mod spellings;
mod store;
mod stream;
mod websocket;

pub use access::{Observer, Use};
pub use checks::{LONGEST_VALUE, check_header, check_name, check_value};
pub use interceptor::SandboxSecrets;
pub use store::{SecretChange, Secrets, Write, grants_for};
