//! Letting some files wait until all the others have been rewritten.

use anyhow::Result;

use super::outcome::Outcome;
use crate::tree::TreeFile;

/// It applies to the files on the disk, and to the members of each wheel.
pub trait Order: Sync {
    fn is_late(&self, file: &TreeFile) -> bool;

    /// Is told what became of each file. On the disk, a file's new content is in place by then.
    fn note_result(&self, file: &TreeFile, result: &Result<Outcome>);
}

pub(super) struct AnyOrder;

impl Order for AnyOrder {
    fn is_late(&self, _: &TreeFile) -> bool {
        false
    }

    fn note_result(&self, _: &TreeFile, _: &Result<Outcome>) {}
}

/// Returns the early files and then the late ones, each with their indices in `files`.
pub(super) fn stages(files: &[TreeFile], order: &dyn Order) -> [(Vec<usize>, Vec<TreeFile>); 2] {
    [false, true].map(|is_late| {
        let stage = files.iter().enumerate().filter(|(_, file)| order.is_late(file) == is_late);
        stage.map(|(index, file)| (index, file.clone())).unzip()
    })
}
