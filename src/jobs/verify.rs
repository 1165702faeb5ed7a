//! `verify`: finding what would keep a runtime from loading a file's device code.

use anyhow::Result;

use super::examine::{Examined, with_all_code};
use super::follow::{Holder, follow};
use super::runtimes::{FileRuntimes, Runtimes};
use crate::base::release;
use crate::base::threads::map_largest_first;
use crate::formats::bitcode;
use crate::formats::bundle::Entry;
use crate::formats::code_object::{self, FeatureSetting, Target};
use crate::formats::compressed::Check;
use crate::formats::container::DeviceCode;
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Processor;
use crate::formats::runtime::Support;
use crate::io::quoted;
use crate::tree::{Progress, TreeFile};

pub struct Verification {
    /// How many code objects and images were looked at.
    pub checked: usize,
    pub faults: Vec<CodeFault>,
}

pub struct CodeFault {
    /// The part of the file that has it.
    pub location: String,
    pub cause: String,
}

/// Damage that hides where the code is comes as an error.
pub fn verify(file: &TreeFile, runtimes: &Runtimes, progress: Progress) -> Result<Examined<Verification>> {
    // Damage to any member of a wheel keeps it from being installed.
    let file = &file.inflated()?;
    with_all_code(file, |_, found| {
        let runtimes = runtimes.of_file(found)?;
        let mut verification = examine(&Vec::from_iter(found.code.iter().enumerate()), &runtimes, progress);
        let at = |location: &str, cause| CodeFault { location: location.to_owned(), cause };
        verification.faults.extend(found.faults().into_iter().map(|cause| at("its index", cause)));
        let followed = follow(file, found, |Holder { path, is_walked, rest, code, faults, .. }| {
            let location = quoted(path);
            verification.faults.extend(faults.into_iter().map(|cause| at(&location, cause)));
            // A file of the same tree gets its own turn.
            if !is_walked {
                let held =
                    examine(&Vec::from_iter(code.iter().map(|(index, code)| (*index, code))), &runtimes, &|_| ());
                verification.checked += held.checked;
                let placed =
                    held.faults.into_iter().map(|fault| at(&format!("{location}: {}", fault.location), fault.cause));
                verification.faults.extend(placed.chain(rest.faults().into_iter().map(|cause| at(&location, cause))));
            }
            Ok(())
        })?;
        if let Some(followed) = followed {
            let absence = followed.absence();
            let damage = followed.holders.into_iter().filter_map(Result::err).map(|damage| format!("{damage:#}"));
            verification.faults.extend(absence.into_iter().chain(damage).map(|cause| at("its references", cause)));
        }
        Ok(verification)
    })
}

/// Each piece of code comes with the index of its bundle.
fn examine(code: &[(usize, &DeviceCode)], runtimes: &FileRuntimes, progress: Progress) -> Verification {
    let faults = map_largest_first(
        code,
        |(_, code)| code.raw_size,
        |(_, code)| {
            let faults = faults(code, runtimes);
            progress(code.stored.len() as u64);
            faults
        },
    );
    let placed = code.iter().zip(faults).flat_map(|((index, code), faults)| {
        let member = code.member.map(|name| format!("member {}: ", name.escape_ascii())).unwrap_or_default();
        faults.into_iter().map(move |cause| CodeFault { location: format!("{member}bundle {index}"), cause })
    });
    let checked = code.iter().flat_map(|(_, code)| &code.entries).filter(|row| row.size > 0).count();
    Verification { checked, faults: placed.collect() }
}

fn faults(code: &DeviceCode, runtimes: &FileRuntimes) -> Vec<String> {
    let content = match code.content(Check::Hash) {
        Ok(content) => content,
        Err(damage) => return vec![format!("{damage:#}")],
    };
    // Code that is still to be linked goes to a compiler, which takes every spelling of an ID.
    let is_unlinked = |payload: &[u8]| {
        payload.starts_with(bitcode::MAGIC) || code_object::is_linked(payload).is_ok_and(|linked| !linked)
    };
    let is_for_a_compiler = code.entries_in(&content).any(|entry| is_unlinked(entry.payload));
    // A newer code object does no harm to those beside it.
    let targets = code.entries_in(&content).filter_map(|entry| Target::read(entry.payload).ok());
    let oldest_version = targets.map(Target::code_object_version).min();
    let entries = code.entries_in(&content).filter_map(|entry| {
        let fault = entry_fault(entry).unwrap_or_else(|damage| Some(format!("{damage:#}")));
        release(entry.payload);
        Some(format!("{}: {}", entry.id, fault?))
    });
    let mut faults: Vec<_> = entries.collect();
    let verdict = runtimes.judge(code);
    if let Support::Lacking(reason) = verdict.support {
        faults.push(if code.is_compressed() { format!("is compressed, but {reason}") } else { reason });
    }
    if let Some(Support::Lacking(reason)) = oldest_version.map(|version| runtimes.of(code).reads_code_object(version)) {
        faults.push(reason);
    }
    faults.extend(verdict.flaw.filter(|_| !is_for_a_compiler));
    faults.extend(code.form.fault().map(str::to_owned));
    faults
}

pub(super) fn entry_fault(Entry { id, payload }: Entry) -> Result<Option<String>> {
    let id = EntryId::parse(id);
    let is_for_amd = id.architecture().starts_with("amdg") && id.kind != "sycl";
    code_object::ensure_whole(payload)?;
    let Ok(is_linked) = code_object::is_linked(payload) else {
        // Bitcode, assembly and the like are a compiler's to check.
        let is_foreign = is_for_amd && payload.starts_with(&object::elf::ELFMAG);
        return Ok(is_foreign.then(|| "holds an ELF file that is not an AMD GPU's code object".to_owned()));
    };
    let Ok(target) = Target::read(payload) else { return Ok(None) };
    if !id.is_host() && id.kind != "sycl" && (!is_for_amd || contradicts(&id, target)) {
        return Ok(Some(format!("holds code for {}", target.describe())));
    }
    let has_symbols = code_object::has_symbol_table(payload)?;
    let notes = code_object::read_metadata(payload)?;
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
        None => Processor::named(&id.processor).is_some(),
    };
    is_other_processor
        || target.features().into_iter().any(|(name, setting)| match setting {
            FeatureSetting::On => !id.features.contains(&format!("{name}+")),
            FeatureSetting::Off => !id.features.contains(&format!("{name}-")),
            FeatureSetting::Any | FeatureSetting::Unsupported => false,
        })
}
