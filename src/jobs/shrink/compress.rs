//! Compressing one bundle, code object or SYCL image.

use std::borrow::Cow;

use anyhow::{Context, Result};
use zstd::zstd_safe::{CParameter, ParamSwitch};

use super::gpus::Gpu;
use super::runtime::{Runtimes, Support, Supports};
use super::step::{NewForm, Step, alignment_of};
use crate::formats::bundle::binary::{self, HOST_ID, PAGE};
use crate::formats::compressed::{self, Check, Format};
use crate::formats::entry_id::EntryId;
use crate::formats::host::{Kind, Piece};
use crate::formats::kernel;
use crate::io::Source;
use crate::settings::{Release, Settings};

/// Intel's defaults. Images are a few kilobytes each and share no history, so they need a higher level than bundles.
const SYCL_LEVEL: i32 = 10;
const SMALLEST_SYCL_IMAGE: usize = 512;
/// ROCm 6.2 and 6.3 read no format 3, and ask a compressed bundle only for the very GPU that they run on. Whether 6.4
/// does better is not established.
pub const ROCM_7: Release = Release(7, 0, 0);

#[derive(Clone, Debug, Default)]
pub struct Compression {
    /// Spend time for size, drop local symbols, and compress again what is already compressed.
    pub smallest: bool,
    /// Leave the frames in a form that an archive around the file can compress further.
    pub for_download: bool,
    pub runtimes: Runtimes,
}

impl Compression {
    pub fn from_settings(settings: &Settings) -> Self {
        Self { smallest: settings.smallest, for_download: false, runtimes: Runtimes::from_settings(settings) }
    }

    /// The step for a piece that needs no work or must stay as it is, and `None` for one to hand to [`Self::apply`].
    pub(super) fn screen(&self, piece: &Piece, supports: &Supports) -> Option<Step> {
        let support = supports.of(piece);
        let reason = match support {
            _ if piece.is_compressed() && !self.smallest && !is_too_new(piece, supports) => return Some(Step::Keep),
            _ if let Some(reason) = &piece.pinned => reason.clone(),
            _ if let Some(reason) = unfitness(piece) => reason.to_owned(),
            Support::Lacking(reason) => reason.clone(),
            // Whatever reads it now reads format 2.
            _ if piece.is_compressed() && piece.container().is_none_or(|old| old.header.format != Format::V1) => {
                return None;
            }
            Support::Unknown(reason) => reason.clone(),
            Support::From(release) if *release < Format::V3.first_rocm() && piece.raw_size > u32::MAX.into() => {
                format!("a bundle of over 4 GiB is compressed only for ROCm {} or later", Format::V3.first_rocm())
            }
            Support::From(release) if *release < ROCM_7 && has_portable_code(piece) => {
                "generic and SPIR-V code is compressed only for ROCm 7 or later".to_owned()
            }
            Support::From(_) => return None,
        };
        Some(Step::Decline(reason))
    }

    pub(super) fn apply(&self, piece: &Piece, supports: &Supports) -> Result<Step> {
        let content = piece.content(Check::Damage)?;
        let step = match piece.kind {
            Kind::SyclImage { .. } if content.len() < SMALLEST_SYCL_IMAGE => return Ok(Step::Keep),
            Kind::SyclImage { .. } => Step::compressed(self.sycl_frame(&content)?, &content)?,
            _ => self.bundle(piece, &content)?,
        };
        let is_gain =
            matches!(&step, Step::Replace(NewForm::Compressed(stored), _) if stored.len() < piece.stored.len());
        Ok(match step {
            step if is_gain || is_too_new(piece, supports) => step,
            _ if piece.is_compressed() || matches!(piece.kind, Kind::SyclImage { .. }) => Step::Keep,
            _ => Step::Decline("its device code does not compress".to_owned()),
        })
    }

    fn bundle(&self, piece: &Piece, content: &[u8]) -> Result<Step> {
        let level = if self.smallest { compressed::SMALLEST_LEVEL } else { compressed::DEFAULT_LEVEL };
        let options = compressed::Options { level, format: None, raw_literals: self.for_download };
        let compress = |plain: &dyn Source| Step::compressed(compressed::compress_to_vec(plain, options)?, plain);

        let mut payloads = Vec::new();
        for entry in piece.entries_in(content) {
            let is_stripped = self.smallest && kernel::is_linked(entry.payload).unwrap_or(false);
            let stripped = is_stripped.then(|| kernel::without_local_symbols(entry.payload)).transpose();
            let stripped = stripped.with_context(|| format!("entry {}", entry.id))?.flatten();
            payloads.push((entry.id, stripped.map_or(Cow::Borrowed(entry.payload), Cow::Owned)));
        }
        if matches!(piece.kind, Kind::CodeObject) {
            payloads.insert(0, (HOST_ID, Cow::default()));
            compress(&binary::layout(payloads, PAGE))
        } else if payloads.iter().any(|(_, payload)| matches!(payload, Cow::Owned(_))) {
            compress(&binary::layout(payloads, alignment_of(piece)))
        } else {
            compress(&content)
        }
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

/// Whether a bundle is in format 3 although format 2, which its runtime reads, would do.
fn is_too_new(piece: &Piece, supports: &Supports) -> bool {
    matches!(piece.kind, Kind::Bundle(Some(container)) if container.header.format == Format::V3)
        && piece.raw_size <= u32::MAX.into()
        && supports.may_precede(ROCM_7)
}

pub(super) fn has_portable_code(piece: &Piece) -> bool {
    let mut ids = piece.entries.iter().map(|row| EntryId::parse(&row.id));
    !matches!(piece.kind, Kind::SyclImage { .. })
        && ids.any(|id| Gpu::of(&id).is_generic() || id.architecture().starts_with("spirv"))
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
