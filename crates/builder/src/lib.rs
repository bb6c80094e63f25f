//! Makes images: [`images`] pulls, imports and names them, and [`build`] builds them.

pub mod build;
pub mod images;
