//! Decodes text, CSV, JSON lines, Parquet and Avro into Arrow batches, and encodes rows.
//!
//! It opens no file and reads no clock. Rust programs use it through `wellhead::read_files`, and
//! only what those pages show is kept in later releases.

pub mod archive;
mod csv;
mod decoder;
pub mod encode;
pub mod encoding;
mod input;
mod json;
mod lines;
mod messages;
mod names;
mod print;
mod rows;
mod settings;
#[cfg(any(feature = "avro", feature = "parquet"))]
mod tables;
mod text;
mod values;

pub use {arrow_array, arrow_schema};

pub use decoder::{BadRow, Decoded, Decoder, FileDecoder, Place};
pub use input::Input;
pub use json::{JsonValue, is_json_text, parse_json};
pub use messages::MessageDecoder;
pub use print::{civil_time, print_json};
pub use settings::{
    Compression, DecimalMark, Decoding, EpochUnit, Format, MAX_DEPTH, RepeatedHour, Verbatim,
};
pub use values::{Cell, Value, decimal_field, decimal_text};
