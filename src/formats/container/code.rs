//! One stretch of a file that holds device code, and what can be made of it.

use std::io::{self, Write};
use std::ops::{Deref, Range};

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use super::reference::Reference;
use crate::base::{Joined, STEP, Source, release};
use crate::formats::bundle::Bundle;
use crate::formats::bundle::binary::PAGE;
use crate::formats::compressed::Check;
use crate::formats::runtime::{Platform, Storage};

pub struct DeviceCode<'a> {
    bundle: Bundle<'a>,
    pub form: &'static dyn Form,
    /// Where its stored bytes start in the file.
    pub offset: usize,
    /// The member of an archive that holds it.
    pub member: Option<&'a [u8]>,
    /// Why it cannot be replaced, if it cannot.
    pub pinned: Option<String>,
    /// For a bundle whose entries lie in other files. It then has none here, and is pinned.
    pub reference: Option<Reference<'a>>,
}

impl<'a> DeviceCode<'a> {
    pub(super) fn new(form: &'static dyn Form, offset: usize, bundle: Bundle<'a>) -> Self {
        Self { bundle, form, offset, member: None, pinned: None, reference: None }
    }

    /// Its stored bytes in the file.
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.stored.len()
    }

    /// The digest of its content, which is checked on the way.
    pub fn digest(&self) -> Result<u128> {
        let mut digest = Digest::default();
        self.stream(Check::Damage, |_, chunk| Ok(digest.write_all(chunk)?))?;
        Ok(digest.0.digest128())
    }
}

impl<'a> Deref for DeviceCode<'a> {
    type Target = Bundle<'a>;

    fn deref(&self) -> &Bundle<'a> {
        &self.bundle
    }
}

/// How to compress.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    /// Spend time for size, and drop local symbols.
    pub smallest: bool,
    /// Leave the frames in a form that an archive around the file can compress further.
    pub for_download: bool,
}

/// What a runtime is handed, such as a bundle or a SYCL image. The defaults suit code that is only ever read.
pub trait Form: Sync {
    fn platform(&self) -> Platform {
        Platform::Hip
    }

    fn storage(&self, _code: &DeviceCode) -> Storage {
        Storage::Bare
    }

    /// How it is stored once compressed, or why no runtime could load it then.
    fn compressed_storage(&self, _code: &DeviceCode) -> Result<Storage, &'static str> {
        Err("this form of device code is not compressed")
    }

    /// `None` where there is no gain to be had.
    fn compress<'c>(&self, _code: &'c DeviceCode, _effort: Effort) -> Result<Option<Replacement<'c>>> {
        Ok(None)
    }

    fn decompress<'c>(&self, code: &'c DeviceCode) -> Result<Replacement<'c>> {
        Replacement::inflated(code)
    }

    /// The entries with these indices alone, compressed if it is now. `None` if entries cannot be dropped.
    fn subset<'c>(&self, _code: &'c DeviceCode, _kept: &[usize]) -> Result<Option<Replacement<'c>>> {
        Ok(None)
    }

    /// Where it may start, among others in a section or file.
    fn alignment(&self, is_compressed: bool) -> usize {
        if is_compressed { 8 } else { PAGE.get() as usize }
    }

    /// What is wrong with all code of this form.
    fn fault(&self) -> Option<&'static str> {
        None
    }
}

/// The form of code that is listed and extracted, and nothing else.
pub(super) struct ReadOnly;

impl Form for ReadOnly {}

/// The new stored bytes of some device code.
pub struct Replacement<'a> {
    pub bytes: Joined<'a>,
    pub is_compressed: bool,
    /// Of the content that the new file must turn out to hold there.
    pub digest: u128,
}

impl<'a> Replacement<'a> {
    pub fn plain(content: impl Source + 'a) -> Result<Self> {
        Ok(Self { digest: Digest::of(&content)?, bytes: Joined::of(content), is_compressed: false })
    }

    pub fn compressed(mut stored: Vec<u8>, content: &(impl Source + ?Sized)) -> Result<Self> {
        stored.shrink_to_fit();
        Ok(Self { digest: Digest::of(content)?, bytes: Joined::of(stored), is_compressed: true })
    }

    /// Takes the code out of its file, where its form allows that.
    pub fn removal() -> Result<Self> {
        Self::plain(&[][..])
    }

    /// The content as it is, inflated while it is written.
    pub(super) fn inflated(code: &'a DeviceCode) -> Result<Self> {
        Ok(Self { digest: code.digest()?, bytes: Joined::of(&code.bundle), is_compressed: false })
    }
}

#[derive(Default)]
pub(super) struct Digest(pub Xxh3);

impl Digest {
    fn of(content: &(impl Source + ?Sized)) -> Result<u128> {
        let mut digest = Self::default();
        content.write_to(&mut digest)?;
        Ok(digest.0.digest128())
    }
}

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(STEP)];
        self.0.update(part);
        release(part);
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
