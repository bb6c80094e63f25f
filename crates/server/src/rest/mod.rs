//! What Arenite's own API shares with the dialects whose routes have the same form.

pub mod conditions;
pub mod error;
pub mod extract;
pub mod listings;
pub mod paging;
