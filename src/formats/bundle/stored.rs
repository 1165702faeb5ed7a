//! Binary bundles as files hold them: plain or compressed, alone or one after another.

use anyhow::{Result, bail};

use super::MAGIC;
use super::binary::Table;
use crate::formats::compressed::{self, Container};

/// Whether a plain or compressed bundle starts here.
pub fn is_bundle(data: &[u8]) -> bool {
    data.starts_with(MAGIC.as_bytes()) || data.starts_with(compressed::MAGIC)
}

pub struct Bundle<'a> {
    /// Its bytes in the file, from its magic to its recorded end.
    pub stored: &'a [u8],
    /// `None` for a plain bundle.
    pub container: Option<Container<'a>>,
    pub table: Table,
}

impl<'a> Bundle<'a> {
    /// The bundle at the start of `data`. Only its table is read or inflated.
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        if !data.starts_with(compressed::MAGIC) {
            let table = Table::read(data, data.len() as u64)?;
            return Ok(Self { stored: &data[..table.bundle_size as usize], container: None, table });
        }
        let container = Container::parse(data)?;
        let table = Table::read(container.reader()?, container.header.raw_size)?;
        Ok(Self { stored: &data[..container.header.total_size as usize], container: Some(container), table })
    }
}

/// Each bundle in `data` with its offset. Only zeros may lie before, between and after them.
pub fn walk(data: &[u8]) -> Result<Vec<(usize, Bundle<'_>)>> {
    walk_with(data, |rest| Bundle::parse(rest).map(|bundle| (bundle.stored.len(), bundle)))
}

/// As [`walk`], with a `parse` that gives the stored size of what it read.
pub(super) fn walk_with<'a, T>(
    data: &'a [u8],
    parse: impl Fn(&'a [u8]) -> Result<(usize, T)>,
) -> Result<Vec<(usize, T)>> {
    let mut found = Vec::new();
    let mut end = 0;
    // Step by the recorded sizes: payloads can hold either magic.
    while let Some(zeros) = data[end..].iter().position(|&byte| byte != 0) {
        let start = end + zeros;
        if !is_bundle(&data[start..]) {
            bail!("the bytes at {start:#x} are neither a bundle nor padding");
        }
        let (size, parsed) = parse(&data[start..])?;
        end = start + size;
        found.push((start, parsed));
    }
    Ok(found)
}
