//! The device code that a build left uncompressed, judged by its log and by the files as they are when it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use object::{LittleEndian as LE, elf};

use crate::cli::log::{LogLine, Route, Work};
use crate::formats::bundle;
use crate::formats::elf::Elf;
use crate::io::Input;

/// The reason for a host link whose output we did not try to compress.
const NOT_TRIED: &str = "the link names no runtime, or compressing is switched off; FATLINK_ROCM names a release";

#[derive(Default)]
pub struct UncompressedCode {
    /// Code objects that went into no bundle, with their sizes.
    pub code_objects: BTreeMap<PathBuf, u64>,
    /// How many more were linked natively, went into no bundle, and have been moved or removed since.
    pub vanished_code_objects: usize,
    /// The host files that hold plain device code, by the reason.
    pub plain_files: BTreeMap<String, Vec<PathBuf>>,
}

impl UncompressedCode {
    pub fn in_build(calls: &[LogLine]) -> Self {
        // A file that was written several times is judged by the last call that touched it.
        let mut last_writer = BTreeMap::new();
        for call in calls.iter().filter(|call| call.status == 0) {
            for path in &call.bundled {
                last_writer.remove(Path::new(path));
            }
            last_writer.extend(call.written.iter().map(|path| (Path::new(path), call)));
        }
        let bundled: BTreeSet<_> =
            calls.iter().flat_map(|call| &call.bundled).filter_map(|path| fs::canonicalize(path).ok()).collect();

        let mut uncompressed = Self::default();
        for (path, call) in last_writer {
            match call.work {
                // Compilers link device code into temporary files, and OpenMP embeds those with no bundler.
                Work::DeviceLink if !path.exists() => {
                    uncompressed.vanished_code_objects += usize::from(call.route == Route::Native);
                }
                Work::DeviceLink | Work::Unbundle => {
                    let is_bundled = fs::canonicalize(path).is_ok_and(|path| bundled.contains(&path));
                    if let Some(size) = examine(path, has_kernels).filter(|_| !is_bundled) {
                        uncompressed.code_objects.insert(path.into(), size);
                    }
                }
                Work::HostLink => {
                    let reason = match &call.left_plain {
                        Some(reason) => path.exists().then(|| without_file_names(reason)),
                        None if call.output_bytes.is_some() => None,
                        None => examine(path, starts_with_plain_bundle).map(|_| NOT_TRIED.to_owned()),
                    };
                    if let Some(reason) = reason {
                        uncompressed.plain_files.entry(reason).or_default().push(path.into());
                    }
                }
                Work::Bundle | Work::Other => {}
            }
        }
        // A build that bundles removes its probes and intermediate files too, and those are no loss.
        if calls.iter().any(|call| call.work == Work::Bundle) && uncompressed.code_objects.is_empty() {
            uncompressed.vanished_code_objects = 0;
        }
        uncompressed
    }
}

/// Returns the size of the file, if it is an ELF file that passes `test`.
fn examine(path: &Path, test: fn(&Elf) -> bool) -> Option<u64> {
    // Opening a pipe could wait for ever.
    let bytes = path.is_file().then(|| Input::open(path).ok())??;
    test(&Elf::parse(&bytes).ok()?).then_some(bytes.len() as u64)
}

/// Whether it is a code object with kernels. Tensile also links one-line probes of the assembler, which have none.
fn has_kernels(file: &Elf) -> bool {
    let Ok(symbols) = file.object_table().and_then(|table| Ok(table.symbols(LE, file.file, elf::SHT_DYNSYM)?)) else {
        return false;
    };
    let is_descriptor = |symbol| symbols.symbol_name(LE, symbol).is_ok_and(|name| name.ends_with(b".kd"));
    file.header.machine == elf::EM_AMDGPU && symbols.iter().any(is_descriptor)
}

fn starts_with_plain_bundle(file: &Elf) -> bool {
    file.section_named(".hip_fatbin").is_some_and(|section| file.bytes(section).starts_with(bundle::MAGIC.as_bytes()))
}

/// Drops the quoted paths from a reason, so that reasons which differ only in those are counted together.
pub fn without_file_names(reason: &str) -> String {
    let parts = reason.split(": ").filter(|part| !(part.starts_with('\'') && part.ends_with('\'')));
    parts.collect::<Vec<_>>().join(": ")
}
