//! Accounting for every byte of a tree.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::duplicates::duplicates;
use super::savings::Savings;
use crate::formats::gpu::Gpu;
use crate::jobs::gpu_files::{NamedFor, aotriton, miopen, named_for};
use crate::jobs::tensile::names::{self as tensile, file_name};
use crate::tree::{Tree, TreeFile};

const HOST_MAGICS: [&[u8]; 3] = [&object::elf::ELFMAG, b"MZ", &object::archive::MAGIC];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    DeviceCode,
    DeviceDwarf,
    LocalSymbols,
    Catalogues,
    Databases,
    HostCode,
    /// The second and later copies of a file. They count under no other kind.
    IdenticalFiles,
    Other,
}

/// How much of one file is device code.
#[derive(Clone, Copy, Default)]
pub struct FileCode {
    pub stored_size: u64,
    /// Whether the file is nothing but device code.
    pub is_loose: bool,
}

#[derive(Default)]
pub struct Inventory {
    pub files: usize,
    /// These add up to the size of all files.
    pub kinds: BTreeMap<Kind, u64>,
    /// The size of the catalogues, databases and AOTriton images of each GPU or family.
    pub data_by_gpu: BTreeMap<String, u64>,
}

impl Inventory {
    /// `savings` tells what share of the device code is DWARF and local symbols.
    pub fn of(tree: &Tree, code: &HashMap<PathBuf, FileCode>, savings: &Savings) -> Self {
        let files = || tree.files.iter().filter(|file| !file.is_excluded);
        let duplicates = duplicates(files());
        let marked = files().map(TreeFile::path).filter(|path| miopen::marks_directory(path));
        let miopen_directories = HashSet::from_iter(marked.filter_map(Path::parent));

        let (mut inventory, mut device_size) = (Self { files: files().count(), ..Self::default() }, 0);
        for file in files() {
            let code = code.get(file.path());
            let data = code.is_none().then(|| data_file(file.path(), &miopen_directories)).flatten();
            if let Some((_, Some(gpu))) = &data {
                *inventory.data_by_gpu.entry(gpu.clone()).or_default() += file.size();
            }
            match (code, data) {
                _ if duplicates.contains(file.path()) => inventory.add(Kind::IdenticalFiles, file.size()),
                (Some(code), _) => {
                    let size = if code.is_loose { file.size() } else { code.stored_size.min(file.size()) };
                    device_size += size;
                    inventory.add(Kind::HostCode, file.size() - size);
                }
                (_, Some((kind, _))) => inventory.add(kind, file.size()),
                _ => inventory.add(if is_host_code(file) { Kind::HostCode } else { Kind::Other }, file.size()),
            }
        }
        let parts = savings.stored();
        let [dwarf, symbols] =
            [parts.dwarf, parts.local_symbols].map(|part| (part / parts.sum().max(1.0) * device_size as f64) as u64);
        inventory.add(Kind::DeviceDwarf, dwarf);
        inventory.add(Kind::LocalSymbols, symbols);
        inventory.add(Kind::DeviceCode, device_size - dwarf - symbols);
        inventory
    }

    pub fn size_of(&self, kind: Kind) -> u64 {
        self.kinds.get(&kind).copied().unwrap_or(0)
    }

    pub fn total(&self) -> u64 {
        self.kinds.values().sum()
    }

    /// The size of the data files that are for other GPUs than `keep`.
    pub fn data_of_other_gpus(&self, keep: &[Gpu]) -> u64 {
        self.data_by_gpu
            .iter()
            .filter(|(gpu, _)| named_for(gpu, keep) == NamedFor::OtherGpu)
            .map(|(_, size)| size)
            .sum()
    }

    fn add(&mut self, kind: Kind, size: u64) {
        *self.kinds.entry(kind).or_default() += size;
    }
}

/// Returns the kind of a file that is known by its name, and its GPU if it is for one.
fn data_file(path: &Path, miopen_directories: &HashSet<&Path>) -> Option<(Kind, Option<String>)> {
    let (name, directory) = (file_name(path), path.parent()?);
    if tensile::is_catalogue(name) {
        let gpu = tensile::gpu_of_file(name).or_else(|| tensile::gpu_named(file_name(directory)));
        Some((Kind::Catalogues, gpu.map(|gpu| gpu.processor)))
    } else if let Some(gpu) = miopen::processor_of(name).filter(|_| miopen_directories.contains(directory)) {
        Some((Kind::Databases, Some(gpu.to_owned())))
    } else {
        Some((Kind::DeviceCode, Some(aotriton::family_of(directory)?.to_owned())))
    }
}

fn is_host_code(file: &TreeFile) -> bool {
    file.start(object::archive::MAGIC.len()).is_ok_and(|start| HOST_MAGICS.iter().any(|magic| start.starts_with(magic)))
}
