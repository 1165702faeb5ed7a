//! Large buffers. Faulting one in by 4 KiB pages can cost more than the work done in it.

const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages behind a fresh allocation. It is only advice, and changes no content.
pub fn prefer_huge_pages(start: *const u8, len: usize) {
    let skip = start.align_offset(HUGE_PAGE);
    let whole = len.saturating_sub(skip) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        // SAFETY: this advice never changes what memory holds or who may use it.
        unsafe { libc::madvise(start.wrapping_add(skip).cast_mut().cast(), whole, libc::MADV_HUGEPAGE) };
    }
}

/// `len` zero bytes, on huge pages where the system has them.
pub fn zeroed(len: usize) -> Vec<u8> {
    let buffer = vec![0; len];
    prefer_huge_pages(buffer.as_ptr(), len);
    buffer
}

/// `len` zeros that will all be written to, in no order. Their pages are taken at once rather than by two faults each.
pub fn table(len: usize) -> Vec<u32> {
    let table = vec![0; len];
    let (start, size) = (table.as_ptr().cast::<u8>(), size_of_val(&table[..]));
    prefer_huge_pages(start, size);
    let slack = start.addr() % rustix::param::page_size();
    // SAFETY: this advice only brings in pages that are mapped and writable, and changes no content.
    unsafe { libc::madvise(start.wrapping_sub(slack).cast_mut().cast(), size + slack, libc::MADV_POPULATE_WRITE) };
    table
}
