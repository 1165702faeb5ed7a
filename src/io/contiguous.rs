//! Planned content at consecutive addresses, without a copy of the mapped inputs in it.
//!
//! zstd needs its input in one stretch, and taking fresh pages for a copy is a sixth of all the work of compressing.
//! Builds align a bundle's entries to pages, so the system can map each input a second time at its place instead.

use std::io::{self, Write};

use memmap2::MmapMut;

use super::mappings::{Registration, name_of_file_with};
use crate::base::Source;
use crate::sys;

/// Content with more than this outside whole pages of mapped inputs is better copied while it is compressed.
const MAX_COPIED: usize = 8 << 20;

pub struct Contiguous {
    /// They come first, so that they are dropped before their addresses can be used again.
    registrations: Vec<Registration>,
    memory: MmapMut,
    filled: usize,
    copied: usize,
}

impl Contiguous {
    /// Gives `None` where the content's layout or the system does not allow it.
    pub fn of(content: &impl Source) -> Option<Self> {
        let memory = MmapMut::map_anon(content.size().try_into().ok()?).ok()?;
        let mut contiguous = Self { registrations: Vec::new(), memory, filled: 0, copied: 0 };
        content.write_to(&mut contiguous).ok().map(|()| contiguous)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }
}

/// A source writes the very bytes that it borrows, so their address tells which input they come from.
impl Write for Contiguous {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let place = &mut self.memory[self.filled..][..bytes.len()];
        let mut mapped = 0;
        if let Some(name) = name_of_file_with(bytes) {
            // SAFETY: the bytes lie in a shared mapping of a file, and nothing writes to their place again.
            mapped = unsafe { sys::memory::map_again(bytes, place)? };
            self.registrations.push(Registration::new(&place[..mapped], name));
        }
        self.copied += bytes.len() - mapped;
        if self.copied > MAX_COPIED {
            return Err(io::ErrorKind::Unsupported.into());
        }
        place[mapped..].copy_from_slice(&bytes[mapped..]);
        self.filled += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::super::Input;
    use super::super::mappings::release;
    use super::*;

    /// Pages that were copied would come back as zeros, and content is read again if format 2 turns out too small.
    #[test]
    fn releasing_a_stretch_keeps_the_copied_bytes_in_it() {
        let content = Vec::from_iter((0..(1 << 20) + 100).map(|index| index as u8 | 1));
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        let input = Input::load(file, "code".as_ref()).unwrap();
        let contiguous = Contiguous::of(&&input[..]).unwrap();
        assert_eq!(contiguous.copied, 100);
        release(contiguous.bytes());
        assert!(contiguous.bytes() == content);
    }
}
