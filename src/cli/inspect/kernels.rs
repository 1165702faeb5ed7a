//! The report of `list --kernels`.

use std::cmp::Reverse;
use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::cli::arguments::Exclusions;
use crate::cli::phrases::{counted, printable, remarks, size};
use crate::cli::report::{Failures, ReportStyle, Summary, UnexaminedFiles};
use crate::formats::code_object::KernelResources;
use crate::formats::gpu::Gpu;
use crate::jobs::kernels::{Duplicate, KernelListing, ListedKernel, TemplateTotal, list_kernels};
use crate::jobs::kpack::KpackCache;
use crate::tree::Tree;

pub fn summary(
    paths: &[PathBuf],
    exclusions: &Exclusions,
    gpus: &[Gpu],
    only_totals: bool,
    style: ReportStyle,
    failures: &mut Failures,
) -> Result<Summary> {
    let (tree, cache) =
        (Tree::collect_excluding(paths, &exclusions.patterns, |error| failures.add(error))?, KpackCache::default());
    let results = tree.files.iter().zip(tree.map(&|_| (), |file, _| list_kernels(file, gpus, &cache)));
    let mut unexamined = UnexaminedFiles::default();
    let files =
        results.filter_map(|(file, result)| Some((file.path(), unexamined.note(file, failures.note(result)?)?)));
    let files = Vec::from_iter(files.filter(|(_, listing)| !listing.kernels.is_empty()));
    if files.is_empty() && !gpus.is_empty() && failures.count() == 0 {
        bail!("no kernels for {}", Vec::from_iter(gpus.iter().map(Gpu::to_string)).join(" or "));
    }

    let all = || files.iter().flat_map(|(_, listing)| &listing.kernels);
    let (count, code_size) = (all().count(), all().map(|kernel| kernel.resources.code_size).sum());
    // A listing can be long, so only the form that is printed is made.
    let (mut text, mut json) = (String::new(), Value::Null);
    if style.json {
        json = json_report(&files, only_totals);
        json["skipped"] = unexamined.json.into();
        json["totals"] = json!({"files": files.len(), "kernels": count, "code_size": code_size});
    } else {
        files.iter().try_for_each(|(path, listing)| write_file(&mut text, path, listing, only_totals))?;
        text += &remarks(&unexamined.remarks);
        writeln!(
            text,
            "{} in {}, {} of code",
            counted(count, "AMD kernel"),
            counted(files.len(), "file"),
            size(code_size)
        )?;
    }
    Ok(Summary { text, json })
}

fn json_report(files: &[(&Path, KernelListing)], only_totals: bool) -> Value {
    let (mut kernels, mut templates, mut duplicates) = (Vec::new(), Vec::new(), Vec::new());
    for (path, listing) in files {
        let file = path.to_string_lossy();
        for ListedKernel { name, target, bundle, resources } in listing.kernels.iter().filter(|_| !only_totals) {
            let (name, mut row) = (&listing.names[*name], json!(resources));
            for (key, text) in
                [("file", &*file), ("target", target), ("name", &name.demangled), ("symbol", &name.mangled)]
            {
                row[key] = text.into();
            }
            row["bundle"] = (*bundle).into();
            kernels.push((resources.code_size, row));
        }
        templates.extend(listing.templates().into_iter().map(|TemplateTotal { template, instances, kernels, code_size }| {
            (code_size, json!({"file": file, "template": template, "instances": instances, "kernels": kernels, "code_size": code_size}))
        }));
        duplicates.extend(listing.duplicates().into_iter().map(|Duplicate { name, copies, extra_size }| {
            (extra_size, json!({"file": file, "name": name.demangled, "symbol": name.mangled, "copies": copies, "extra_size": extra_size}))
        }));
    }
    let lists = [("kernels", kernels), ("templates", templates), ("duplicates", duplicates)];
    let largest_first = |(key, mut rows): (&str, Vec<(u64, Value)>)| {
        rows.sort_by_key(|&(size, _)| Reverse(size));
        (key.to_owned(), Value::from_iter(rows.into_iter().map(|(_, row)| row)))
    };
    lists.into_iter().filter(|&(key, _)| !only_totals || key != "kernels").map(largest_first).collect()
}

fn write_file(out: &mut String, path: &Path, listing: &KernelListing, only_totals: bool) -> fmt::Result {
    writeln!(out, "{}", printable(path.display()))?;
    if !only_totals {
        write_kernels(out, listing)?;
    }
    writeln!(out, "       code  instances  kernels  template")?;
    for TemplateTotal { template, instances, kernels, code_size } in listing.templates() {
        writeln!(out, "  {:>9}  {instances:>9}  {kernels:>7}  {}", size(code_size), printable(template))?;
    }
    for (index, Duplicate { name, copies, extra_size }) in listing.duplicates().into_iter().enumerate() {
        if index == 0 {
            writeln!(out, "\n      extra  copies  kernel that several bundles have")?;
        }
        writeln!(out, "  {:>9}  {copies:>6}  {}", size(extra_size), printable(&name.demangled))?;
    }
    writeln!(out)
}

fn write_kernels(out: &mut String, listing: &KernelListing) -> fmt::Result {
    let names = Vec::from_iter(listing.names.iter().map(|name| printable(&name.demangled)));
    let width = listing.kernels.iter().map(|kernel| kernel.target.len()).fold("GPU".len(), usize::max);
    writeln!(out, "       code  VGPRs  AGPRs  SGPRs     LDS  scratch  hostcall  {:width$}  kernel", "GPU")?;
    for ListedKernel { name, target, resources, .. } in &listing.kernels {
        let KernelResources { code_size, vgprs, agprs, sgprs, lds_size, scratch_size, .. } = resources;
        let scratch = format!("{scratch_size}{}", if resources.dynamic_stack { "+" } else { "" });
        let (hostcall, name) = (if resources.hostcall { "yes" } else { "no" }, &names[*name]);
        writeln!(
            out,
            "  {code_size:>9}  {vgprs:>5}  {agprs:>5}  {sgprs:>5}  {lds_size:>6}  {scratch:>7}  {hostcall:8}  {target:width$}  {name}"
        )?;
    }
    writeln!(out)
}
