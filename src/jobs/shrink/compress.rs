//! Compressing one bundle, code object or SYCL image.

use std::borrow::Cow;

use anyhow::{Context, Result};
use zstd::zstd_safe::{CParameter, ParamSwitch};

use super::runtime::{Loaders, Runtimes};
use super::step::{NewForm, Step, alignment_of, has_ids, ids_for};
use crate::formats::bundle::binary::{self, HOST_ID, PAGE};
use crate::formats::compressed::{self, Check, Format};
use crate::formats::host::{Kind, Piece};
use crate::formats::kernel;
use crate::formats::runtime::{Storage, Support, Verdict};
use crate::io::Source;
use crate::settings::Settings;

/// Intel's defaults. Images are a few kilobytes each and share no history, so they need a higher level than bundles.
const SYCL_LEVEL: i32 = 10;
const SMALLEST_SYCL_IMAGE: usize = 512;

#[derive(Clone, Debug, Default)]
pub struct Compression {
    /// Spend time for size, drop local symbols, and compress again what is already compressed.
    pub smallest: bool,
    /// Leave the frames in a form that an archive around the file can compress further.
    pub for_download: bool,
    /// Put bare code objects into bundles, after which they are no longer ELF files.
    pub wrap: bool,
    pub runtimes: Runtimes,
}

impl Compression {
    pub fn from_settings(settings: &Settings) -> Self {
        Self { smallest: settings.smallest, runtimes: Runtimes::from_settings(settings), ..Self::default() }
    }

    /// The step for a piece that needs no work or must stay as it is, and `None` for one to hand to [`Self::apply`].
    pub(super) fn screen(&self, piece: &Piece, loaders: &Loaders) -> Option<Step> {
        let Verdict { support, flaw } = judge_compressed(piece, loaders);
        let is_format_1 = piece.container().is_some_and(|old| old.header.format == Format::V1);
        let reason = match support {
            _ if piece.is_compressed() && !self.smallest && !needs_repair(piece, loaders) => return Some(Step::Keep),
            _ if let Some(reason) = &piece.pinned => reason.clone(),
            _ if let Some(reason) = unfitness(piece) => reason.to_owned(),
            _ if needs_repair(piece, loaders) => return None,
            Support::Lacking(reason) => reason,
            // It is compressed already, so its runtime can inflate; and every such runtime reads format 2.
            _ if piece.is_compressed() && !is_format_1 => return None,
            Support::Unknown(reason) => reason,
            Support::Certain if let Some(flaw) = flaw.filter(|_| loaders.judge(piece).flaw.is_none()) => flaw,
            Support::Certain if matches!(piece.kind, Kind::CodeObject) && !self.wrap => {
                "programs may read this bare code object as ELF; if only HIP loads it, add --wrap".to_owned()
            }
            Support::Certain => return None,
        };
        Some(Step::Decline(reason))
    }

    pub(super) fn apply(&self, piece: &Piece, loaders: &Loaders) -> Result<Step> {
        let content = piece.content(Check::Damage)?;
        let step = match piece.kind {
            Kind::SyclImage { .. } if content.len() < SMALLEST_SYCL_IMAGE => return Ok(Step::Keep),
            Kind::SyclImage { .. } => Step::compressed(self.sycl_frame(&content)?, &content)?,
            _ => self.bundle(piece, &content)?,
        };
        let is_gain =
            matches!(&step, Step::Replace(NewForm::Compressed(stored), _) if stored.len() < piece.stored.len());
        Ok(match step {
            step if is_gain => step,
            // A new header alone is shorter than the old, so it fits even in a linked file.
            step if needs_repair(piece, loaders) => match piece.container().and_then(|old| old.in_format_2()) {
                Some(stored) if has_ids(piece, &ids_for(compressed_storage(piece), piece)) => {
                    Step::compressed(stored, &content)?
                }
                _ => step,
            },
            _ if piece.is_compressed() || matches!(piece.kind, Kind::SyclImage { .. }) => Step::Keep,
            _ => Step::Decline("its device code does not compress".to_owned()),
        })
    }

