//! How kernel objects link into one code object.
//!
//! A kernel object, as an assembler makes it, is a 64-bit little-endian ELF file with:
//!
//! | Section        | Holds                                                         |
//! |----------------|---------------------------------------------------------------|
//! | `.text`        | The code                                                      |
//! | `.rodata`      | A 64-byte descriptor for each kernel                          |
//! | `.rela.rodata` | One `R_AMDGPU_REL64` for each: the distance to its code       |
//! | `.note`        | MessagePack metadata: arguments, registers, version           |
//! | `.symtab`      | `NAME` and `NAME.kd`, and many locals for registers and labels |
//!
//! [`link`] does with these what lld 22 does. Whatever else it meets is
//! [`Unsupported`](super::code_object::Unsupported).

mod build_id;
mod dynamic;
mod image;
mod layout;
mod link;
mod names;
mod object;
mod parse;
mod relocatable;
mod run;
mod shared;
mod symbols;

use ::object::LittleEndian;

pub use self::build_id::BuildId;
pub use self::image::LinkedImage;
pub use self::link::{LinkOptions, OutputKind};
pub use self::names::{NamePool, ParseWorkspace, PooledNames};
pub use self::object::KernelObject;
pub use self::run::link;
use super::elf::SymbolEntry;

const LE: LittleEndian = LittleEndian;
