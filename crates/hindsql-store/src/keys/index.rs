//! A hash table from key to row, built by every core at once.
//!
//! The keys stay in their Arrow arrays, in *segments*. An entry is one word: 24 bits of the hash,
//! and the key's segment and row. Work goes in short strides whose first pass only touches the
//! entries that the second will need, so that cache misses overlap instead of queueing.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::internal_err;
use datafusion::error::Result;

use super::Comparable;
use super::comparable::NEIGHBOUR_MASK;
use crate::tasks::map_in_parallel;

const ROW_BITS: u32 = 20;
const SLOT_BITS: u32 = 40;
const SLOT_MASK: u64 = (1 << SLOT_BITS) - 1;
const EMPTY: u64 = 0;
const STRIDE: usize = 256;
/// The memory that the table takes for each key.
pub(super) const BYTES_PER_KEY: usize = 14;

/// A row of a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u64);

impl Slot {
    pub(super) fn new(segment: usize, row: usize) -> Self {
        Self(((segment as u64) << ROW_BITS) | row as u64)
    }

    /// The segment's position in the list that the index was built from.
    pub fn segment(self) -> usize {
        (self.0 >> ROW_BITS) as usize
    }

    /// The row in that segment.
    pub fn row(self) -> usize {
        (self.0 & ((1 << ROW_BITS) - 1)) as usize
    }
}

/// See the module's notes.
#[derive(Debug)]
pub struct KeyIndex {
    entries: Vec<AtomicU64>,
    /// How far to move on a collision: past a whole run of neighbours, if keys come in runs.
    step: usize,
    segments: Vec<Comparable>,
}

/// The high bits of an entry. Never zero, so that no entry is `EMPTY`.
fn tag(hash: u64) -> u64 {
    (hash >> NEIGHBOUR_MASK.count_ones() | 1) << SLOT_BITS
}

impl KeyIndex {
    /// Indexes each segment's rows, or those that its mask has set. Also returns the rows that were
    /// left out because their key was already there.
    pub async fn build(
        segments: Vec<(Comparable, Option<BooleanBuffer>)>,
        workers: usize,
    ) -> Result<(Arc<Self>, Vec<Slot>)> {
        if segments.len() >> (SLOT_BITS - ROW_BITS) > 0
            || segments.iter().any(|(keys, _)| keys.rows() >> ROW_BITS > 0)
        {
            return internal_err!("too many keys for one index");
        }
        let count = |(keys, live): &(Comparable, Option<BooleanBuffer>)| {
            live.as_ref().map_or(keys.rows(), BooleanBuffer::count_set_bits)
        };
        let keys: usize = segments.iter().map(count).sum();
        let (segments, masks): (Vec<_>, Vec<_>) = segments.into_iter().unzip();
        let step = if segments.first().is_some_and(Comparable::keeps_neighbours) { 67 } else { 1 };
        // With a length that the prime step does not divide, probing reaches every entry.
        let length = (keys * BYTES_PER_KEY / size_of::<u64>() + STRIDE).next_multiple_of(step) + 1;
        let entries = std::iter::repeat_with(AtomicU64::default).take(length).collect();
        let index = Arc::new(Self { entries, step, segments });

        let shared = Arc::clone(&index);
        let insert = move |(segment, live): (usize, Option<BooleanBuffer>)| {
            std::future::ready(Ok(shared.insert(segment, live.as_ref())))
        };
        let duplicates =
            map_in_parallel(masks.into_iter().enumerate().collect(), workers, insert).await?;
        Ok((index, duplicates.concat()))
    }

    fn home(&self, hash: u64) -> usize {
        let homes = (self.entries.len() - NEIGHBOUR_MASK as usize) as u128;
        ((u128::from(hash & !NEIGHBOUR_MASK) * homes) >> 64) as usize
            + (hash & NEIGHBOUR_MASK) as usize
    }

    fn after(&self, place: usize) -> usize {
        let next = place + self.step;
        next.checked_sub(self.entries.len()).unwrap_or(next)
    }

    fn touch(&self, hashes: &[u64]) {
        black_box(
            hashes.iter().fold(0, |all, &hash| all ^ self.entries[self.home(hash)].load(Relaxed)),
        );
    }

    fn holds(&self, entry: u64, hash: u64, keys: &Comparable, row: usize) -> bool {
        let slot = Slot(entry & SLOT_MASK);
        entry & !SLOT_MASK == tag(hash)
            && keys.row_equals(row, &self.segments[slot.segment()], slot.row())
    }

    fn insert(&self, segment: usize, live: Option<&BooleanBuffer>) -> Vec<Slot> {
        let keys = &self.segments[segment];
        let mut duplicates = Vec::new();
        for (stride, hashes) in keys.hashes().chunks(STRIDE).enumerate() {
            self.touch(hashes);
            for (row, &hash) in (stride * STRIDE..).zip(hashes) {
                if live.is_some_and(|live| !live.value(row)) {
                    continue;
                }
                let (slot, mut place) = (Slot::new(segment, row), self.home(hash));
                loop {
                    let entry = &self.entries[place];
                    let taken = match entry.load(Relaxed) {
                        EMPTY => entry
                            .compare_exchange(EMPTY, tag(hash) | slot.0, Relaxed, Relaxed)
                            .err(),
                        taken => Some(taken),
                    };
                    match taken {
                        Some(taken) if self.holds(taken, hash, keys, row) => {
                            break duplicates.push(slot);
                        }
                        Some(_) => place = self.after(place),
                        None => break,
                    }
                }
            }
        }
        duplicates
    }

    /// The first entry from the hash's home on that `accept` takes.
    fn probe(&self, hash: u64, accept: impl Fn(u64) -> bool) -> Option<Slot> {
        let mut place = self.home(hash);
        loop {
            match self.entries[place].load(Relaxed) {
                entry if accept(entry) => return Some(Slot(entry & SLOT_MASK)),
                EMPTY => return None,
                _ => place = self.after(place),
            }
        }
    }

    /// Splits the rows of `keys` into those found, each with where, and the rest.
    pub fn find(&self, keys: &Comparable) -> Result<(Vec<(u32, Slot)>, Vec<u32>)> {
        if self.segments.is_empty() {
            return Ok((Vec::new(), (0..keys.rows() as u32).collect()));
        }
        let hashes = keys.hashes();
        let (mut found, mut absent) = (Vec::with_capacity(hashes.len()), Vec::new());
        for (stride, hashes) in (0_u32..).zip(hashes.chunks(STRIDE)) {
            self.touch(hashes);
            for (row, &hash) in (stride * STRIDE as u32..).zip(hashes) {
                match self.probe(hash, |entry| entry & !SLOT_MASK == tag(hash)) {
                    Some(slot) => found.push((row, slot)),
                    None => absent.push(row),
                }
            }
        }

        let mut equal = vec![true; found.len()];
        keys.compare(&self.segments.iter().map(Some).collect::<Vec<_>>(), &found, &mut equal)?;
        if equal.contains(&false) {
            // Another key had the same tag: look further, comparing as we go.
            let mut equal = equal.into_iter();
            found.retain_mut(|(row, slot)| {
                let hash = hashes[*row as usize];
                let look =
                    || self.probe(hash, |entry| self.holds(entry, hash, keys, *row as usize));
                let right = if equal.next() == Some(true) { Some(*slot) } else { look() };
                right
                    .map(|right| *slot = right)
                    .or_else(|| {
                        absent.push(*row);
                        None
                    })
                    .is_some()
            });
            absent.sort_unstable();
        }
        Ok((found, absent))
    }
}
