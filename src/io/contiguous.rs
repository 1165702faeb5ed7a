//! Planned content at consecutive addresses, without a copy of the mapped inputs in it.
//!
//! zstd needs its input in one stretch, and taking fresh pages for a copy is a sixth of all the work of compressing.
//! Builds align a bundle's entries to pages, so the system can map each input a second time at its place instead.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use memmap2::Mmap;

use super::Input;
use super::file_pages::MemoryBuilder;
use super::mappings::Mapping;
use crate::base::Source;

/// Content with more than this outside whole pages of mapped inputs is better copied while it is compressed.
const MAX_COPIED: usize = 8 << 20;

pub struct Contiguous {
    memory: Arc<Mmap>,
    _mappings: Vec<Mapping>,
}

impl Contiguous {
    /// Returns `None` if none of the `inputs` is mapped, or the content's layout or the system does not allow it.
    pub fn of(content: &impl Source, inputs: &[Input]) -> Option<Self> {
        let mapped = inputs.iter().filter_map(Input::mapping);
        let inputs = BTreeMap::from_iter(mapped.map(|mapping| (mapping.bytes().as_ptr().addr(), mapping)));
        let size = usize::try_from(content.size()).ok().filter(|_| !inputs.is_empty())?;
        let mut writer = Writer { builder: MemoryBuilder::new(size).ok(), inputs, names: Vec::new(), copied: 0 };
        content.write_to(&mut writer).ok()?;
        let (memory, pages) = writer.builder?.finish().ok()?;
        let mappings = pages.into_iter().zip(writer.names).map(|(pages, name)| Mapping::of(pages, name));
        Some(Self { memory, _mappings: mappings.collect() })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }
}

struct Writer<'a> {
    /// This is `None` after an error.
    builder: Option<MemoryBuilder>,
    /// The key is the address of an input's first byte.
    inputs: BTreeMap<usize, &'a Mapping>,
    /// The name of each input that has been mapped again, in order.
    names: Vec<Arc<str>>,
    copied: usize,
}

/// A source writes the very bytes that it borrows, so their address tells which input they come from.
impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut builder, mut mapped) = (self.builder.take().ok_or(ErrorKind::Unsupported)?, 0);
        let address = bytes.as_ptr().addr();
        if let Some((start, input)) = self.inputs.range(..=address).next_back()
            && let range = (address - start..address - start + bytes.len())
            && range.end <= input.bytes().len()
        {
            (builder, mapped) = builder.map(&input.pages, range)?;
            self.names.push(input.quoted_name.clone());
        }
        self.copied += bytes.len() - mapped;
        if self.copied > MAX_COPIED {
            return Err(ErrorKind::Unsupported.into());
        }
        self.builder.insert(builder).copy(&bytes[mapped..]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::base::release;

    /// Pages that were copied would come back as zeros, and content is read again if format 2 turns out too small.
    #[test]
    fn releasing_a_stretch_keeps_the_copied_bytes_in_it() {
        let content = Vec::from_iter((0..(1 << 20) + 100).map(|index| index as u8 | 1));
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        let inputs = [Input::load(file, "code".as_ref()).unwrap()];
        let contiguous = Contiguous::of(&&inputs[0][..], &inputs).unwrap();
        assert_eq!(contiguous._mappings[0].bytes().len(), 1 << 20);
        release(contiguous.bytes());
        assert!(contiguous.bytes() == content);
    }
}
