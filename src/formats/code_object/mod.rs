//! AMDGPU code objects, linked or not: which GPU they are for, and what they tell the runtime.

mod debug;
mod file;
mod metadata;
mod strip;
mod target;
mod unsupported;

pub use debug::{has_debug_info, without_debug_info};
pub use file::{NameReader, ensure_whole, has_symbol_table, is_code_object, is_linked, kernel_names, read};
pub use metadata::{MetadataNote, read_metadata};
pub use strip::without_local_symbols;
pub use target::{ELFOSABI_AMDGPU_HSA, FeatureSetting, Target, needs_local_symbols};
pub use unsupported::Unsupported;
pub(crate) use unsupported::supported_if;
