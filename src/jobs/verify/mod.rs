//! `verify`: finding what would keep a runtime from loading a file's device code.

mod kpack;

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;

use super::examine::{Examination, with_all_code};
use super::kpack::{KpackCache, SplitLibrary};
use super::runtimes::{FileRuntimes, Runtimes};
use crate::base::threads::map_largest_first;
use crate::formats::bitcode;
use crate::formats::bundle::Entry;
use crate::formats::code_object::{self, FeatureSetting, Target};
use crate::formats::compressed::Check;
use crate::formats::container::DeviceCode;
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::{Gpu, Processor};
use crate::formats::runtime::Support;
use crate::io::quoted;
use crate::tree::{Progress, TreeFile};

#[derive(Default)]
pub struct Report {
    /// How many code objects and images were checked.
    pub checked: usize,
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// For a split library, the targets that its kpack archives have code for.
    pub kpack_targets: Option<Vec<Gpu>>,
}

pub struct Problem {
    /// The part of the file that has the problem. Empty for the whole file.
    pub location: String,
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let separator = if self.location.is_empty() { "" } else { ": " };
        write!(f, "{}{separator}{}", self.location, self.cause)
    }
}

impl Report {
    fn add_errors(&mut self, location: &str, causes: impl IntoIterator<Item = String>) {
        self.errors.extend(causes.into_iter().map(|cause| Problem { location: location.to_owned(), cause }));
    }

    fn add_warnings(&mut self, location: &str, causes: impl IntoIterator<Item = String>) {
        self.warnings.extend(causes.into_iter().map(|cause| Problem { location: location.to_owned(), cause }));
    }

    /// Each bundle or image comes with the index of its bundle. `prefix` starts the location of each fault.
    fn add_code(&mut self, prefix: &str, code: &[(usize, &DeviceCode)], runtimes: &FileRuntimes, progress: Progress) {
        let check = |(_, code): &(usize, &DeviceCode)| {
            let faults = code_faults(code, runtimes).unwrap_or_else(|damage| vec![format!("{damage:#}")]);
            progress(code.stored.len() as u64);
            faults
        };
        for ((index, code), faults) in code.iter().zip(map_largest_first(code, |(_, code)| code.raw_size, check)) {
            let member = code.member.map(|name| format!("member {}: ", name.escape_ascii())).unwrap_or_default();
            self.add_errors(&format!("{prefix}{member}bundle {index}"), faults);
            self.checked += code.entries.iter().filter(|row| row.size > 0).count();
        }
    }
}

/// Damage that hides where the code is comes as an error.
pub fn verify(
    file: &TreeFile,
    runtimes: &Runtimes,
    cache: &KpackCache,
    progress: Progress,
) -> Result<Examination<Report>> {
    // Damage to any member of a wheel keeps it from being installed.
    let file = &file.inflated()?;
    with_all_code(file, |_, found| {
        let (runtimes, mut report) = (runtimes.of_file(found)?, Report::default());
        report.add_code("", &Vec::from_iter(found.code.iter().enumerate()), &runtimes, progress);
        report.add_errors("kpack index", found.as_kpack().into_iter().flat_map(|archive| archive.problems()));
        if let Some(library) = SplitLibrary::resolve(file, found, cache)? {
            kpack::check_archives(&library, runtimes.of(&found.code[0]), &mut report);
            for archive in library.archives.iter().flatten() {
                let code = archive.code()?;
                let code = Vec::from_iter(code.iter().map(|(index, code)| (*index, code)));
                report.add_code(&format!("{}: ", quoted(&archive.path)), &code, &runtimes, &|_| ());
            }
            report.kpack_targets = Some(library.targets());
        }
        Ok(report)
    })
}

/// Fails if the content is damaged, since nothing else can then be said of it.
fn code_faults(code: &DeviceCode, runtimes: &FileRuntimes) -> Result<Vec<String>> {
    let (mut entry_faults, mut versions, mut is_for_a_compiler) = (BTreeMap::new(), Vec::new(), false);
    code.for_each_entry(Check::Hash, |index, entry @ Entry { id, payload }| {
        is_for_a_compiler |= payload.starts_with(bitcode::MAGIC);
        if code_object::is_code_object(payload) {
            is_for_a_compiler |= code_object::is_linked(payload).is_ok_and(|is_linked| !is_linked);
            versions.extend(Target::read(payload).map(Target::code_object_version));
        }
        let fault = entry_fault(entry).unwrap_or_else(|damage| Some(format!("{damage:#}")));
        entry_faults.extend(fault.map(|fault| (index, format!("{id}: {fault}"))));
        Ok(())
    })?;
    let mut faults = Vec::from_iter(entry_faults.into_values());
    let verdict = runtimes.judge(code);
    if let Support::Lacking(reason) = verdict.support {
        faults.push(if code.is_compressed() { format!("is compressed, but {reason}") } else { reason });
    }
    // Only the oldest version counts, because a newer code object does no harm to those beside it.
    let oldest_version = versions.into_iter().min();
    if let Some(Support::Lacking(reason)) = oldest_version.map(|version| runtimes.of(code).reads_code_object(version)) {
        faults.push(reason);
    }
    // Code that is still to be linked goes to a compiler, which takes every spelling of an ID.
    faults.extend(verdict.flaw.filter(|_| !is_for_a_compiler));
    faults.extend(code.is_unrecognised().then(|| "is registered, but is not an offload bundle".to_owned()));
    Ok(faults)
}

/// What keeps a runtime from using this entry, if anything does. Fails for a damaged code object.
pub(super) fn entry_fault(Entry { id, payload }: Entry) -> Result<Option<String>> {
    // Bitcode, assembly and the like are a compiler's to check.
    if !payload.starts_with(&object::elf::ELFMAG) {
        return Ok(None);
    }
    let id = EntryId::parse(id);
    let is_for_amd = id.architecture().starts_with("amdg") && id.kind != "sycl";
    code_object::ensure_whole(payload)?;
    let Ok(is_linked) = code_object::is_linked(payload) else {
        return Ok(is_for_amd.then(|| "holds an ELF file that is not an AMD GPU's code object".to_owned()));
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
