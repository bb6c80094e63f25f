//! What the host needs to know of a project's repository.

pub mod command;
pub mod index;
pub mod objects;
pub mod passwords;
pub mod repository;
pub mod settings;
