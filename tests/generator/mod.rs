//! Synthetic kernel objects with the shape, sizes and redundancy of Tensile's.
//!
//! A kernel depends only on its library's settings and its own index, so any range can be made
//! without the others, on any number of threads.

mod code;
mod elf;
mod metadata;
mod names;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use fastrand::Rng;
use rayon::prelude::*;

/// A GPU target: its name, and the ELF `e_flags` that stand for it.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    pub name: &'static str,
    pub flags: u32,
}

pub const GFX90A: Gpu = Gpu { name: "gfx90a", flags: 0x53f };
pub const GFX942: Gpu = Gpu { name: "gfx942", flags: 0x54c };
pub const GFX1030: Gpu = Gpu { name: "gfx1030", flags: 0x36 };

/// Kernels with neighbouring indices are variations on one tile, as a tuning run leaves them.
const FAMILY_SIZE: usize = 6;
/// This many kernels in a row solve one problem type, and so share their arguments.
const PROBLEM_SIZE: usize = 300;

/// An endless series of kernels for one GPU.
pub struct Library {
    pub gpu: Gpu,
    /// The ELF ABI version: 2 for code object v4, which is Tensile's default.
    pub abi_version: u8,
    /// The `amdhsa.version` of each kernel's note.
    pub metadata_version: [u8; 2],
    /// Makes objects of about 1 kB, for tests where only their number matters.
    pub tiny: bool,
    seed: u64,
    blocks: code::Blocks,
}

/// One relocatable object that holds one kernel.
pub struct Kernel {
    pub name: String,
    pub object: Vec<u8>,
}

impl Library {
    pub fn new(gpu: Gpu, seed: u64) -> Self {
        let seed = stream(seed, "gpu", gpu.flags as usize).u64(..);
        Self { gpu, abi_version: 2, metadata_version: [1, 1], tiny: false, seed, blocks: code::Blocks::new(seed) }
    }

    pub fn kernel(&self, index: usize) -> Kernel {
        let (name, body) = if self.tiny {
            (format!("Cijk_{:04x}_{index}", self.seed as u16), code::Body::tiny(index))
        } else {
            (names::kernel_name(self.seed, index), self.blocks.body(index))
        };
        let note = metadata::note(self, index, &name, &body);
        let object = elf::object(self, &name, &body, &note);
        Kernel { name, object }
    }

    /// Writes the kernels at `indices` into `folder`. The paths come back in that order, which is
    /// also their sorted order.
    pub fn write(&self, folder: &Path, indices: Range<usize>) -> io::Result<Vec<PathBuf>> {
        fs::create_dir_all(folder)?;
        let write_one = |index| {
            let kernel = self.kernel(index);
            let path = folder.join(names::file_name(self.gpu.name, index, &kernel.name));
            fs::write(&path, kernel.object).map(|()| path)
        };
        indices.into_par_iter().map(write_one).collect()
    }
}

/// An independent random stream for item `index` of one `purpose`.
fn stream(seed: u64, purpose: &str, index: usize) -> Rng {
    let purpose = xxhash_rust::xxh3::xxh3_64_with_seed(purpose.as_bytes(), seed);
    Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_le_bytes(), purpose))
}
