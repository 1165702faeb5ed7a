//! Finding what would keep a runtime from loading a file's device code.

use anyhow::Result;

use super::compress::{ROCM_7, has_portable_code};
use super::runtime::{Runtimes, Support, Supports};
use super::schedule::map_largest_first;
use super::{Progress, Source};
use crate::formats::bundle::{self, Entry};
use crate::formats::compressed::{Check, Format};
use crate::formats::entry_id::EntryId;
use crate::formats::host::{Kind, Piece};
use crate::formats::kernel::{self, FeatureSetting, Target};
use crate::io::release;

/// The HIP runtime shows comgr only this much of a plain bundle.
const VISIBLE_TABLE: usize = 4096;

pub struct Verdict {
    /// How many code objects and images were looked at.
    pub checked: usize,
    pub faults: Vec<String>,
}

/// `None` for a file with no device code. Damage that hides where the code is comes as an error.
pub fn verify(source: &Source, runtimes: &Runtimes, progress: Progress) -> Result<Option<Verdict>> {
    source.with_code(|input, code| {
        let supports = runtimes.supports(input)?;
        let faults = map_largest_first(
            &code.pieces,
            |piece| piece.raw_size,
            |piece| {
                let mut faults = content_faults(piece);
                faults.extend(format_fault(piece, &supports));
                progress(piece.stored.len() as u64);
                faults
            },
        );
        let placed = code.pieces.iter().zip(faults).enumerate().flat_map(|(index, (piece, faults))| {
            let member = piece.member.map(|name| format!("member {}: ", name.escape_ascii())).unwrap_or_default();
            faults.into_iter().map(move |fault| format!("{member}bundle {index}: {fault}"))
        });
        let checked = code.pieces.iter().flat_map(|piece| &piece.entries).filter(|row| row.size > 0).count();
        Ok(Verdict { checked, faults: placed.collect() })
    })
}

fn format_fault(piece: &Piece, supports: &Supports) -> Option<String> {
    let support = supports.of(piece);
    let format = if let Kind::Bundle(Some(container)) = piece.kind { Some(container.header.format) } else { None };
    match (format, support) {
        (_, Support::Lacking(reason)) if piece.is_compressed() => Some(format!("is compressed, but {reason}")),
        (Some(Format::V1), _) => Some("is in compressed format 1, which no HIP runtime reads".to_owned()),
        (Some(Format::V3), _) if supports.may_precede(ROCM_7) => {
            Some("is in compressed format 3, which ROCm 6.2 and 6.3 cannot read".to_owned())
        }
        (Some(_), _) if supports.may_precede(ROCM_7) && has_portable_code(piece) => {
            Some("is compressed, so ROCm 6.2 and 6.3 cannot find its generic or SPIR-V code".to_owned())
        }
        (None, _) if matches!(piece.kind, Kind::Unknown) => Some("is registered, but is no offload bundle".to_owned()),
        (None, _) if matches!(piece.kind, Kind::Bundle(None)) => {
            let mut table_end = bundle::MAGIC.len() + 8;
            let hidden = piece.entries.iter().find(|row| {
                table_end += 24 + row.id.len();
                table_end > VISIBLE_TABLE && EntryId::parse(&row.id).is_hip()
            });
            hidden.map(|row| {
                format!("{}: lies beyond the {VISIBLE_TABLE} bytes of the table that the runtime reads", row.id)
            })
        }
        _ => None,
    }
}

fn content_faults(piece: &Piece) -> Vec<String> {
    let content = match piece.content(Check::Hash) {
        Ok(content) => content,
        Err(damage) => return vec![format!("{damage:#}")],
    };
    let entries = piece.entries_in(&content).filter_map(|entry| {
        let fault = entry_fault(entry).unwrap_or_else(|damage| Some(format!("{damage:#}")));
        release(entry.payload);
        Some(format!("{}: {}", entry.id, fault?))
    });
    entries.collect()
}

fn entry_fault(Entry { id, payload }: Entry) -> Result<Option<String>> {
    let id = EntryId::parse(id);
    let is_for_amd = id.architecture().starts_with("amdg") && id.kind != "sycl";
    let Ok(is_linked) = kernel::is_linked(payload) else {
        // Bitcode, assembly and the like are a compiler's to check.
        let is_foreign = is_for_amd && payload.starts_with(&object::elf::ELFMAG);
        return Ok(is_foreign.then(|| "holds an ELF file that is not an AMD GPU's code object".to_owned()));
    };
    let Ok(target) = Target::read(payload) else { return Ok(None) };
    if !id.is_host() && id.kind != "sycl" && (!is_for_amd || contradicts(&id, target)) {
        return Ok(Some(format!("holds code for {}", target.describe())));
    }
    let has_symbols = kernel::has_symbol_table(payload)?;
    let notes = kernel::read_metadata(payload)?;
    let dropped = notes.iter().filter(|note| note.version != notes[0].version).count()
        + notes.iter().filter(|note| note.version == notes[0].version && note.has_printf).count().saturating_sub(1);
    Ok(if is_linked && !has_symbols {
        Some("its symbol table was stripped, so the runtime finds no kernel".to_owned())
    } else {
        (dropped > 0).then(|| {
            format!(
                "the runtime would drop {dropped} of its {} metadata notes, which cannot be joined to the first",
                notes.len()
            )
        })
    })
}

/// Whether a GPU that the runtime picks this entry for could be one that cannot run the code.
fn contradicts(id: &EntryId, target: Target) -> bool {
    let is_other_processor = match target.processor() {
        _ if id.processor.is_empty() => return false,
        Some(processor) => processor != id.processor,
        None => kernel::is_known_processor(&id.processor),
    };
    is_other_processor
        || target.features().into_iter().any(|(name, setting)| match setting {
            FeatureSetting::On => !id.features.contains(&format!("{name}+")),
            FeatureSetting::Off => !id.features.contains(&format!("{name}-")),
            FeatureSetting::Any | FeatureSetting::Unsupported => false,
        })
}
