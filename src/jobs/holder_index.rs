//! What each holder has, read once for a whole command. A holder is a file with the device code of other files, such
//! as the archive for one GPU, and hundreds of programs may refer to the same one.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};

use crate::base::release;
use crate::base::threads::lock;
use crate::formats::container::{self, HeldCode};
use crate::formats::entry_id::EntryId;
use crate::formats::gpu::Gpu;
use crate::io::{AtPath, Input};
use crate::tree::TreeFile;

pub struct HolderIndex {
    /// The holder stays open only if the command does not come to it anyway, as one of its own files.
    pub input: Option<Input>,
    /// What is wrong with its own tables.
    pub faults: Vec<String>,
    /// All that it has code for, by the ID of the entries.
    pub targets: BTreeMap<String, Gpu>,
    /// Its code, by the name of the file that it belongs to.
    pub code: HashMap<Vec<u8>, Vec<HeldCode>>,
}

impl HolderIndex {
    fn read(input: Input, noun: &str, is_walked: bool) -> Result<Self> {
        let found = container::find(&input)?;
        let (mut targets, mut code) = (BTreeMap::new(), HashMap::<_, Vec<_>>::new());
        for (owner, held) in found.owners().into_iter().zip(&found.code) {
            let held = HeldCode::of(held)?;
            targets.entry(held.id.clone()).or_insert_with(|| EntryId::parse(&held.id).gpu());
            code.entry(owner.to_vec()).or_default().push(held);
        }
        ensure!(!code.is_empty(), "it is no {noun} with code in it");
        let faults = found.faults();
        drop(found);
        release(&input);
        Ok(Self { input: (!is_walked).then_some(input), faults, targets, code })
    }
}

/// The holders that a command has read so far.
#[derive(Default)]
pub struct HolderIndexes(Mutex<HashMap<(PathBuf, bool), Arc<HolderIndex>>>);

impl HolderIndexes {
    /// Errors name the holder, which they call a `noun`.
    pub fn of(&self, holder: &TreeFile, noun: &str, is_walked: bool) -> Result<Arc<HolderIndex>> {
        let key = (holder.path().to_owned(), is_walked);
        if let Some(index) = lock(&self.0).get(&key) {
            return Ok(Arc::clone(index));
        }
        // Two threads may both read it, which is better than making the readers of all other holders wait.
        let index = HolderIndex::read(holder.open()?, noun, is_walked).at(holder.path())?;
        Ok(Arc::clone(lock(&self.0).entry(key).or_insert(Arc::new(index))))
    }
}
