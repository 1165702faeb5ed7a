//! `decompress`: making compressed device code plain again.

use anyhow::Result;

use super::rewrite::{Change, Decision, OtherChanges, Report, Request, rewrite_all};
use crate::formats::container::{CodeSpace, DeviceCode, Found};
use crate::tree::TreeFile;

pub fn decompress(request: &Request) -> Result<Vec<Report>> {
    rewrite_all(request, &Decompress, &OtherChanges::default())
}

struct Decompress;

impl Change for Decompress {
    type FileSummary = CodeSpace;

    fn study(&self, _: &TreeFile, found: &Found) -> Result<CodeSpace> {
        Ok(found.code_space())
    }

    fn screen(&self, space: &CodeSpace, code: &DeviceCode) -> Option<Decision<'static>> {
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
