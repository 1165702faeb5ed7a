//! Walking directory trees with their hard links, and publishing files and trees.
//!
//! A [`Draft`] replaces one file, an [`OutputTree`] is a copy that is filled file by file, and a [`StagedTree`] arrives
//! all at once. Nothing here knows what the files hold.

mod draft;
mod hard_links;
mod output_tree;
mod provisional;
mod staged_tree;
mod walk;

pub use draft::Draft;
pub use hard_links::FirstNames;
pub use output_tree::OutputTree;
pub use provisional::Provisional;
pub use staged_tree::{Node, Published, StagedTree};
pub use walk::{Name, Progress, Tree, TreeFile, all_names, walk};
