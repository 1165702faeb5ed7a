//! What the program does about signals when it starts and when it ends.

use super::allocator::OUT_OF_MEMORY;
use super::cleanup::fail;
use super::mappings::name_of_file_at;
use super::stamp::CHANGED;
use crate::sys::signals::{self, MemoryFault};

/// Turns the faults that are no bug of ours into errors.
pub fn report_faults() {
    signals::catch_faults(|fault| match fault {
        MemoryFault::OutOfMemory => fail(&[OUT_OF_MEMORY]),
        MemoryFault::LostPage(address) => {
            if let Some(name) = name_of_file_at(address) {
                fail(&[name, ": ", CHANGED])
            }
        }
    });
}

/// Call this last. Work that happened to finish first must not hide an interrupt from the caller.
pub fn die_if_interrupted() {
    if signals::is_stopping() {
        signals::wait_for_the_end();
    }
}
