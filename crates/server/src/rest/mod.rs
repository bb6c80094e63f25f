//! What Arenite's own API shares with the dialect whose routes have the same form.

pub mod commands;
pub mod conditions;
pub mod error;
pub mod extract;
pub mod fields;
pub mod files;
pub mod listings;
pub mod paging;
pub mod ports;
pub mod router;
