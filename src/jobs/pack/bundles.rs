//! `--expand`: a compressed bundle's content goes into the archive, and is compressed again on the way out.
//!
//! A bundle within a larger file must go back into the room that it had. No exact size is counted on: it is expanded
//! only if a quick level fits, which leaves the slow one in reserve for a future zstd that does worse.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::archive::{BundleFormat, Expansion};
use crate::base::memory;
use crate::formats::compressed::{self, Check, CompressedBundle, DEFAULT_LEVEL, Format, SMALLEST_LEVEL};
use crate::io::{AtPath, Input, Output, ScratchDir};

const LEVELS: [i32; 3] = [DEFAULT_LEVEL, 9, SMALLEST_LEVEL];
const QUICK_LEVELS: usize = 2;

/// Keeps one bundle's content at a time on disk, since it can be larger than memory.
pub struct RecompressionBuffers {
    content: PathBuf,
    bundle: PathBuf,
    _dir: ScratchDir,
}

impl RecompressionBuffers {
    pub fn new(parent: &Path) -> Result<Self> {
        let dir = ScratchDir::new_in(parent)?;
        Ok(Self { content: dir.path().join("content"), bundle: dir.path().join("bundle"), _dir: dir })
    }

    /// Returns `None` for a bundle that is damaged, or that could not be put back.
    pub fn expand(&self, container: &CompressedBundle, is_whole_file: bool) -> Result<Option<(Expansion, Input)>> {
        let header = container.header;
        let format = match (header.format, header.method) {
            (Format::V2, compressed::Method::Zstd) => BundleFormat::V2,
            (Format::V3, compressed::Method::Zstd) => BundleFormat::V3,
            // We write no other kind, and the bundle's readers may know only the kind that it has.
            _ => return Ok(None),
        };
        if header.raw_size == 0 {
            // It is the last byte of content that ends an expansion.
            return Ok(None);
        }
        let (mut file, mut written) = (self.begin_content()?, Ok(()));
        let inflated = container.stream(Check::Hash, |_, chunk| {
            written = file.write_all(chunk);
            ensure!(written.is_ok());
            Ok(())
        });
        written.at(&self.content)?;
        let is_sound = memory::ok_unless_exhausted(inflated)?.is_some();
        let expansion = Expansion { format, stored_size: header.total_size, content_size: header.raw_size };
        let room = expansion.stored_size;
        if !is_sound || !is_whole_file && self.compress(expansion, &LEVELS[..QUICK_LEVELS], room)?.len() as u64 > room {
            return Ok(None);
        }
        Ok(Some((expansion, Input::open(&self.content)?)))
    }

    pub fn begin_content(&self) -> Result<File> {
        // It must be a new file, as the last one may still be mapped.
        let _ = fs::remove_file(&self.content);
        File::create_new(&self.content).at(&self.content)
    }

    /// Compresses the content that has been written into a bundle, about as small as it was.
    pub fn finish_bundle(&self, expansion: Expansion, is_whole_file: bool) -> Result<Input> {
        let room = expansion.stored_size;
        let bundle =
            self.compress(expansion, &LEVELS, if is_whole_file { room.saturating_add(room / 16 + 64) } else { room })?;
        ensure!(is_whole_file || bundle.len() as u64 <= room, "an expanded bundle no longer fits its place");
        Ok(bundle)
    }

    /// Compresses at the first of the levels that gives at most `size` bytes, or else at the last.
    fn compress(&self, expansion: Expansion, levels: &[i32], size: u64) -> Result<Input> {
        let content = Input::open(&self.content)?;
        let format = match expansion.format {
            BundleFormat::V2 => Format::V2,
            BundleFormat::V3 => Format::V3,
        };
        for &level in levels {
            let options = compressed::Options { level, format: Some(format), ..Default::default() };
            let mut output = Output::create(&self.bundle)?;
            let header = compressed::compress(&*content, options, &mut output)?;
            if header.total_size <= size || Some(&level) == levels.last() {
                output.commit()?;
                break;
            }
        }
        Input::open(&self.bundle)
    }
}