    fn bundle(&self, piece: &Piece, content: &[u8]) -> Result<Step> {
        let level = if self.smallest { compressed::SMALLEST_LEVEL } else { compressed::DEFAULT_LEVEL };
        let options = compressed::Options { level, format: None, raw_literals: self.for_download };
        let compress = |plain: &dyn Source| Step::compressed(compressed::compress_to_vec(plain, options)?, plain);

        let ids = ids_for(compressed_storage(piece), piece);
        let mut payloads = Vec::new();
        for (entry, id) in piece.entries_in(content).zip(&ids) {
            let stripped = self.stripped(entry.payload).with_context(|| format!("entry {}", entry.id))?;
            payloads.push((id.as_str(), stripped.map_or(Cow::Borrowed(entry.payload), Cow::Owned)));
        }
        if matches!(piece.kind, Kind::CodeObject) {
            payloads.insert(0, (HOST_ID, Cow::default()));
            compress(&binary::layout(payloads, PAGE))
        } else if !has_ids(piece, &ids) || payloads.iter().any(|(_, payload)| matches!(payload, Cow::Owned(_))) {
            compress(&binary::layout(payloads, alignment_of(piece)))
        } else {
            compress(&content)
        }
    }

    /// A payload without its local symbols, if they are to go.
    fn stripped(&self, payload: &[u8]) -> Result<Option<Vec<u8>>> {
        if self.smallest && kernel::is_linked(payload).unwrap_or(false) && !kernel::needs_local_symbols(payload)? {
            return kernel::without_local_symbols(payload);
        }
        Ok(None)
    }

    /// The runtime takes one frame that states its size, with no dictionary.
    fn sycl_frame(&self, image: &[u8]) -> Result<Vec<u8>> {
        let mut compressor =
            zstd::bulk::Compressor::new(if self.smallest { compressed::SMALLEST_LEVEL } else { SYCL_LEVEL })?;
        compressor.include_checksum(true)?;
        if self.for_download {
            compressor.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Disable))?;
        }
        let mut frame = compressor.compress(image)?;
        frame.shrink_to_fit();
        Ok(frame)
    }
}

fn compressed_storage(piece: &Piece) -> Storage {
    match piece.kind {
        Kind::SyclImage { .. } => Storage::CompressedImage,
        _ => Storage::CompressedBundle(Format::fitting(piece.raw_size)),
    }
}

/// The verdict on a piece as `compress` would write it.
fn judge_compressed(piece: &Piece, loaders: &Loaders) -> Verdict {
    let storage = compressed_storage(piece);
    loaders.of(piece).judge(storage, &Vec::from_iter(ids_for(storage, piece).iter().map(String::as_str)))
}

/// Whether a runtime refuses a compressed bundle for its format or its IDs, which writing it again puts right.
pub(super) fn needs_repair(piece: &Piece, loaders: &Loaders) -> bool {
    let Kind::Bundle(Some(container)) = piece.kind else { return false };
    let lacks =
        |format| matches!(loaders.hip.judge(Storage::CompressedBundle(format), &[]).support, Support::Lacking(_));
    let is_too_new = container.header.format == Format::V3 && lacks(Format::V3);
    (is_too_new && !lacks(Format::fitting(piece.raw_size)))
        || (loaders.judge(piece).flaw.is_some() && judge_compressed(piece, loaders).flaw.is_none())
}

/// Why no runtime could load this piece once compressed.
fn unfitness(piece: &Piece) -> Option<&'static str> {
    let target = kernel::Target::read(piece.stored).ok();
    match piece.kind {
        Kind::TextBundle(_) => Some("it is a bundle of source text"),
        Kind::CodeObject if piece.member.is_some() || !kernel::is_linked(piece.stored).unwrap_or(false) => {
            Some("it is device code that is still to be linked")
        }
        // A runtime takes a bare code object as it is, but finds one in a bundle by its ID, which must be exact.
        Kind::CodeObject if target.is_none_or(|target| target.id().is_none() || target.code_object_version() < 4) => {
            Some("its ELF header does not give a target ID that fatlink knows")
        }
        _ => None,
    }
}
