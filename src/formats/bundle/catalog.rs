//! The entries of a file in any layout, plain or compressed, and the way to their payloads.

use std::borrow::Cow;
use std::io::{Read, Write};
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::stored::walk_with;
use super::{Bundle, Entry, MAGIC, is_bundle, llvm_order, object, text, walk};
use crate::formats::compressed::{self, Check, Container};
use crate::io::Source;

/// The layout that a file's type calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// With the language's comment lead.
    Text(&'static str),
    Binary,
    /// The content decides.
    ObjectOrBinary,
}

pub struct Item {
    pub id: String,
    place: Place,
}

enum Place {
    Plain(Range<usize>),
    Compressed { container: usize, range: Range<u64> },
    HostObject,
}

pub struct Catalog<'a> {
    /// In the order in which LLVM visits them. A file that is no bundle has none.
    pub items: Vec<Item>,
    /// Those that are inflated only on demand.
    containers: Vec<Container<'a>>,
    /// The file, or its content if it is compressed and no binary bundle.
    data: Cow<'a, [u8]>,
}

impl<'a> Catalog<'a> {
    pub fn read(file: &'a [u8], layout: Layout) -> Result<Self> {
        let mut catalog = Self { items: Vec::new(), containers: Vec::new(), data: file.into() };
        let is_text = matches!(layout, Layout::Text(_));
        if file.starts_with(compressed::MAGIC) && (is_text || !holds_binary_bundle(file)?) {
            catalog.data = inflate_all(file)?.into();
        }
        let data = &*catalog.data;
        let plain = |entry: Entry| {
            let start = entry.payload.as_ptr().addr().wrapping_sub(data.as_ptr().addr());
            let range = if entry.payload.is_empty() { 0..0 } else { start..start + entry.payload.len() };
            Item { id: entry.id.to_owned(), place: Place::Plain(range) }
        };
        match layout {
            Layout::Text(comment) => catalog.items = text::read(data, comment)?.into_iter().map(plain).collect(),
            Layout::ObjectOrBinary if object::is_elf(data) => {
                let item = |entry| match object::is_placeholder(&entry) {
                    true => Item { id: entry.id.to_owned(), place: Place::HostObject },
                    false => plain(entry),
                };
                catalog.items = object::read(data)?.into_iter().map(item).collect();
            }
            _ if matches!(catalog.data, Cow::Borrowed(_)) && is_bundle(file) => {
                walk(file)?.into_iter().for_each(|(start, bundle)| catalog.add(start, bundle));
            }
            _ => ensure!(data.len() < 4 || !MAGIC.as_bytes().starts_with(data), "the bundle's table is cut short"),
        }
        Ok(catalog)
    }

    fn add(&mut self, start: usize, bundle: Bundle<'a>) {
        let container = self.containers.len();
        self.containers.extend(bundle.container);
        self.items.extend(llvm_order(bundle.table.rows, |row| &row.id).into_iter().map(|row| {
            let range = row.offset..row.offset + row.size;
            let place = match bundle.container {
                Some(_) => Place::Compressed { container, range },
                None => Place::Plain(start + range.start as usize..start + range.end as usize),
            };
            Item { id: row.id, place }
        }));
    }

    /// Whether payloads are known to be sound only once all of them have been written.
    pub fn is_compressed(&self) -> bool {
        !self.containers.is_empty()
    }

    /// An item's payload, if the file holds it as it is.
    pub fn borrowed(&self, item: usize) -> Option<&'a [u8]> {
        match (&self.data, &self.items[item].place) {
            (Cow::Borrowed(file), Place::Plain(range)) => Some(&file[range.clone()]),
            _ => None,
        }
    }

    /// Writes each picked item to its sink, inflating every container once. Even one with no pick is
    /// checked, since damage to its table could be why it has none.
    pub fn extract(&self, picks: &mut [(usize, impl Write + Send)], check: Check) -> Result<()> {
        let mut by_container: Vec<Vec<_>> = self.containers.iter().map(|_| Vec::new()).collect();
        for (item, sink) in picks {
            match &self.items[*item].place {
                Place::Plain(range) => sink.write_all(&self.data[range.clone()])?,
                Place::HostObject => object::host(&self.data)?.write_buffered(sink)?,
                Place::Compressed { container, range } => by_container[*container].push((range, sink)),
            }
        }
        for (container, mut picks) in self.containers.iter().zip(by_container) {
            container.stream(check, |offset, chunk| {
                let local = |position: u64| position.saturating_sub(offset).min(chunk.len() as u64) as usize;
                Ok(picks
                    .iter_mut()
                    .try_for_each(|(range, sink)| sink.write_all(&chunk[local(range.start)..local(range.end)]))?)
            })?;
        }
        Ok(())
    }

    /// The whole file, decompressed.
    pub fn write_content(&self, sink: &mut (impl Write + Send)) -> Result<()> {
        if !self.data.starts_with(compressed::MAGIC) || !self.is_compressed() {
            return Ok(sink.write_all(&self.data)?);
        }
        self.containers
            .iter()
            .try_for_each(|container| container.stream(Check::Damage, |_, chunk| Ok(sink.write_all(chunk)?)))
    }
}

fn holds_binary_bundle(file: &[u8]) -> Result<bool> {
    let mut start = Vec::new();
    Container::parse(file)?.reader()?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(start == MAGIC.as_bytes())
}

fn inflate_all(file: &[u8]) -> Result<Vec<u8>> {
    let parts = walk_with(file, |data| {
        let container = Container::parse(data)?;
        Ok((container.header.total_size as usize, container.decompress(Check::Damage)?))
    })?;
    let joined = parts.into_iter().map(|(_, content)| content).reduce(|mut all, next| {
        all.extend(next);
        all
    });
    joined.context("the file is empty")
}
