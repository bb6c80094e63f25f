//! Makes images: [`images`] pulls, imports and names them, and [`build`] builds them, in jobs that can be
//! listed and cancelled.

pub mod build;
pub mod images;
