//! Reading scattered memory quickly.
//!
//! A core overlaps only the cache misses that fall within a few hundred instructions of each
//! other. So addresses are worked out first, and a loop that does nothing else then loads them.

use super::Slot;

/// Few enough that what one stride loads is still in the first-level cache when it is used.
pub(super) const STRIDE: usize = 128;

/// Brings what `read` reads of each item into the cache.
pub(super) fn warm<T>(items: &[T], read: impl Fn(&T) -> u64) {
    std::hint::black_box(items.iter().fold(0, |all, item| all ^ read(item)));
}

/// The value at each pair's slot; the default after the last. There are at most [`STRIDE`] pairs.
pub(super) fn gather<T: Copy + Default>(segments: &[&[T]], pairs: &[(u32, Slot)]) -> [T; STRIDE] {
    let unused = T::default();
    let mut places = [&unused; STRIDE];
    places
        .iter_mut()
        .zip(pairs)
        .for_each(|(place, (_, slot))| *place = &segments[slot.segment()][slot.row()]);
    let mut values = [unused; STRIDE];
    values
        .iter_mut()
        .zip(std::hint::black_box(&places))
        .for_each(|(value, place)| *value = **place);
    values
}
