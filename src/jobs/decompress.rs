//! `decompress`: making compressed device code plain again.

use anyhow::Result;

use super::rewrite::{Change, Decision, FileReport, OtherChanges, RewriteRequest, rewrite_all};
use crate::formats::container::{CodeSpace, DeviceCode, FoundCode};
use crate::tree::TreeFile;

pub fn decompress(request: &RewriteRequest) -> Result<Vec<FileReport>> {
    rewrite_all(request, &Decompress, &OtherChanges::default())
}

struct Decompress;

impl Change for Decompress {
    type FileSummary = CodeSpace;

    fn summarise(&self, _: &TreeFile, found: &FoundCode) -> Result<CodeSpace> {
        Ok(found.code_space())
    }

    fn decide_cheaply(&self, space: &CodeSpace, code: &DeviceCode) -> Option<Decision<'static>> {
        match space {
            _ if !code.is_compressed() => Some(Decision::Keep),
            _ if code.form.is_in_stream() => None,
            CodeSpace::Fixed => {
                Some(Decision::Decline("a linked file has no room for its plain code; use extract".into()))
            }
            _ => code.pinned.clone().map(Decision::Decline),
        }
    }

    fn apply<'c>(&self, _: &CodeSpace, code: &'c DeviceCode) -> Result<Decision<'c>> {
        code.form.decompress(code).map(Decision::Replace)
    }
}
