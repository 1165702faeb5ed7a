//! The shape of the crate, as its imports show it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

use crate::support::project;

/// Each module at the top of `src`, and the others that it may use.
const LAYERS: &[(&str, &str)] = &[
    ("base", ""),
    ("formats", "base"),
    ("library", "base formats"),
    ("sys", ""),
    ("io", "base sys"),
    ("settings", "formats sys"),
    ("archive", "base formats sys"),
    ("tree", "base formats io sys"),
    ("toolchain", "base formats io settings sys"),
    ("jobs", "archive base formats io settings sys toolchain tree"),
    ("cli", "archive base formats io jobs settings sys toolchain tree"),
];

type Path = Vec<String>;

/// What one file names, outside its tests. Every path starts at the crate's root, or at another crate.
#[derive(Default)]
struct Names {
    module: Path,
    children: BTreeSet<String>,
    used: BTreeSet<Path>,
    /// Each name that a `use` brings in, and the path that it stands for.
    imports: BTreeMap<String, Path>,
}

impl Names {
    fn absolute(&self, path: &[String]) -> Path {
        let supers = path.iter().take_while(|part| *part == "super").count();
        match path[0].as_str() {
            _ if path.len() > 1 && path[0].is_empty() => path[1..].to_vec(),
            "self" => [&self.module, &path[1..]].concat(),
            "super" => [&self.module[..self.module.len() - supers], &path[supers..]].concat(),
            first if let Some(import) = self.imports.get(first) => [import, &path[1..]].concat(),
            first if self.children.contains(first) => [&self.module, path].concat(),
            _ => path.to_vec(),
        }
    }

    fn add_use(&mut self, tree: &UseTree, prefix: &[String], is_export: bool) {
        let longer = |last: &syn::Ident| [prefix, &[last.to_string()]].concat();
        let (path, name) = match tree {
            UseTree::Path(inner) => return self.add_use(&inner.tree, &longer(&inner.ident), is_export),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(tree, prefix, is_export)),
            UseTree::Glob(_) => (prefix.to_vec(), "*".to_owned()),
            UseTree::Name(name) if name.ident == "self" => (prefix.to_vec(), prefix[prefix.len() - 1].clone()),
            UseTree::Name(name) => (longer(&name.ident), name.ident.to_string()),
            UseTree::Rename(rename) => (longer(&rename.ident), rename.rename.to_string()),
        };
        let path = self.absolute(&path);
        // A module that hands on its children's items does not thereby use them.
        if !is_export || !path.starts_with(&self.module) {
            self.used.insert(path.clone());
        }
        self.imports.insert(name, path);
    }
}

impl Visit<'_> for Names {
    fn visit_item_use(&mut self, item: &ItemUse) {
        // A leading `::` names another crate, even beside a module of that name.
        let prefix = Vec::from_iter(item.leading_colon.map(|_| String::new()));
        self.add_use(&item.tree, &prefix, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.children.insert(item.ident.to_string());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let parts = Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string()));
        if parts.len() > 1 || self.imports.contains_key(&parts[0]) {
            self.used.insert(self.absolute(&parts));
        }
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    /// Paths inside a macro's arguments count too, where those are expressions.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments =
            call.parse_body_with(syn::punctuated::Punctuated::<syn::Expr, syn::Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
        self.visit_path(&call.path);
    }
}

struct Crate(BTreeMap<Path, Names>);

