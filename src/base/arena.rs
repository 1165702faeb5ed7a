//! Memory for many small buffers that live about equally long.
//!
//! Taken one by one from the allocator, they would cost a page fault every 4 KiB and a `free` each,
//! which together take longer than reading them from their files.

use bytes::BytesMut;

use super::memory::prefer_huge_pages;

/// Blocks double from the first size to the second, so a small job touches little memory.
const SMALLEST_BLOCK: usize = 64 << 10;
const LARGEST_BLOCK: usize = 32 << 20;
const HUGE_PAGE: usize = 2 << 20;
/// The faults of a block this large take longer than the clearing of a whole huge page.
const LEAST_ON_HUGE_PAGES: usize = 512 << 10;

#[derive(Default)]
pub struct Arena {
    unused: BytesMut,
    block_size: usize,
}

impl Arena {
    /// An empty buffer that takes `size` bytes without moving. Its block lives as long as it does.
    pub fn buffer(&mut self, size: usize) -> BytesMut {
        if self.unused.capacity() < size {
            self.block_size = (self.block_size * 2).clamp(SMALLEST_BLOCK, LARGEST_BLOCK);
            self.unused = new_block(self.block_size.max(size));
        }
        let rest = self.unused.split_off(size);
        std::mem::replace(&mut self.unused, rest)
    }

    pub fn copy(&mut self, bytes: &[u8]) -> BytesMut {
        let mut buffer = self.buffer(bytes.len());
        buffer.extend_from_slice(bytes);
        buffer
    }
}

fn new_block(size: usize) -> BytesMut {
    if size < LEAST_ON_HUGE_PAGES {
        return BytesMut::with_capacity(size);
    }
    // A huge page must be aligned. The addresses that are skipped for that are never touched.
    let size = size.next_multiple_of(HUGE_PAGE);
    let mut whole = BytesMut::with_capacity(size + HUGE_PAGE);
    let mut block = whole.split_off(whole.as_ptr().align_offset(HUGE_PAGE));
    drop(block.split_off(size));
    prefer_huge_pages(block.as_ptr(), size);
    block
}
