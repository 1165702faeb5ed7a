//! Which code the HIP runtime picks for a device.
//!
//! A device reports its processor and a value for each feature that the processor has, as in `gfx90a:sramecc+:xnack-`.
//! Code runs there if it is for that processor or its generic target, and sets no feature the other way.

use std::cmp::Reverse;

use crate::formats::gpu::{Gpu, Processor};

const FEATURES: [&str; 2] = ["sramecc", "xnack"];

/// Returns every device that a target covers. A processor that is not in the table stands for itself.
pub fn devices_of(target: &Gpu) -> Vec<Gpu> {
    let Some(named) = Processor::named(&target.processor) else { return vec![target.clone()] };
    let mut all = Vec::new();
    for processor in Processor::all().iter().filter(|processor| named.covers(processor)) {
        let mut devices = vec![Gpu { processor: processor.name.to_owned(), features: Vec::new() }];
        for feature in FEATURES.into_iter().filter(|feature| processor.has_choice_of(feature)) {
            let set = |device: &Gpu, sign| {
                let features = device.features.iter().cloned().chain([format!("{feature}{sign}")]).collect();
                Gpu { features, ..device.clone() }
            };
            devices = devices.iter().flat_map(|device| ['+', '-'].map(|sign| set(device, sign))).collect();
        }
        all.extend(devices.into_iter().filter(|device| !device.is_generic() && target.may_serve(device)));
    }
    all
}

/// Returns `None` if code for `target` does not run on `device`. The runtime picks the code with the lowest rank.
pub fn rank_on(target: &Gpu, device: &Gpu) -> Option<impl Ord + use<>> {
    (target.is_specific() && target.may_serve(device)).then(|| (target.is_generic(), Reverse(target.features.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn devices(target: &str) -> Vec<String> {
        devices_of(&target.parse().unwrap()).iter().map(Gpu::to_string).collect()
    }

    #[test]
    fn a_target_covers_each_processor_and_mode_that_it_leaves_open() {
        assert_eq!(devices("gfx1100"), ["gfx1100"]);
        assert_eq!(devices("gfx90a:xnack-"), ["gfx90a:sramecc+:xnack-", "gfx90a:sramecc-:xnack-"]);
        assert_eq!(devices("gfx12-generic"), ["gfx1200", "gfx1201"]);
        assert_eq!(devices("gfx9999"), ["gfx9999"]);
    }
}
