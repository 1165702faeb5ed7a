//! `compress`: which device code may be compressed for the runtimes that will load it.

use std::path::Path;

use anyhow::Result;

use super::rewrite::{self, Change, Decision, Destination, FileReport, OtherChanges, Outcome, RewriteRequest};
use super::runtimes::{FileRuntimes, Runtimes};
use super::tensile;
use crate::base::Source;
use crate::formats::compressed::{Check, Format};
use crate::formats::container::{CodeSpace, DeviceCode, Effort, FoundCode, Replacement};
use crate::formats::runtime::{Platform, Storage, Support, Verdict};
use crate::settings::Settings;
use crate::tree::TreeFile;

#[derive(Clone, Debug, Default)]
pub struct CompressionRules {
    /// With `smallest`, what is compressed already is compressed again.
    pub effort: Effort,
    /// Put bare code objects into bundles, after which they are no longer ELF files.
    pub wrap: bool,
    /// Store SYCL images as one stream, which their file decompresses when it is loaded.
    pub self_inflating: bool,
    pub runtimes: Runtimes,
}

impl CompressionRules {
    pub fn from_settings(settings: &Settings) -> Self {
        let effort = Effort { smallest: settings.smallest, ..Effort::default() };
        Self { effort, wrap: false, self_inflating: false, runtimes: Runtimes::from_settings(settings) }
    }
}

pub fn compress(request: &RewriteRequest, compression: &CompressionRules) -> Result<Vec<FileReport>> {
    let (is_conversion, directories) = (is_conversion(request), tensile::directories(request.tree));
    let may_wrap = |file: &TreeFile| (is_conversion && !file.is_in_wheel()) || tensile::lies_in(file, &directories);
    rewrite::rewrite_all(request, &Compress { compression, may_wrap: &may_wrap }, &OtherChanges::default())
}

/// Compresses a file that was just built, under every rule of `fatlink compress`. A copy is written only if the
/// outcome is [`Outcome::Rewritten`].
pub fn compress_file(path: &Path, copy: Option<&Path>, compression: &CompressionRules) -> Result<Outcome> {
    let destination = copy.map_or(Destination::InPlace { sync: false }, Destination::Copy);
    let change = Compress { compression, may_wrap: &|_| false };
    rewrite::rewrite(&TreeFile::at(path)?, &change, destination, &|_| ()).map(|result| result.outcome)
}

/// Whether the user named one file and the file to make of it. The original then stays for whatever reads it as ELF.
fn is_conversion(RewriteRequest { tree, output, .. }: &RewriteRequest) -> bool {
    let names_a_directory = |path: &Path| path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    matches!(&tree.roots[..], [only] if !only.is_dir()) && output.is_some_and(|output| !names_a_directory(output))
}

struct Compress<'a> {
    compression: &'a CompressionRules,
    /// Whether a file's bare code object is known to be read by HIP alone, so that it needs no `--wrap`.
    may_wrap: &'a (dyn Fn(&TreeFile) -> bool + Sync),
}

struct CompressionSummary {
    runtimes: FileRuntimes,
    wraps: bool,
    code_space: CodeSpace,
}

impl Change for Compress<'_> {
    type FileSummary = CompressionSummary;

    fn summarise(&self, file: &TreeFile, found: &FoundCode) -> Result<CompressionSummary> {
        let wraps = self.compression.wrap || (self.may_wrap)(file);
        Ok(CompressionSummary {
            runtimes: self.compression.runtimes.of_file(found)?,
            wraps,
            code_space: found.code_space(),
        })
    }

    fn decide_cheaply(&self, summary: &CompressionSummary, code: &DeviceCode) -> Option<Decision<'static>> {
        match self.compression.effort.strip_debug {
            false if code.form.is_in_stream() => Some(Decision::Keep),
            false if self.streams(code) => code.stream_obstacle.as_deref().map(|why| Decision::Decline(why.to_owned())),
            true => code.pinned.clone().map(Decision::Decline),
            false => self.why_not_compress(summary, code),
        }
    }

    fn apply<'c>(&self, summary: &CompressionSummary, code: &'c DeviceCode) -> Result<Decision<'c>> {
        if self.streams(code) {
            return Replacement::in_stream(code).map(Decision::Replace);
        }
        if self.compression.effort.strip_debug {
            let why_not = self.why_not_compress(summary, code);
            if (why_not.is_some() || code.is_compressed()) && code.has_debug_info()? {
                return self.strip(code, why_not);
            } else if let Some(decision) = why_not {
                return Ok(decision);
            }
        }
        let Some(new) = code.form.compress(code, self.compression.effort)? else { return Ok(Decision::Keep) };
        Ok(if new.bytes.size() < code.stored.size() || needs_repair(code, &summary.runtimes) {
            Decision::Replace(new)
        } else if code.is_compressed() {
            Decision::Keep
        } else {
            Decision::Decline("its device code does not compress".to_owned())
        })
    }

    fn is_worth_growth(&self, summary: &CompressionSummary, code: &DeviceCode) -> bool {
        needs_repair(code, &summary.runtimes)
            || (self.compression.effort.strip_debug && code.has_debug_info().is_ok_and(|has_any| has_any))
    }

    fn takes_private_memory(&self, code: &DeviceCode) -> bool {
        self.streams(code)
    }

    fn inflated_at_start(&self, summary: &CompressionSummary, code: &DeviceCode, is_replaced: bool) -> u64 {
        // A bundle file is decompressed only when a program asks for it.
        let is_registered = summary.code_space != CodeSpace::WholeFile && code.form.storage(code).is_bundle();
        let is_decompressed = (is_replaced || code.is_compressed()) && summary.runtimes.of(code).may_inflate_at_start();
        if is_registered && is_decompressed { code.raw_size } else { 0 }
    }
}

