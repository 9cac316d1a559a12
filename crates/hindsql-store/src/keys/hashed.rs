//! A hash table from key to row, built by every core at once.
//!
//! A bucket is one cache line of eight entries, filled from the front; a full one overflows into
//! the next. An entry is 24 bits of the hash, and the key's [`Slot`]. So a lookup is nearly always
//! one cache miss and no unpredictable branch, and the misses of many lookups are taken together.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;

use super::gather::{STRIDE, warm};
use super::index::{BYTES_PER_KEY, SLOT_BITS};
use super::{Comparable, Keys, Lookup, Slot};
use crate::tasks::map_in_parallel;

const SLOT_MASK: u64 = (1 << SLOT_BITS) - 1;
const EMPTY: u64 = 0;
const BUCKET: usize = 8;

type Bucket = [AtomicU64; BUCKET];

#[derive(Debug)]
pub(super) struct HashIndex {
    entries: Vec<AtomicU64>,
    /// The entries before the first that starts a cache line.
    unaligned: usize,
    segments: Vec<Comparable>,
}

/// The high bits of an entry. Never zero, so that no entry is `EMPTY`.
fn tag(hash: u64) -> u64 {
    (hash | 1) << SLOT_BITS
}

/// How many of the bucket's entries are taken, and one that has the tag, or else `EMPTY`.
fn survey(bucket: &Bucket, tag: u64) -> (usize, u64) {
    let (mut empty, mut found) = (1_u32 << BUCKET, EMPTY);
    for (place, entry) in bucket.iter().map(|entry| entry.load(Relaxed)).enumerate() {
        found = std::hint::select_unpredictable(entry & !SLOT_MASK == tag, entry, found);
        empty |= u32::from(entry == EMPTY) << place;
    }
    // Up to the first seen empty: another task may have filled it, and later ones, meanwhile.
    (empty.trailing_zeros() as usize, found)
}

fn home(buckets: &[Bucket], hash: u64) -> usize {
    ((u128::from(hash) * buckets.len() as u128) >> 64) as usize
}

/// The home bucket of each hash, brought into the cache.
fn homes<'a>(buckets: &'a [Bucket], hashes: &[u64]) -> [&'a Bucket; STRIDE] {
    let mut homes = [&buckets[0]; STRIDE];
    homes
        .iter_mut()
        .zip(hashes)
        .for_each(|(bucket, &hash)| *bucket = &buckets[home(buckets, hash)]);
    warm(&homes[..hashes.len()], |bucket| bucket[0].load(Relaxed));
    homes
}

impl HashIndex {
    /// Also returns the rows that were left out because their key was already there.
    pub async fn build(segments: Vec<Keys>, workers: usize) -> Result<(Arc<Self>, Vec<Slot>)> {
        let keys: usize = segments.iter().map(Keys::count).sum();
        let (segments, masks): (Vec<_>, Vec<_>) =
            segments.into_iter().map(|keys| (keys.values, keys.live)).unzip();
        // Collected in place, so that pages are zeroed by whichever task first touches them.
        let length = keys * BYTES_PER_KEY / size_of::<u64>() + 3 * BUCKET;
        let entries: Vec<_> = vec![EMPTY; length].into_iter().map(AtomicU64::new).collect();
        let unaligned = entries.as_ptr().align_offset(size_of::<Bucket>()) % BUCKET;
        let index = Arc::new(Self { entries, unaligned, segments });

        let shared = Arc::clone(&index);
        let insert = move |(segment, live): (usize, Option<BooleanBuffer>)| {
            std::future::ready(Ok(shared.insert(segment, live.as_ref())))
        };
        let duplicates =
            map_in_parallel(masks.into_iter().enumerate().collect(), workers, insert).await?;
        Ok((index, duplicates.concat()))
    }

    fn buckets(&self) -> &[Bucket] {
        self.entries[self.unaligned..].as_chunks().0
    }

