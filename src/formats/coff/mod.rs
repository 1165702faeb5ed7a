//! The files of Windows: COFF objects, and the images (DLLs and programs) that are linked from them.
//!
//! ```text
//! object   file header, section table, each section's bytes and relocations, symbols, strings
//! image    "MZ" and a DOS program, "PE\0\0", file header, optional header, section table, sections, perhaps symbols
//! ```
//!
//! A "big" object has a longer file header, and 32 bits for the section of a symbol. A name of over eight bytes is
//! kept among the strings; most linkers cut it short instead.

mod file;
mod image;
mod imports;
mod objcopy;
mod references;
mod regular;
mod resize;
mod symbols;

pub use file::{Coff, CoffSection, is_image, is_object};
pub use imports::dependencies;
pub use objcopy::with_sections;
pub use references::{CoffPointer, CoffReferences};
pub use resize::{NewCoffSection, layout_fields, resize};
pub use symbols::CoffSymbol;
