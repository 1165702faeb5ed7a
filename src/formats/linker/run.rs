//! A link from start to end.

use anyhow::Result;

use super::image::LinkedImage;
use super::link::{Link, LinkOptions, OutputKind};
use super::names::PooledNames;
use super::object::KernelObject;
use super::{relocatable, shared};

/// Links objects whose names are in `names`.
pub fn link(objects: Vec<KernelObject>, names: &PooledNames, options: &LinkOptions) -> Result<LinkedImage> {
    let link = Link::new(objects, names)?;
    match options.kind {
        OutputKind::Shared => shared::write(link, options),
        OutputKind::Relocatable => relocatable::write(link, options),
    }
}
