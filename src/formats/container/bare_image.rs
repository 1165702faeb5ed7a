//! A file that is one SPIR-V module or one of Intel's zebins.

use anyhow::{Context, Result};

use super::code::{DeviceCode, Effort, Form, Replacement};
use super::found::FoundCode;
use super::loose::LooseFile;
use crate::formats::bundle::Bundle;
use crate::formats::runtime::Storage;
use crate::formats::{elf, spirv, zebin};

pub fn recognises(start: &[u8]) -> bool {
    spirv::is_module(start) || zebin::is_zebin(start)
}

pub fn open(file: &[u8]) -> Result<FoundCode<'_>> {
    let id = if spirv::is_module(file) {
        spirv_id(spirv::ModuleWalk::default().whole(file)?)
    } else {
        elf::extent(file, &mut 0).context("truncated or damaged: the zebin's tables name more than it holds")?;
        zebin_id(file)?
    };
    Ok(FoundCode::new(vec![DeviceCode::new(&BareImage, 0, Bundle::single(file, id))], LooseFile))
}

/// Neither format says which language's runtime will load it, so the kind in their IDs is `unknown`.
pub fn spirv_id(architecture: &str) -> String {
    format!("unknown-{architecture}-unknown-unknown--")
}

pub fn zebin_id(file: &[u8]) -> Result<String> {
    Ok(format!("unknown-spir64_gen-unknown-unknown--{}", zebin::gpu(file)?.unwrap_or_default()))
}

pub struct BareImage;

impl Form for BareImage {
    fn compressed_storage(&self, _: &DeviceCode) -> Result<Storage, &'static str> {
        Err("it is bare SPIR-V or zebin, which no driver reads compressed")
    }

    fn with_payloads(&self, _: &DeviceCode, payloads: &[&[u8]], _: Effort) -> Result<Option<Replacement<'static>>> {
        Replacement::plain(payloads.concat()).map(Some)
    }
}
