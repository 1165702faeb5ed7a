//! A link from start to end.

use anyhow::Result;

use super::image::Image;
use super::link::{Link, LinkOptions, OutputKind};
use super::names::Names;
use super::object::Object;
use super::{relocatable, shared};

/// Links objects whose names are in `names`.
pub fn link(objects: Vec<Object>, names: &Names, options: &LinkOptions) -> Result<Image> {
    let link = Link::new(objects, names)?;
    match options.kind {
        OutputKind::Shared => shared::write(link, options),
        OutputKind::Relocatable => relocatable::write(link, options),
    }
}