impl Compress<'_> {
    fn streams(&self, code: &DeviceCode) -> bool {
        self.compression.self_inflating && code.form.platform() == Platform::Sycl
    }

    fn why_not_compress(
        &self,
        CompressionSummary { runtimes, wraps, .. }: &CompressionSummary,
        code: &DeviceCode,
    ) -> Option<Decision<'static>> {
        let needs_repair = needs_repair(code, runtimes);
        if code.is_compressed() && !code.is_embedded && !self.compression.effort.smallest && !needs_repair {
            return Some(Decision::Keep);
        }
        let (old, new) = match (&code.pinned, code.form.compressed_storage(code)) {
            (Some(reason), _) => return Some(Decision::Decline(reason.clone())),
            (None, Err(reason)) => return Some(Decision::Decline(reason.to_owned())),
            (None, Ok(new)) => (code.form.storage(code), new),
        };
        let Verdict { support, flaw } = runtimes.judge_as(code, new);
        let reason = match support {
            _ if needs_repair => return None,
            Support::Lacking(reason) => reason,
            // It is compressed already, so its runtime can decompress; and every such runtime reads format 2.
            _ if code.is_compressed() && old != Storage::CompressedBundle(Format::V1) => return None,
            Support::Unknown(reason) => reason,
            Support::Certain if let Some(flaw) = flaw.filter(|_| runtimes.judge(code).flaw.is_none()) => flaw,
            Support::Certain if old == Storage::Bare && new.is_bundle() && !wraps => {
                "programs may read this bare code object as ELF; if only HIP loads it, add --wrap".to_owned()
            }
            Support::Certain => return None,
        };
        Some(Decision::Decline(reason))
    }

    /// Drops the DWARF of code that stays plain or stays compressed. That needs no newer runtime.
    fn strip(&self, code: &DeviceCode, why_not_compress: Option<Decision<'static>>) -> Result<Decision<'static>> {
        let content = code.content(Check::Damage)?;
        let payloads = code.payloads(&content, self.compression.effort)?;
        let payloads = Vec::from_iter(payloads.iter().map(|payload| &payload[..]));
        Ok(match (code.form.with_payloads(code, &payloads, self.compression.effort)?, why_not_compress) {
            (Some(new), Some(Decision::Decline(reason))) => Decision::ReplaceInPart(new, reason),
            (Some(new), _) => Decision::Replace(new),
            (None, _) => Decision::Decline("this form of device code keeps its DWARF".to_owned()),
        })
    }
}

/// Whether a runtime refuses a compressed bundle for its format or its IDs, which writing it again puts right.
fn needs_repair(code: &DeviceCode, runtimes: &FileRuntimes) -> bool {
    let (old @ Storage::CompressedBundle(format), Ok(new)) =
        (code.form.storage(code), code.form.compressed_storage(code))
    else {
        return false;
    };
    let lacks = |storage| matches!(runtimes.of(code).judge(storage, &[]).support, Support::Lacking(_));
    (format == Format::V3 && lacks(old) && !lacks(new))
        || (runtimes.judge(code).flaw.is_some() && runtimes.judge_as(code, new).flaw.is_none())
}
