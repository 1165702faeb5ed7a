//! Content of a known size that need not be in memory all at once.

use std::io::{BufWriter, Write};

use anyhow::Result;

use super::release;

/// Large enough to make system calls cheap, small enough to stay in cache.
pub const STEP: usize = 1 << 20;

pub trait Source: Send + Sync {
    fn size(&self) -> u64;

    /// Fills all of `buffer`. The range lies within [`Source::size`].
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()>;

    /// All of the content, if it lies at consecutive addresses already. A reader then needs no copy.
    fn contiguous_bytes(&self) -> Option<&[u8]> {
        None
    }

    fn write_to(&self, sink: &mut dyn Write) -> Result<()> {
        let size = self.size();
        let mut buffer = vec![0; size.min(STEP as u64) as usize];
        for offset in (0..size).step_by(STEP) {
            let part = &mut buffer[..(size - offset).min(STEP as u64) as usize];
            self.read_at(offset, part)?;
            sink.write_all(part)?;
        }
        Ok(())
    }

    /// As [`Source::write_to`], with few writes even where the parts are small.
    fn write_buffered(&self, sink: &mut dyn Write) -> Result<()> {
        let mut buffered = BufWriter::with_capacity(64 << 10, sink);
        self.write_to(&mut buffered)?;
        Ok(buffered.flush()?)
    }

    fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size() as usize];
        self.read_at(0, &mut bytes).map(|()| bytes)
    }
}

impl Source for [u8] {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let part = &self[offset as usize..][..buffer.len()];
        buffer.copy_from_slice(part);
        release(part);
        Ok(())
    }

    fn contiguous_bytes(&self) -> Option<&[u8]> {
        Some(self)
    }

    fn write_to(&self, sink: &mut dyn Write) -> Result<()> {
        sink.write_all(self)?;
        release(self);
        Ok(())
    }
}

/// Lets a source be borrowed, and owned bytes be one.
macro_rules! delegate_source {
    ($($header:tt)*) => {
        $($header)* {
            fn size(&self) -> u64 {
                (**self).size()
            }

            fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
                (**self).read_at(offset, buffer)
            }

            fn contiguous_bytes(&self) -> Option<&[u8]> {
                (**self).contiguous_bytes()
            }

            fn write_to(&self, sink: &mut dyn Write) -> Result<()> {
                (**self).write_to(sink)
            }
        }
    };
}

delegate_source!(impl<T: Source + ?Sized> Source for &T);
delegate_source!(impl Source for Vec<u8>);
delegate_source!(impl Source for std::borrow::Cow<'_, [u8]>);

struct Zeros(u64);

impl Source for Zeros {
    fn size(&self) -> u64 {
        self.0
    }

    fn read_at(&self, _: u64, buffer: &mut [u8]) -> Result<()> {
        buffer.fill(0);
        Ok(())
    }
}

/// Sources one after another: a planned file, none of whose parts has been copied.
#[derive(Default)]
pub struct Joined<'a> {
    /// Each part comes with the offset of its end.
    parts: Vec<(u64, Box<dyn Source + 'a>)>,
}

impl<'a> Joined<'a> {
    pub fn of(part: impl Source + 'a) -> Self {
        let mut joined = Self::default();
        joined.push(part);
        joined
    }

    pub fn push(&mut self, part: impl Source + 'a) {
        if part.size() > 0 {
            self.parts.push((self.size() + part.size(), Box::new(part)));
        }
    }

    /// Adds zeros up to `offset`.
    pub fn pad_to(&mut self, offset: u64) {
        self.push(Zeros(offset - self.size()));
    }
}

impl Source for Joined<'_> {
    fn size(&self) -> u64 {
        self.parts.last().map_or(0, |&(end, _)| end)
    }

    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        let first = self.parts.partition_point(|&(end, _)| end <= offset);
        for (end, part) in &self.parts[first..] {
            let len = (end - offset).min(buffer.len() as u64);
            if len == 0 {
                break;
            }
            let (now, later) = buffer.split_at_mut(len as usize);
            part.read_at(offset - (end - part.size()), now)?;
            (offset, buffer) = (offset + len, later);
        }
        Ok(())
    }

    fn write_to(&self, sink: &mut dyn Write) -> Result<()> {
        self.parts.iter().try_for_each(|(_, part)| part.write_to(sink))
    }
}
