//! ELF files: one reader, and one way to resize sections.
//!
//! [`Elf::parse`] turns the tables of a file of any class and byte order into plain numbers. Symbols and relocations
//! are read only from 64-bit little-endian files, the one kind that GPU toolchains support. A [`Revision`] plans a new
//! file from an old one, and every rewrite goes through it:
//!
//! | Module                 | Rewrite                                                                  |
//! |------------------------|--------------------------------------------------------------------------|
//! | `resize`               | New content for sections. In a linked file it leaves that to `shorten`   |
//! | `hollow`, `refill`     | Taking whole pages out of a loaded section, and putting them back        |
//! | `append`               | Adding sections above all addresses, and removing them                   |
//!
//! Those that change a linked file move its offsets with `splice`, and get new program headers from `header_room`.

mod append;
pub mod code_references;
mod dependencies;
mod extent;
mod file;
mod header_room;
mod hollow;
mod movable;
pub mod pointers;
mod refill;
mod regular;
mod resize;
mod revision;
mod shorten;
mod splice;
mod split_debug;
mod start_up;
mod tables;

pub use append::{added_addresses, append_code, ensure_same_image, remove_code};
pub use dependencies::{Dependencies, dependencies, imported_slots};
pub use extent::extent;
pub use file::{DefinedSymbol, Elf};
pub use hollow::{TAIL_SECTION, hollow_out, inner_pages};
pub use movable::may_move;
pub use refill::{AddedSections, HollowParts, refill};
pub use resize::{NewSection, resize, start_shift};
pub use revision::{EmptySections, Revision};
pub use split_debug::OLD_LAYOUT_SECTION;
pub use start_up::FirstCode;
pub use tables::{ElfHeader, Section, SymbolEntry};
