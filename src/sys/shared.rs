//! The answers that have the same shape on every system.

pub enum Fault {
    /// A mapped file no longer has the page at this address.
    LostPage(usize),
    /// A library or a starting thread gave up for want of memory.
    OutOfMemory,
}

pub struct Status {
    pub is_directory: bool,
    pub mode: u32,
    pub owner: (u32, u32),
}
