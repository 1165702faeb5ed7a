//! A note of where one file keeps device code for another.

use std::ops::Range;

use anyhow::{Context, Result};

use super::code::{DeviceCode, Form};
use crate::formats::bundle::Bundle;

/// One entry, plain or in a bare zstd frame. It borrows nothing, so it can be kept after its file is closed.
#[derive(Clone)]
pub struct HeldCode {
    /// The name by which a reference finds it.
    pub key: Vec<u8>,
    pub id: String,
    form: &'static dyn Form,
    stored: Range<usize>,
    /// Only compressed code has this.
    raw_size: Option<u64>,
}

impl HeldCode {
    pub fn of(code: &DeviceCode) -> Result<Self> {
        let (key, id) = code.member.zip(code.ids().next()).context("some of its code has no key")?;
        let raw_size = code.is_compressed().then_some(code.raw_size);
        Ok(Self { key: key.to_vec(), id: id.to_owned(), form: code.form, stored: code.range(), raw_size })
    }

    /// The code again, given the file that it was found in.
    pub fn in_file<'a>(&self, file: &'a [u8]) -> Result<DeviceCode<'a>> {
        let (stored, id) = (&file[self.stored.clone()], self.id.clone());
        let bundle = match self.raw_size {
            Some(size) => Bundle::frame_of_size(stored, id, size)?,
            None => Bundle::single(stored, id),
        };
        Ok(DeviceCode::new(self.form, self.stored.start, bundle))
    }
}