impl Crate {
    fn of<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let modules = files.into_iter().map(|(name, code)| {
            let parts = name.trim_end_matches(".rs").split('/').filter(|part| !["mod", "lib"].contains(part));
            let mut names =
                Names { module: ["crate"].into_iter().chain(parts).map(Into::into).collect(), ..Names::default() };
            names.visit_file(&syn::parse_file(code).unwrap());
            (names.module.clone(), names)
        });
        Self(modules.collect())
    }

    fn ours() -> Self {
        let root = project("src");
        let files = walkdir::WalkDir::new(&root).into_iter().map(|file| file.unwrap().into_path());
        let files = files.map(|path| (path.strip_prefix(&root).unwrap().display().to_string(), path));
        let is_test = |name: &str| name.ends_with("tests.rs") || name.ends_with("properties.rs");
        let is_module = |name: &str| name.ends_with(".rs") && name != "main.rs" && !name.starts_with("fuzz");
        let files = files.filter(|(name, _)| is_module(name) && !is_test(name));
        let files = Vec::from_iter(files.map(|(name, path)| (name, fs::read_to_string(path).unwrap())));
        Self::of(files.iter().map(|(name, code)| (&**name, &**code)))
    }

    /// The module that defines what a path names, through any exports on the way.
    fn home(&self, path: &[String]) -> Option<&Path> {
        let (module, names) = (1..=path.len()).rev().find_map(|length| self.0.get_key_value(&path[..length]))?;
        let export = path.get(module.len()).and_then(|item| names.imports.get(item)).filter(|export| **export != path);
        export.and_then(|export| self.home(&[export, &path[module.len() + 1..]].concat())).or(Some(module))
    }

    /// Each module, and the other modules whose items it uses.
    fn graph(&self) -> BTreeMap<&Path, BTreeSet<&Path>> {
        let homes = |names: &Names| {
            let items = names.used.iter().filter(|path| !self.0.contains_key(*path));
            items.filter_map(|path| self.home(path)).filter(|home| **home != names.module).collect()
        };
        self.0.iter().map(|(module, names)| (module, homes(names))).collect()
    }

    /// The imports that lie on a circle.
    fn circles(&self) -> Vec<String> {
        let graph = self.graph();
        let leads = |from: &Path, to: &Path| {
            let (mut seen, mut waiting) = (BTreeSet::new(), Vec::from_iter(&graph[from]));
            while let Some(next) = waiting.pop() {
                waiting.extend(seen.insert(*next).then_some(&graph[next]).into_iter().flatten());
            }
            seen.contains(to)
        };
        let imports = graph.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
        imports.filter(|(from, to)| leads(to, from)).map(|(from, to)| edge(from, to)).collect()
    }

    /// The paths that are named where `is_wrong` objects to the module and the path.
    fn offences(&self, is_wrong: impl Fn(&[String], &[String]) -> bool) -> Vec<String> {
        let uses = self.0.iter().flat_map(|(module, names)| names.used.iter().map(move |path| (module, path)));
        uses.filter(|(module, path)| module.len() > 1 && is_wrong(&module[1..], path))
            .map(|(from, to)| edge(from, to))
            .collect()
    }
}

fn edge(from: &Path, to: &Path) -> String {
    format!("{} uses {}", from.join("::"), to.join("::"))
}

fn starts_with_any(path: &[String], prefixes: &str) -> bool {
    prefixes.split(' ').any(|prefix| path.starts_with(&Vec::from_iter(prefix.split("::").map(String::from))))
}

fn reaches_up(module: &[String], path: &[String]) -> bool {
    let (_, allowed) = LAYERS.iter().find(|(layer, _)| *layer == module[0]).expect("every module has a layer");
    path[0] == "crate" && path.len() > 1 && path[1] != module[0] && !starts_with_any(&path[1..], allowed)
}

#[track_caller]
fn assert_none(found: Vec<String>) {
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn each_layer_uses_only_those_below_it() {
    assert_none(Crate::ours().offences(reaches_up));
}

#[test]
fn no_imports_run_in_a_circle() {
    assert_none(Crate::ours().circles());
}

#[test]
fn only_sys_names_the_operating_system() {
    let systems = "std::os libc rustix signal_hook windows_sys";
    assert_none(Crate::ours().offences(|module, path| module[0] != "sys" && starts_with_any(path, systems)));
}

#[test]
fn formats_take_bytes_and_give_bytes() {
    let world = "std::fs std::path std::env std::process std::thread std::io::stdout std::io::stderr memmap2 tempfile";
    assert_none(Crate::ours().offences(|module, path| module[0] == "formats" && starts_with_any(path, world)));
}

#[test]
fn only_the_archives_planner_uses_code_that_is_free_to_change() {
    assert_none(Crate::ours().offences(|module, path| {
        module[0] == "archive"
            && !starts_with_any(module, "archive::planner")
            && starts_with_any(path, "crate::formats")
    }));
}

#[test]
fn the_checks_see_through_groups_exports_and_macros() {
    let sample = Crate::of([
        ("io/mod.rs", "mod a; mod b; pub use a::A; pub use b::B;"),
        ("io/a.rs", "use crate::{base, jobs::{self as work}}; fn f() { work::run(); super::B::new(); }"),
        ("io/b.rs", "fn g() { ensure!(crate::io::A::is_sound(), \"{}\", crate::cli::name()); }"),
    ]);
    assert_eq!(sample.circles(), ["crate::io::a uses crate::io::b", "crate::io::b uses crate::io::a"]);
    let upward = sample.offences(reaches_up).join("\n");
    assert!(upward.contains("a uses crate::jobs") && upward.contains("b uses crate::cli::name"), "{upward}");
}
