//! The sections of a host file that hold device code.

use super::bundle;

pub const HIP_SECTION: &[u8] = b".hip_fatbin";
/// The second holds the finished images of a link with `-r`, which a later link must not take for its input.
pub const OFFLOAD_SECTIONS: [&[u8]; 2] = [b".llvm.offloading", b".llvm.offloading.relocatable"];

/// What a section of device code holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceSection {
    /// HIP's offload bundles.
    Bundles,
    /// The offload binaries of OpenMP and of clang's new driver.
    OffloadBinaries,
    /// One entry of a bundle, or the SYCL images for one target. Its name ends with the entry's ID.
    BundleEntry,
    /// CUDA fat binaries.
    FatBinaries,
}

/// The sections that have a fixed name. A host link past 2 GiB moves each of them behind the host's code and data, so
/// host code must reach them only through 64-bit pointers.
pub const NAMED_SECTIONS: &[(&[u8], DeviceSection)] = &[
    (HIP_SECTION, DeviceSection::Bundles),
    (OFFLOAD_SECTIONS[0], DeviceSection::OffloadBinaries),
    (OFFLOAD_SECTIONS[1], DeviceSection::OffloadBinaries),
    (b".nv_fatbin", DeviceSection::FatBinaries),
    (b"__nv_relfatbin", DeviceSection::FatBinaries),
];

impl DeviceSection {
    /// Returns `None` for a section of host code or data.
    pub fn named(name: &[u8]) -> Option<Self> {
        let fixed = NAMED_SECTIONS.iter().find(|(known, _)| *known == name).map(|&(_, kind)| kind);
        fixed.or_else(|| name.starts_with(bundle::MAGIC.as_bytes()).then_some(Self::BundleEntry))
    }
}
