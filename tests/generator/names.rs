//! Names of kernels, their files and their registers, in Tensile's style.

use std::fmt::Write;

use super::{FAMILY_SIZE, PROBLEM_SIZE, stream};

const PARAMETERS: usize = 76;

/// About 460 characters: the problem type, the tile, then one token for each tuning parameter.
pub fn kernel_name(seed: u64, index: usize) -> String {
    let mut problem = stream(seed, "problem", index / PROBLEM_SIZE);
    let mut family = stream(seed, "tile", index / FAMILY_SIZE);
    let mut own = stream(seed, "name", index);
    let mut vocabulary = stream(0, "parameters", 0);

    let layout = ["Ailk_Bjlk", "Ailk_Bljk", "Alik_Bjlk", "Alik_Bljk"][problem.usize(..4)];
    let types = ["HHS_BH", "BBS_BH", "SB", "DB", "I8II_BH"][problem.usize(..5)];
    let [rows, columns] = [(); 2].map(|()| 16 << family.u32(..5));
    let depth = 8 << family.u32(..4);
    let mut name = format!("Cijk_{layout}_{types}_MT{rows}x{columns}x{depth}_MI32x32x8x1_SN");
    for parameter in 0..PARAMETERS {
        name.push('_');
        name.extend((0..vocabulary.usize(2..=5)).map(|_| vocabulary.uppercase()));
        let mut value = vocabulary.u32(..3);
        let varies = parameter % 5 == 0;
        if varies && family.bool() {
            value = 1 << family.u32(..4);
        }
        if varies && own.usize(..10) == 0 {
            value = 1 << own.u32(..5);
        }
        write!(name, "{value}").unwrap();
    }
    // Drawn values could repeat, and a link allows no two kernels one name.
    write!(name, "_WG{}_WGM{}", index / FAMILY_SIZE, index % FAMILY_SIZE).unwrap();
    name
}

/// As long as Tensile's file names, and like them ending in a digest.
pub fn file_name(gpu: &str, index: usize, kernel: &str) -> String {
    let digest = xxhash_rust::xxh3::xxh3_128(kernel.as_bytes());
    format!("{gpu}_{index:07}_{kernel:.44}{digest:032x}=.o")
}

/// The name of a register or constant. No two indices share one.
pub fn register_name(index: usize) -> String {
    const STEMS: [&str; 16] = [
        "vgprValuA_X",
        "vgprValuB_X",
        "vgprG2LA",
        "vgprLocalWriteAddr",
        "vgprGlobalReadOffsetA",
        "vgprLocalReadAddr",
        "sgprWorkGroup",
        "sgprSrdA",
        "sgprSrdD",
        "sgprStridesC",
        "sgprSizesFree",
        "sgprLoopCounter",
        "sgprShadowLimit",
        "MT",
        "BpeA",
        "constStride",
    ];
    format!("{}{}", STEMS[index % STEMS.len()], index / STEMS.len())
}
