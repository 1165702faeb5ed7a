//! One member of a wheel, which is rewritten as any file is. Its new content goes to a spool.

use std::io::Cursor;
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::Result;

use super::publisher::{Publisher, ReadBack};
use super::spool::Spool;
use crate::base::threads::join;
use crate::base::{Joined, Source, memory};
use crate::formats::wheel::Fingerprint;
use crate::formats::zip::{NewContent, ZipMember, crc};
use crate::io::Input;
use crate::tree::TreeFile;

pub const WOULD_GROW: &str = "the wheel would be a larger download; --allow-larger-download accepts that";

pub struct NewMember {
    /// Where the parts of its data lie in the spool.
    ranges: Vec<Range<u64>>,
    pub size: u64,
    crc: u32,
    pub fingerprint: Fingerprint,
}

impl NewMember {
    pub fn new(content: &[u8], old: &ZipMember, spool: &Spool) -> Result<Self> {
        let (fingerprint, ranges) = join(|| Fingerprint::of(content), || spool.add(content, old.is_deflated));
        Ok(Self { ranges: ranges?, size: content.len() as u64, crc: crc(content), fingerprint })
    }

    fn stored_size(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }

    /// A dry run has no spool, and gets zeros of the right size.
    pub fn content<'a>(&self, spool: Option<&'a [u8]>) -> NewContent<'a> {
        let mut data = Joined::default();
        match spool {
            Some(spool) => {
                self.ranges.iter().for_each(|part| data.push(&spool[part.start as usize..part.end as usize]))
            }
            None => data.pad_to(self.stored_size()),
        }
        NewContent { data, size: self.size, crc: self.crc }
    }
}

pub struct InWheel<'a> {
    pub old: &'a ZipMember,
    pub spool: &'a Spool<'a>,
    pub may_grow: bool,
    /// Why the wheel cannot change, if it cannot.
    pub obstacle: Option<&'static str>,
    pub new: OnceLock<NewMember>,
}

impl Publisher for InWheel<'_> {
    fn obstacle(&self, _: &TreeFile) -> Result<Option<&'static str>> {
        Ok(self.obstacle)
    }

    fn put(&self, _: &TreeFile, _: &Input, bytes: Joined, check: ReadBack) -> Result<Option<String>> {
        let mut content = memory::try_zeroed(bytes.size() as usize)?;
        memory::prefer_huge_pages(content.as_ptr(), content.len());
        bytes.write_to(&mut Cursor::new(&mut content[..]))?;
        drop(bytes);
        let (checked, new) = join(|| check(&content), || NewMember::new(&content, self.old, self.spool));
        let new = checked.and(new)?;
        if new.stored_size() > self.old.stored_size() && !self.may_grow {
            return Ok(Some(WOULD_GROW.to_owned()));
        }
        self.new.get_or_init(|| new);
        Ok(None)
    }
}
