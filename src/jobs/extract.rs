//! `extract`: writing each code object to a file of its own.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::examine::{Examined, with_all_code};
use super::follow::follow;
use crate::base::release;
use crate::base::threads::map_largest_first;
use crate::formats::bundle::Entry;
use crate::formats::code_object;
use crate::formats::compressed::Check;
use crate::formats::container::DeviceCode;
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::io::{AtPath, Input, Output};
use crate::sys::text::{from_bytes, to_bytes};
use crate::tree::{Progress, Provisional, TreeFile};

/// With these, a name is within the 255 bytes that file systems allow.
const LONGEST_STEM: usize = 150;
const LONGEST_PART: usize = 40;

#[derive(Default)]
pub struct Extracted {
    pub files: Vec<PathBuf>,
    pub bytes: u64,
    /// Those of the file, whether asked for or not.
    pub targets: BTreeSet<String>,
}

/// Writes `STEM.BUNDLE[.MEMBER].TARGET.EXT` for each entry that is for one of `gpus`, or for each if that is empty.
/// It adds the directories that it makes to `made`.
pub fn extract(
    file: &TreeFile,
    stem: &Path,
    gpus: &[Gpu],
    made: &Provisional,
    progress: Progress,
) -> Result<Examined<Extracted>> {
    let mut extracted = Extracted::default();
    let mut write_all = |input: &Input, numbered: &[(usize, &DeviceCode)], progress: Progress| {
        let mut jobs = Vec::new();
        for &(index, code) in numbered {
            let mut wanted = Vec::new();
            let mut taken = HashSet::new();
            for (position, row) in code.entries.iter().enumerate() {
                let id = EntryId::parse(&row.id);
                let target = id.gpu();
                if id.is_host() || row.size == 0 {
                    continue;
                }
                if gpus.is_empty() || gpus.iter().any(|gpu| gpu.matches(&target)) {
                    let mut part = harmless(target.to_string().as_bytes());
                    if !taken.insert(part.clone()) {
                        part = format!("{part}.{position}");
                    }
                    wanted.push((position, path_for(stem, index, code, &part)));
                    extracted.bytes += row.size;
                }
                extracted.targets.insert(target.to_string());
            }
            jobs.extend((!wanted.is_empty()).then_some((index, code, wanted)));
        }
        if let Some(directory) = stem.parent().filter(|_| !jobs.is_empty()) {
            made.make_directories(directory).at(directory)?;
        }
        let results = map_largest_first(
            &jobs,
            |(_, code, _)| code.raw_size,
            |(index, code, wanted)| {
                let content = code.content(Check::Damage).with_context(|| format!("bundle {index}"))?;
                let entries: Vec<_> = code.entries_in(&content).collect();
                let size = |(position, _): &(usize, PathBuf)| entries[*position].payload.len() as u64;
                let written =
                    map_largest_first(wanted, size, |(position, path)| write(entries[*position], path, input));
                release(code.stored);
                progress(code.stored.len() as u64);
                written.into_iter().collect::<Result<Vec<_>>>()
            },
        );
        extracted.files.extend(results.into_iter().collect::<Result<Vec<_>>>()?.concat());
        Ok(())
    };
    let Examined { result, blind_spot } = with_all_code(file, |input, found| {
        write_all(input, &Vec::from_iter(found.code.iter().enumerate()), progress)?;
        let followed = follow(file, found, |holder| {
            let code = holder.code.iter().filter(|_| !holder.is_walked).map(|(index, code)| (*index, code));
            write_all(holder.input, &Vec::from_iter(code), &|_| ())
        })?;
        let Some(followed) = followed else { return Ok(()) };
        followed.absence().map_or_else(|| followed.holders.into_iter().collect(), |absence| bail!(absence))
    })?;
    Ok(Examined { result: result.map(|()| extracted), blind_spot })
}

fn path_for(stem: &Path, index: usize, code: &DeviceCode, target: &str) -> PathBuf {
    let name = to_bytes(stem.file_name().unwrap_or_default());
    let mut file_name = from_bytes(&name[..name.len().min(LONGEST_STEM)]).into_owned();
    if name.len() > LONGEST_STEM {
        file_name.push(format!("-{:08x}", xxhash_rust::xxh3::xxh3_64(name) as u32));
    }
    let member = code.member.map(|member| harmless(member) + ".").unwrap_or_default();
    file_name.push(format!(".{index}.{member}{target}"));
    stem.with_file_name(file_name)
}

/// Text from inside a file, with nothing left that a path or a shell would act on.
fn harmless(text: &[u8]) -> String {
    let keep = |&byte: &u8| if byte.is_ascii_alphanumeric() || b"+-".contains(&byte) { char::from(byte) } else { '_' };
    text.iter().take(LONGEST_PART).map(keep).collect()
}

/// Returns the path, with the ending that the content gave it.
fn write(entry: Entry, path: &Path, input: &Input) -> Result<PathBuf> {
    let path = path.with_added_extension(match entry.payload {
        [0x7f, b'E', b'L', b'F', ..] => "co",
        [b'B', b'C', 0xc0, 0xde, ..] => "bc",
        [0x03, 0x02, 0x23, 0x07, ..] => "spv",
        _ => "bin",
    });
    // The file's content chose this name, so a link or device that happens to have it is replaced, not written through.
    if fs::symlink_metadata(&path).is_ok_and(|found| !found.is_file()) {
        fs::remove_file(&path).at(&path)?;
    }
    let mut output = Output::create(&path)?;
    output.fill(entry.payload)?;
    input.ensure_unchanged()?;
    output.commit()?;
    // What is left of it may still be of use, so it is written first.
    code_object::ensure_whole(entry.payload).with_context(|| format!("entry {}", entry.id))?;
    Ok(path)
}
