//! Reading static archives: GNU, BSD and thin ones.

use anyhow::{Context, Result};
use object::read::archive::ArchiveFile;

pub fn is_archive(data: &[u8]) -> bool {
    data.starts_with(&object::archive::MAGIC) || data.starts_with(&object::archive::THIN_MAGIC)
}

pub struct ArMember<'a> {
    /// For a thin archive, the member's path from the archive's directory.
    pub name: &'a [u8],
    /// The member's offset in the archive, and its bytes. It is `None` in a thin archive, which holds no bytes.
    pub content: Option<(usize, &'a [u8])>,
}

/// The members in order, without the symbol index and the table of long names.
pub fn members(data: &[u8]) -> Result<Vec<ArMember<'_>>> {
    let archive = ArchiveFile::parse(data).context("truncated or malformed archive")?;
    let members = archive.members().map(|member| {
        let member = member?;
        let content = (!member.is_thin()).then(|| member.data(data)).transpose()?;
        Ok(ArMember { name: member.name(), content: content.map(|bytes| (member.file_range().0 as usize, bytes)) })
    });
    members.collect::<object::Result<_>>().context("truncated or malformed archive")
}
