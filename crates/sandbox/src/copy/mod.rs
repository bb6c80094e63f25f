//! The host's side of copying trees into and out of a sandbox.

mod destination;
mod extractor;
mod names;
mod source;
mod source_reader;
mod tar_decoder;
mod tar_encoder;

pub use self::destination::{Destination, Incoming};
pub use self::extractor::Extractor;
pub(crate) use self::names::check_name;
pub use self::source::{Item, ItemKind, list_tree};
pub use self::source_reader::SourceReader;
pub use self::tar_decoder::TarDecoder;
pub use self::tar_encoder::TarEncoder;
