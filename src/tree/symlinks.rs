//! Resolving a symbolic link one component at a time, to learn every directory entry that it depends on.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::sys::files;

/// Linux gives up after 40 links, and Windows after 63.
const MAX_LINKS: usize = 64;

#[derive(Default)]
pub struct ResolvedLink {
    /// Every link, directory and file on the way, each with a canonical parent. Deleting any of them breaks the link.
    pub dependencies: Vec<PathBuf>,
    /// The canonical path that the link leads to. There is none if it dangles, and there may be several if it is
    /// absolute.
    pub targets: Vec<PathBuf>,
}

/// Resolves `link`, whose parent must be canonical.
///
/// In a staged install, such as `debian/tmp` or an unpacked image, an absolute link is relative to the staging
/// directory. Any ancestor of the link may be that directory, so each is tried as the root.
pub fn resolve_link(link: &Path) -> ResolvedLink {
    let mut resolved = ResolvedLink::default();
    let staging_directories = link.ancestors().skip(1).filter(|directory| directory.parent().is_some());
    for root in [None].into_iter().chain(staging_directories.map(Some)) {
        let mut resolver = Resolver { root, visited: Vec::new(), links_left: MAX_LINKS, saw_absolute_link: false };
        let target = resolver.follow(link);
        if root.is_none() || target.is_some() {
            resolved.dependencies.extend(resolver.visited);
            resolved.targets.extend(target);
        }
        if !resolver.saw_absolute_link {
            break;
        }
    }
    resolved
}

struct Resolver<'a> {
    /// What `/` stands for, if not for itself.
    root: Option<&'a Path>,
    visited: Vec<PathBuf>,
    links_left: usize,
    saw_absolute_link: bool,
}

impl Resolver<'_> {
    fn follow(&mut self, link: &Path) -> Option<PathBuf> {
        self.links_left = self.links_left.checked_sub(1)?;
        let mut current = link.parent()?.to_owned();
        for component in fs::read_link(link).ok()?.components() {
            current.push(component);
            match component {
                Component::Prefix(_) => continue,
                Component::RootDir => {
                    self.saw_absolute_link = true;
                    current = self.root.map_or(current, Path::to_owned);
                }
                _ => {}
            }
            if current.is_symlink() {
                self.visited.push(current.clone());
                current = self.follow(&current)?;
            } else {
                current = files::canonicalize(&current).ok()?;
                self.visited.push(current.clone());
            }
        }
        Some(current)
    }
}
