//! A host link: the real linker does it, and the fat binary in its output is then compressed.
//!
//! Compressing afterwards touches no input, so archives, LTO and dependency files need no care. The line is revised
//! only for a link that would otherwise fail: past 2 GiB, or with more files than the linker can map.

mod inputs;
mod wall;

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::Result;

use self::inputs::Inputs;
pub use self::wall::PastTheWall;
use crate::settings::{Mode, Settings};
use crate::toolchain::batch::{self, Batched, PartialLinker};
use crate::toolchain::link_line::LinkLine;
use crate::toolchain::revised_line::RevisedLine;
use crate::toolchain::{Caller, RealTool, Wanted};

/// LLVM reads a smaller file rather than map it.
const LEAST_MAPPED_BY_LLD: u64 = 16 << 10;

pub struct Linked {
    pub status: ExitStatus,
    pub batches: usize,
    pub compression: Compression,
    /// Set when the link failed with more device code than this linker can place.
    pub past_the_wall: Option<PastTheWall>,
}

pub enum Compression {
    /// The link failed, or made an object for a later link, or the settings say no.
    NotTried,
    NoDeviceCode,
    LeftPlain(String),
    Done {
        before: u64,
        after: u64,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Gnu,
    Gold,
    Lld,
    Mold,
}

/// Links on our streams. `line` is `given` with its response files expanded.
pub fn link(linker: &RealTool, line: &LinkLine, given: &[OsString], settings: &Settings) -> Result<Linked> {
    let may_alter = settings.mode != Mode::Forward && !line.is_relocatable();
    let inputs = Inputs::find(line);
    let compressor = (may_alter && settings.host_compress).then(|| Compressor::new(settings, &inputs));
    let mut revised = RevisedLine::new(line);

    let mut past_the_wall = None;
    if may_alter {
        past_the_wall = wall::make_room(linker, line, &inputs, compressor.as_ref(), &mut revised)?;
    }
    let old_output = stamp(line.output());
    let (status, batches) = match make_batches(linker, line, &inputs, settings, &mut revised)? {
        Batched::Into(batches) => (revised.run(linker, given)?, batches),
        Batched::Failed(status) => (status, 0),
    };

    // Should we have misread the line, the file that we take for the output is not ours to rewrite.
    let written = || stamp(line.output()).is_some_and(|new| Some(new) != old_output);
    let compression = match compressor {
        Some(compressor) if status.success() && written() => compressor.in_place(line.output()),
        _ => Compression::NotTried,
    };
    Ok(Linked { status, batches, compression, past_the_wall: past_the_wall.filter(|_| !status.success()) })
}

fn make_batches(
    linker: &RealTool,
    line: &LinkLine,
    inputs: &Inputs,
    settings: &Settings,
    revised: &mut RevisedLine,
) -> Result<Batched> {
    let count = line.inputs().count();
    let requested = settings.batch_size.is_some_and(|size| count > size);
    // Most links are not worth asking the kernel for its limit.
    let crowded = count > batch::DEFAULT_SIZE && count > batch::mappable_files();
    if !requested && !crowded {
        return Ok(Batched::Into(0));
    }
    let family = Family::of(linker);
    let mapped = match family {
        Some(Family::Lld) => inputs.files.iter().filter(|file| file.size >= LEAST_MAPPED_BY_LLD).count(),
        Some(Family::Gold | Family::Mold) => count,
        Some(Family::Gnu) | None => 0,
    };
    let needed = mapped > batch::mappable_files();
    let partial_linker = match family {
        _ if !requested && !needed => None,
        Some(Family::Lld) => Some(PartialLinker::Lld(linker.clone())),
        Some(Family::Gnu) => Some(PartialLinker::Gnu(linker.clone())),
        // Under `-r` these two merge sections of one name, which would defeat `--gc-sections`.
        Some(Family::Gold | Family::Mold) => {
            let gnu = Wanted::linker("ld.bfd", &Settings::default()).find(&Caller::of_this_process());
            gnu.ok().map(PartialLinker::Gnu)
        }
        None => None,
    };
    let size = settings.batch_size.unwrap_or(batch::DEFAULT_SIZE);
    partial_linker.map_or(Ok(Batched::Into(0)), |partial| batch::revise(line, revised, &partial, size, needed))
}

impl Family {
    /// Runs the linker, so only unusual links ask.
    fn of(linker: &RealTool) -> Option<Self> {
        let banner = linker.banner()?;
        // mold and lld say that they are compatible with GNU ld.
        let marks = [("mold ", Self::Mold), ("LLD ", Self::Lld), ("GNU gold", Self::Gold), ("GNU ld", Self::Gnu)];
        marks.into_iter().find(|(mark, _)| banner.contains(mark)).map(|(_, family)| family)
    }
}

/// Changes whenever a regular file is written or replaced.
fn stamp(path: &Path) -> Option<(u64, i64, i64)> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

struct Compressor;
impl Compressor {
    fn new(_: &Settings, _: &Inputs) -> Self {
        Self
    }
    fn in_place(&self, _: &Path) -> Compression {
        Compression::NotTried
    }
    fn to_copy(&self, _: &Path, _: &Path) -> Compression {
        Compression::NotTried
    }
}
