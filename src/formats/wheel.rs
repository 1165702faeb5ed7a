//! What makes a zip file a Python wheel: `NAME.dist-info/RECORD`, a CSV file with each file's name, hash and size.

use std::collections::HashMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::SkipReason;
use super::zip::ZipMember;

/// A file's hash and size, as `RECORD` spells them. Its own line has neither.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fingerprint([String; 2]);

impl Fingerprint {
    pub fn of(content: &[u8]) -> Self {
        Self([format!("sha256={}", URL_SAFE_NO_PAD.encode(Sha256::digest(content))), content.len().to_string()])
    }
}

/// Whether this is a file of that name in a `.dist-info` directory at the top. Vendored packages have others below.
fn is_info(member: &ZipMember, name: &str) -> bool {
    member.name.split_once('/').is_some_and(|(directory, rest)| directory.ends_with(".dist-info") && rest == name)
}

pub fn is_wheel(members: &[ZipMember]) -> bool {
    members.iter().any(|member| is_info(member, "WHEEL"))
}

/// Returns the index of `RECORD`, or why the wheel must not be changed.
pub fn record_to_revise(members: &[ZipMember]) -> Result<usize, SkipReason> {
    if members.iter().any(|member| is_info(member, "RECORD.jws") || is_info(member, "RECORD.p7s")) {
        return Err(SkipReason::Signed("it is signed"));
    }
    match Vec::from_iter((0..members.len()).filter(|&index| is_info(&members[index], "RECORD")))[..] {
        [only] => Ok(only),
        [] => Err(SkipReason::InvalidWheel("it has no .dist-info/RECORD, so it is not a wheel")),
        _ => Err(SkipReason::InvalidWheel("it has several .dist-info directories, which pip refuses")),
    }
}

pub struct WheelRecord {
    /// Each name's line number, and what that line says.
    lines: HashMap<String, (usize, Fingerprint)>,
    has_crlf: bool,
}

impl WheelRecord {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text);
        let mut lines = HashMap::new();
        for (line, record) in reader.byte_records().enumerate() {
            let record = record.context("RECORD is damaged")?;
            let field = |index| String::from_utf8_lossy(record.get(index).unwrap_or_default()).into_owned();
            lines.insert(field(0), (line, Fingerprint([field(1), field(2)])));
        }
        Ok(Self { lines, has_crlf: text.ends_with(b"\r\n") })
    }

    /// Whether the file has no line, or a line with another size or hash. A hash that is not SHA-256 is not compared.
    pub fn misstates(&self, name: &str, Fingerprint([hash, size]): &Fingerprint) -> bool {
        self.lines.get(name).is_none_or(|(_, Fingerprint([old_hash, old_size]))| {
            let is_other_kind = !old_hash.is_empty() && !old_hash.starts_with("sha256=");
            old_size != size || (old_hash != hash && !is_other_kind)
        })
    }

    /// Returns the text for exactly these files. They keep their order, and those that had no line come last.
    pub fn revised(&self, mut files: Vec<(&str, &Fingerprint)>) -> Result<Vec<u8>> {
        files.sort_by_key(|(name, _)| self.lines.get(*name).map_or(usize::MAX, |&(line, _)| line));
        let terminator = if self.has_crlf { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') };
        let mut writer = csv::WriterBuilder::new().terminator(terminator).from_writer(Vec::new());
        for (name, Fingerprint([hash, size])) in files {
            writer.write_record([name, hash, size])?;
        }
        Ok(writer.into_inner()?)
    }
}