    /// The entries that a key with this hash may be in, in order. Some are always empty.
    fn chain(&self, hash: u64) -> impl Iterator<Item = &AtomicU64> {
        let (before, after) = self.buckets().split_at(home(self.buckets(), hash));
        after.as_flattened().iter().chain(before.as_flattened())
    }

    fn holds(&self, entry: u64, hash: u64, keys: &Comparable, row: usize) -> bool {
        let slot = Slot(entry & SLOT_MASK);
        entry & !SLOT_MASK == tag(hash)
            && keys.is_same(row, &self.segments[slot.segment()], slot.row())
    }

    fn insert(&self, segment: usize, live: Option<&BooleanBuffer>) -> Vec<Slot> {
        let (keys, mut duplicates) = (&self.segments[segment], Vec::new());
        let claim = |entry: &AtomicU64, own| entry.compare_exchange(EMPTY, own, Relaxed, Relaxed);
        for (first, hashes) in (0..).step_by(STRIDE).zip(keys.hashes().chunks(STRIDE)) {
            for ((row, &hash), bucket) in (first..).zip(hashes).zip(homes(self.buckets(), hashes)) {
                if live.is_some_and(|live| !live.value(row)) {
                    continue;
                }
                let own = tag(hash) | Slot::new(segment, row).0;
                // Winning the first free entry proves that the survey saw every one before it.
                if let (taken @ ..BUCKET, EMPTY) = survey(bucket, tag(hash))
                    && claim(&bucket[taken], own).is_ok()
                {
                    continue;
                }
                for entry in self.chain(hash) {
                    let held = entry.load(Relaxed);
                    match if held == EMPTY { claim(entry, own) } else { Err(held) } {
                        Err(held) if self.holds(held, hash, keys, row) => {
                            duplicates.push(Slot::new(segment, row))
                        }
                        Err(_) => continue,
                        Ok(_) => {}
                    }
                    break;
                }
            }
        }
        duplicates
    }

    /// The first entry in the hash's chain that `accept` takes.
    fn search(&self, hash: u64, accept: impl Fn(u64) -> bool) -> Option<Slot> {
        let mut taken =
            self.chain(hash).map(|entry| entry.load(Relaxed)).take_while(|&entry| entry != EMPTY);
        taken.find(|&entry| accept(entry)).map(|entry| Slot(entry & SLOT_MASK))
    }

    pub fn find(&self, keys: &Comparable) -> Result<Lookup> {
        let hashes = keys.hashes();
        let (mut found, mut absent) = (Vec::with_capacity(hashes.len()), Vec::new());
        for (first, hashes) in (0_u32..).step_by(STRIDE).zip(hashes.chunks(STRIDE)) {
            for ((row, &hash), bucket) in (first..).zip(hashes).zip(homes(self.buckets(), hashes)) {
                let candidate = match survey(bucket, tag(hash)) {
                    (BUCKET, EMPTY) => self.search(hash, |entry| entry & !SLOT_MASK == tag(hash)),
                    (_, EMPTY) => None,
                    (_, entry) => Some(Slot(entry & SLOT_MASK)),
                };
                match candidate {
                    Some(slot) => found.push((row, slot)),
                    None => absent.push(row),
                }
            }
        }

        let mut equal = vec![true; found.len()];
        let segments: Vec<_> = self.segments.iter().map(Some).collect();
        keys.compare((&segments, 0), &found, &mut equal)?;
        if equal.contains(&false) {
            for ((row, slot), is_equal) in std::mem::take(&mut found).into_iter().zip(equal) {
                // If another key had the same tag, look again, comparing on the way.
                let hash = hashes[row as usize];
                let look =
                    || self.search(hash, |entry| self.holds(entry, hash, keys, row as usize));
                match is_equal.then_some(slot).or_else(look) {
                    Some(slot) => found.push((row, slot)),
                    None => absent.push(row),
                }
            }
            absent.sort_unstable();
        }
        Ok(Lookup { found, absent })
    }
}
