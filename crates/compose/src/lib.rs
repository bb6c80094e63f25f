//! Turns compose files into the plan of a group of sandboxes. No I/O: the request brings the files and the variables.
//!
//! `project` loads the files: it parses each, substitutes variables, rewrites short forms as long ones, and merges
//! them. `service` then reads each service's keys. A key that nothing reads is refused, so none is ignored in silence.

mod budget;
mod env_file;
mod fields;
mod inputs;
mod limits;
mod long_form;
mod networks;
mod paths;
mod plan;
mod project;
mod report;
mod service;
mod substitution;
mod unsupported;
mod volumes;
mod words;
mod yaml;

pub use networks::HOST_GATEWAY;
pub use paths::normalise_path;
pub use plan::plan;
