//! The order of LLVM's `StringMap`, in which its bundler lists entries and tries them against requests.

use xxhash_rust::xxh3::xxh3_64;

/// Returns `items` in the order of LLVM's hash table. If two have the same key, the later one stays.
pub fn llvm_order<T>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> &str) -> Vec<T> {
    let insert = |slots: &mut Vec<Option<T>>, item: T| {
        let mut index = xxh3_64(key(&item).as_bytes()) as usize % slots.len();
        for step in 1.. {
            if slots[index].as_ref().is_none_or(|other| key(other) == key(&item)) {
                break;
            }
            index = (index + step) % slots.len();
        }
        slots[index].replace(item).is_none()
    };
    let empty = |size| std::iter::repeat_with(|| None).take(size).collect::<Vec<_>>();
    let mut slots = empty(16);
    let mut count = 0;
    for item in items {
        count += usize::from(insert(&mut slots, item));
        if count * 4 > slots.len() * 3 {
            let larger = empty(slots.len() * 2);
            for item in std::mem::replace(&mut slots, larger).into_iter().flatten() {
                insert(&mut slots, item);
            }
        }
    }
    slots.into_iter().flatten().collect()
}
