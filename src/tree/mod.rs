//! Walking directory trees with their hard links, and publishing files and trees.
//!
//! A [`Draft`] replaces one file, an [`OutputTree`] is a copy that is filled file by file, and a [`StagedTree`] arrives
//! all at once. A [`Wheel`] counts as a directory; otherwise nothing here knows what the files hold.

mod draft;
mod file;
mod hard_links;
mod neighbours;
mod output_tree;
mod provisional;
mod schedule;
mod staged_tree;
mod walk;
mod wheel;
mod zip_file;

pub use draft::Draft;
pub use file::{Name, TreeFile, all_names};
pub use hard_links::FirstNames;
pub use output_tree::OutputTree;
pub use provisional::Provisional;
pub use schedule::{Progress, map_files, runs, told_in_full};
pub use staged_tree::{Node, Published, StagedTree};
pub use walk::{Tree, walk};
pub use wheel::{Wheel, has_wheel_ending};
