//! A device link by the real lld.

use std::ffi::OsString;
use std::process::ExitStatus;

use anyhow::Result;

use super::batch::{self, Batching, PartialLinker};
use super::link_line::LinkLine;
use super::revised_line::RevisedLine;
use super::{RealTool, WantedTool, sniff};
use crate::formats::code_object::Target;
use crate::formats::gpu::Processor;
use crate::settings::Settings;

/// An lld that can read the line's bitcode.
pub fn wanted<'a>(line: &LinkLine, settings: &'a Settings) -> WantedTool<'a> {
    let mut wanted = WantedTool::device_linker(settings);
    wanted.oldest_release = sniff::newest_bitcode(line);
    wanted
}

/// Whether the runtime may look at the local symbols of this link's output. For bitcode, `mcpu=` names the GPU.
pub fn needs_locals(line: &LinkLine) -> bool {
    let of_object = line.inputs().find_map(|(_, path)| Target::read(&sniff::first_object_head(path)).ok());
    let of_option = || line.values(&["plugin-opt"]).filter_map(|value| value.to_str()?.strip_prefix("mcpu=")).last();
    match of_object {
        Some(target) => target.keeps_local_functions(),
        None => of_option().is_some_and(|name| Processor::named(name).is_none_or(Processor::may_be_translated)),
    }
}

/// Whether the link is large enough for [`run`] to try batches.
pub fn is_large(line: &LinkLine, settings: &Settings) -> bool {
    line.inputs().count() > batch_size(settings).min(batch::mappable_files())
}

/// Links, and returns the status and the number of batches. `line` is `arguments` with its response files expanded.
pub fn run(
    lld: &RealTool,
    line: &LinkLine,
    arguments: &[OsString],
    settings: &Settings,
) -> Result<(ExitStatus, usize)> {
    let batching = is_large(line, settings).then(|| Batching {
        linker: PartialLinker::Lld(lld.clone()),
        size: batch_size(settings),
        needed: line.inputs().count() > batch::mappable_files(),
        exact: true,
    });
    let linked = batch::link(lld, RevisedLine::new(line, arguments), batching)?;
    Ok((linked.status, linked.batches))
}

fn batch_size(settings: &Settings) -> usize {
    settings.batch_size.unwrap_or(batch::DEFAULT_SIZE)
}
