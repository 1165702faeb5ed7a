//! What a rewrite does to the download of a package that holds the files.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use super::publisher::{Publisher, ReadBack};
use crate::base::threads::lock;
use crate::base::{Joined, Source};
use crate::formats::download::{DownloadSizes, Estimator};
use crate::io::Input;
use crate::tree::TreeFile;

/// The estimates for all rewritten files, before and after.
#[derive(Default)]
pub struct Downloads(Mutex<[DownloadSizes; 2]>);

impl Downloads {
    pub fn sizes(self) -> [DownloadSizes; 2] {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, tarball: Tarball) -> Result<()> {
        let [before, after] = tarball.0.into_inner().unwrap_or_else(PoisonError::into_inner).map(Estimator::finish);
        let mut sizes = lock(&self.0);
        sizes[0] += before?;
        sizes[1] += after?;
        Ok(())
    }
}

/// Neighbouring files one after another, before and after. What they have in common counts once, as in a package.
#[derive(Default)]
pub(super) struct Tarball(Mutex<[Estimator; 2]>);

/// A publisher that adds to a tarball whatever is put there.
pub(super) struct TarringPublisher<'a, P> {
    pub publisher: P,
    pub tarball: Option<&'a Tarball>,
}

impl<P: Publisher> Publisher for TarringPublisher<'_, P> {
    fn obstacle(&self, file: &TreeFile) -> Result<Option<&'static str>> {
        self.publisher.obstacle(file)
    }

    fn put(&self, file: &TreeFile, input: &Input, bytes: Joined, check: ReadBack) -> Result<Option<String>> {
        if let Some(Tarball(estimators)) = self.tarball {
            let [before, after] = &mut *lock(estimators);
            input.write_to(before)?;
            bytes.write_to(after)?;
        }
        self.publisher.put(file, input, bytes, check)
    }
}
