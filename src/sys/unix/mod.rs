//! Linux.

pub mod directory;
pub mod files;
pub mod memory;
pub mod permissions;
pub mod process;
pub mod signals;
pub mod text;
