//! Checking that a split library's kpack archives have all of its code.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::report::Report;
use crate::formats::container::kpack::gpu_of;
use crate::formats::gpu::Gpu;
use crate::formats::runtime::{Runtime, devices_of, rank_on};
use crate::io::quoted;
use crate::jobs::kpack::SplitLibrary;

pub fn check_archives(library: &SplitLibrary, runtime: &Runtime, report: &mut Report) {
    let missing = library.missing.iter().map(|path| format!("the kpack archive {} is missing", quoted(path)));
    let damage = library.archives.iter().filter_map(|archive| Some(format!("{:#}", archive.as_ref().err()?)));
    report.add_errors("", library.not_found_message().into_iter().chain(missing).chain(damage));

    let archives = || library.archives.iter().flatten();
    let mut keys_by_target = BTreeMap::<&str, HashSet<&[u8]>>::new();
    for (_, key) in &library.keys {
        for payload in archives().flat_map(|archive| archive.index.payloads_by_key.get(key)).flatten() {
            keys_by_target.entry(&payload.target).or_default().insert(key);
        }
    }
    let supplied = Vec::from_iter(keys_by_target.into_iter().map(|(target, keys)| (gpu_of(target), keys)));
    let all_targets = BTreeSet::from_iter(archives().flat_map(|archive| &archive.index.targets));
    let all_targets = Vec::from_iter(all_targets.into_iter().map(|target| gpu_of(target)));
    // The loader of ROCm 7.14 looks only under the best target that any archive lists.
    let is_best = |target: &Gpu, device: &Gpu| {
        rank_on(target, device) == all_targets.iter().filter_map(|other| rank_on(other, device)).min()
    };

    let mut seen_targets = HashSet::new();
    for archive in archives() {
        let (location, index) = (quoted(&archive.path), &archive.index);
        // Otherwise the archive is one of the command's inputs, and is checked separately.
        if index.input.is_some() {
            report.add_errors(&location, index.problems.iter().cloned());
        }
        let serves = |gpu: &Gpu| index.targets.iter().any(|target| gpu_of(target).may_serve(gpu));
        let misnamed = archive.named_for.as_ref().filter(|gpu| !serves(gpu));
        report.add_errors(&location, misnamed.map(|gpu| format!("named for {gpu}, but has no code for that GPU")));

        for id in index.targets.iter().filter(|id| seen_targets.insert(*id)) {
            let has_key = |key| index.payloads_by_key.get(key).is_some_and(|all| all.iter().any(|it| it.target == *id));
            let absent = library.keys.iter().map(|(_, key)| key).filter(|key| !has_key(*key));
            let absent = Vec::from_iter(absent.map(Vec::as_slice));
            let (target, devices) = (gpu_of(id), devices_of(&gpu_of(id)));
            let gaps = Vec::from_iter(devices.iter().filter_map(|device| {
                let usable = Vec::from_iter(supplied.iter().filter(|(other, _)| other.may_serve(device)));
                let gap = absent.iter().copied().filter(|key| !usable.iter().any(|(_, keys)| keys.contains(key)));
                Some((device, describe_keys(&Vec::from_iter(gap))?))
            }));
            if let Some((device, keys)) = gaps.first() {
                let gpu = if gaps.len() == devices.len() { &target } else { device };
                report.add_errors(&location, [format!("no code for {gpu} under {keys}")]);
            } else if let Some(keys) = describe_keys(&absent)
                && devices.iter().any(|device| is_best(&target, device))
            {
                let message = format!(
                    "no code for {target} under {keys}; another archive has it, but ROCm 7.14 reads only this one"
                );
                match runtime.must_load_with_first_kpack_loader() {
                    true => report.add_errors(&location, [message]),
                    false => report.add_warnings(&location, [message]),
                }
            }
        }
    }
}

/// Returns `None` for no keys.
fn describe_keys(keys: &[&[u8]]) -> Option<String> {
    let (first, rest) = keys.split_first()?;
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    Some(format!("the key {}{more}", first.escape_ascii()))
}
