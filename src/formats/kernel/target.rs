//! The GPU that a code object is for, as its ELF header tells it.
//!
//! From code object v4 on, `e_flags` holds the processor in bits 0-7, the xnack setting in bits
//! 8-9, the sramecc setting in bits 10-11 and, from v6 on, a generic processor's version in bits
//! 24-31. Code object v3 has one on/off bit for each feature instead.

use anyhow::Result;

use super::{LE, header, supported_if};

pub(super) const ELFOSABI_AMDGPU_HSA: u8 = 64;
const ABI_V4: u8 = 2;
const ABI_V6: u8 = 4;

const PROCESSOR: u32 = 0xff;
const GENERIC_VERSION: u32 = 0xff00_0000;

/// Each feature's name and the position of its two bits, in the order that target IDs list them.
const FEATURES: [(&str, u32); 2] = [("sramecc", 10), ("xnack", 8)];

/// What a code object asks of a GPU feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeatureSetting {
    /// The processor has no such feature.
    Unsupported,
    Any,
    Off,
    On,
}
use FeatureSetting::{Any, Off, On};

/// The processors from `FIRST_PROCESSOR` on, eight to a line. A dash is a reserved number.
const PROCESSORS: &str = "
    gfx600 gfx601 gfx700 gfx701 gfx702 gfx703 gfx704 -
    gfx801 gfx802 gfx803 gfx810 gfx900 gfx902 gfx904 gfx906
    gfx908 gfx909 gfx90c gfx1010 gfx1011 gfx1012 gfx1030 gfx1031
    gfx1032 gfx1033 gfx602 gfx705 gfx805 gfx1035 gfx1034 gfx90a
    gfx940 gfx1100 gfx1013 gfx1150 gfx1103 gfx1036 gfx1101 gfx1102
    gfx1200 gfx1250 gfx1151 gfx941 gfx942 - gfx1201 gfx950
    gfx1310 gfx9-generic gfx10-1-generic gfx10-3-generic gfx11-generic gfx1152 - -
    gfx1153 gfx12-generic gfx1251 gfx12-5-generic gfx1172 gfx1170 gfx1171 gfx9-4-generic";
const FIRST_PROCESSOR: u32 = 0x20;

pub fn is_known_processor(name: &str) -> bool {
    name != "-" && PROCESSORS.split_ascii_whitespace().any(|known| known == name)
}

/// A processor, its feature settings and a code object version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub(super) abi_version: u8,
    pub(super) flags: u32,
}

impl Target {
    /// Reads a code object, linked or not. Its first 64 bytes are enough.
    pub fn read(file: &[u8]) -> Result<Self> {
        let header = header(file)?;
        let (os_abi, abi_version) = (header.e_ident.os_abi, header.e_ident.abi_version);
        supported_if!(os_abi == ELFOSABI_AMDGPU_HSA, "not made for the HSA runtime (OS ABI {os_abi})");
        Ok(Self { abi_version, flags: header.e_flags.get(LE) })
    }

    /// The processor's name, such as `gfx90a`, if it is a known one.
    pub fn processor(self) -> Option<&'static str> {
        let index = (self.flags & PROCESSOR).checked_sub(FIRST_PROCESSOR)?;
        PROCESSORS.split_ascii_whitespace().nth(index as usize).filter(|name| *name != "-")
    }

    /// The settings of `sramecc` and `xnack`. Before v4 a code object cannot tell "off" from
    /// "unsupported", so both features count as `Any` there.
    pub fn features(self) -> [(&'static str, FeatureSetting); 2] {
        FEATURES.map(|(name, shift)| (name, self.setting(shift)))
    }

    fn setting(self, shift: u32) -> FeatureSetting {
        match self.abi_version {
            ..ABI_V4 => Any,
            _ => [FeatureSetting::Unsupported, Any, Off, On][(self.flags >> shift & 3) as usize],
        }
    }

    /// The target ID, such as `gfx90a:xnack+`, if the processor is a known one.
    pub fn id(self) -> Option<String> {
        let mut id = self.processor()?.to_owned();
        for (name, setting) in self.features() {
            match setting {
                Off => id += &format!(":{name}-"),
                On => id += &format!(":{name}+"),
                _ => {}
            }
        }
        Some(id)
    }

    /// The number that `-mcode-object-version` takes.
    pub fn code_object_version(self) -> u32 {
        u32::from(self.abi_version) + 2
    }

    /// The target in words, for an error message.
    pub fn describe(self) -> String {
        let id = self.id().unwrap_or_else(|| format!("GPU {:#x}", self.flags & PROCESSOR));
        format!("{id} (code object v{})", self.code_object_version())
    }

    /// Whether [`Self::merge`] knows the rules of this code object version.
    pub(super) fn can_merge(self) -> bool {
        (ABI_V4..=ABI_V6).contains(&self.abi_version)
    }

    /// The target of a link of both, or lld's word for what differs.
    pub(super) fn merge(self, other: Self) -> Result<Self, &'static str> {
        let differs = |mask: u32| (self.flags ^ other.flags) & mask != 0;
        if self.abi_version != other.abi_version {
            return Err("ABI version");
        }
        if differs(PROCESSOR) {
            return Err("mach");
        }
        let mut flags = self.flags & PROCESSOR;
        for (name, shift) in FEATURES {
            let setting = match (self.setting(shift), other.setting(shift)) {
                (Any, theirs) => theirs,
                (ours @ (On | Off), Any) => ours,
                (ours, theirs) if ours == theirs => ours,
                _ => return Err(name),
            };
            flags |= (setting as u32) << shift;
        }
        if self.abi_version == ABI_V6 {
            if differs(GENERIC_VERSION) {
                return Err("generic version");
            }
            flags |= self.flags & GENERIC_VERSION;
        }
        Ok(Self { flags, ..self })
    }
}
