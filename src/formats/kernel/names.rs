//! Symbol names, each stored once.
//!
//! Kernels repeat the same few thousand local names. Giving each one place in `.strtab` also makes
//! the rows of `.symtab` repeat, which is what lets them compress.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use hashbrown::HashMap;

use super::supported_if;

/// A name's number in its pool. It depends on how threads met, so it never reaches the output.
pub(super) type NameId = u32;

/// The names of all the objects in a link.
#[derive(Default)]
pub struct NamePool(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    ids: HashMap<Arc<[u8]>, NameId>,
    names: Vec<Arc<[u8]>>,
}

/// One thread's way into a pool. It takes the lock only for names that are new to it.
pub struct Interner<'pool> {
    pool: &'pool NamePool,
    known: HashMap<Arc<[u8]>, NameId>,
}

/// A finished pool.
pub struct Names(Vec<Arc<[u8]>>);

impl NamePool {
    pub fn interner(&self) -> Interner<'_> {
        Interner { pool: self, known: HashMap::new() }
    }

    pub fn finish(self) -> Names {
        Names(self.0.into_inner().unwrap().names)
    }
}

impl Interner<'_> {
    pub(super) fn intern(&mut self, name: &[u8]) -> NameId {
        if let Some(&id) = self.known.get(name) {
            return id;
        }
        let name = Arc::<[u8]>::from(name);
        let id = {
            let Pool { ids, names } = &mut *self.pool.0.lock().unwrap();
            *ids.entry(name.clone()).or_insert_with(|| {
                names.push(name.clone());
                names.len() as NameId - 1
            })
        };
        self.known.insert(name, id);
        id
    }
}

impl Names {
    pub(super) fn get(&self, id: NameId) -> &[u8] {
        &self.0[id as usize]
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }
}

/// An ELF string table that holds its names in order of first use.
pub(super) struct StringTable<'names> {
    names: &'names Names,
    offsets: Vec<u32>,
    bytes: Vec<u8>,
}

impl<'names> StringTable<'names> {
    pub fn new(names: &'names Names) -> Self {
        Self { names, offsets: vec![0; names.count()], bytes: vec![0] }
    }

    pub fn offset_of(&mut self, id: NameId) -> u32 {
        if self.offsets[id as usize] == 0 && !self.names.get(id).is_empty() {
            self.offsets[id as usize] = self.append(self.names.get(id));
        }
        self.offsets[id as usize]
    }

    /// Adds a name that is not in the pool.
    pub fn append(&mut self, name: &[u8]) -> u32 {
        let offset = self.bytes.len() as u32;
        self.bytes.extend_from_slice(name);
        self.bytes.push(0);
        offset
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        supported_if!(u32::try_from(self.bytes.len()).is_ok(), "over 4 GiB of symbol names");
        Ok(self.bytes)
    }
}

/// Reads names out of an ELF string table.
pub(super) struct NameReader<'file> {
    table: &'file [u8],
    /// Names may overlap, so a small damaged table could otherwise spell out gigabytes.
    bytes_left: usize,
}

impl<'file> NameReader<'file> {
    const BYTES_PER_FILE_BYTE: usize = 64;

    pub fn new(table: &'file [u8], file_size: usize) -> Self {
        Self { table, bytes_left: file_size * Self::BYTES_PER_FILE_BYTE }
    }

    pub fn read(&mut self, offset: u32) -> Result<&'file [u8]> {
        let rest = self.table.get(offset as usize..).unwrap_or_default();
        let Some(length) = memchr::memchr(0, rest) else {
            anyhow::bail!("a symbol's name lies outside the string table");
        };
        supported_if!(length <= self.bytes_left, "symbol names that are far longer than the file");
        self.bytes_left -= length;
        Ok(&rest[..length])
    }
}
