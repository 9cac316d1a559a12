//! An index of whole numbers that nearly fill their range: entry `key - least` says where `key` is.
//!
//! Different keys never share an entry, so nothing is hashed or compared, and tasks fill it with
//! plain stores. Where two rows have one key the later store wins, which leaves too few entries
//! filled; a second pass then finds the losers.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::error::Result;

use super::index::BYTES_PER_KEY;
use super::{Comparable, Keys, Lookup, Slot};
use crate::tasks::map_in_parallel;

#[derive(Debug)]
pub(super) struct DenseIndex {
    least: u64,
    /// Zero, or the segment's position plus one, and below that `row_bits` of row.
    entries: Vec<AtomicU32>,
    row_bits: u32,
}

/// `work` on every segment and its position, in parallel.
async fn each_segment<T: Send + 'static>(
    segments: &[Keys],
    workers: usize,
    work: impl Fn(usize, &Keys) -> T + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let work = move |(position, keys): (usize, Keys)| std::future::ready(Ok(work(position, &keys)));
    map_in_parallel(segments.iter().cloned().enumerate().collect(), workers, work).await
}

impl DenseIndex {
    /// `None` if the keys are not of this kind. Otherwise also the rows that repeat a key.
    pub async fn build(
        segments: &[Keys],
        workers: usize,
    ) -> Result<Option<(Arc<Self>, Vec<Slot>)>> {
        let longest = segments.iter().map(|keys| keys.values.rows()).max().unwrap_or(0);
        let row_bits = longest.next_power_of_two().trailing_zeros();
        let fits = segments.len() as u64 >> (u32::BITS - row_bits) == 0;
        if !fits
            || !segments
                .iter()
                .all(|keys| keys.values.is_one_word() && keys.values.nulls(0).is_none())
        {
            return Ok(None);
        }
        let widen =
            |(least, most): (i64, i64), (low, high): (i64, i64)| (least.min(low), most.max(high));
        let range_of = move |_, keys: &Keys| {
            keys.values
                .words(0)
                .iter()
                .map(|key| (key.cast_signed(), key.cast_signed()))
                .fold((i64::MAX, i64::MIN), widen)
        };
        let (least, most) = each_segment(segments, workers, range_of)
            .await?
            .into_iter()
            .fold((i64::MAX, i64::MIN), widen);
        let count: usize = segments.iter().map(Keys::count).sum();
        if most.abs_diff(least) >= (count * BYTES_PER_KEY / size_of::<u32>()) as u64 {
            return Ok(None);
        }

        // Collected in place, so that pages are zeroed by whichever task first touches them.
        let entries =
            vec![0; most.abs_diff(least) as usize + 1].into_iter().map(AtomicU32::new).collect();
        let index = Arc::new(Self { least: least.cast_unsigned(), entries, row_bits });
        let shared = Arc::clone(&index);
        each_segment(segments, workers, move |segment, keys| {
            shared.visit(segment, keys, |_, own, entry| entry.store(own, Relaxed))
        })
        .await?;
        if index.entries.iter().filter(|entry| entry.load(Relaxed) != 0).count() == count {
            return Ok(Some((index, Vec::new())));
        }
        let shared = Arc::clone(&index);
        let overwritten = move |segment, keys: &Keys| {
            let mut rows = Vec::new();
            shared.visit(segment, keys, |row, own, entry| {
                if entry.load(Relaxed) != own {
                    rows.push(Slot::new(segment, row));
                }
            });
            rows
        };
        Ok(Some((index, each_segment(segments, workers, overwritten).await?.concat())))
    }

    /// Calls `visit` with each live row, the entry that would name it, and its key's entry.
    fn visit(&self, segment: usize, keys: &Keys, mut visit: impl FnMut(usize, u32, &AtomicU32)) {
        let (words, first) = (keys.values.words(0), (segment as u32 + 1) << self.row_bits);
        let (entries, least) = (&self.entries[..], self.least);
        keys.for_each_live_row(|row| {
            visit(row, first | row as u32, &entries[words[row].wrapping_sub(least) as usize])
        });
    }

    pub fn find(&self, keys: &Comparable) -> Lookup {
        let (entries, least, row_bits) = (&self.entries[..], self.least, self.row_bits);
        let nulls = keys.nulls(0);
        let (mut found, mut absent) = (Vec::with_capacity(keys.rows()), Vec::new());
        for (row, key) in (0_u32..).zip(keys.words(0)) {
            let entry =
                usize::try_from(key.wrapping_sub(least)).ok().and_then(|place| entries.get(place));
            let entry = entry.map_or(0, |entry| entry.load(Relaxed)) as usize;
            if entry == 0 || nulls.is_some_and(|nulls| nulls.is_null(row as usize)) {
                absent.push(row);
            } else {
                found
                    .push((row, Slot::new((entry >> row_bits) - 1, entry & ((1 << row_bits) - 1))));
            }
        }
        Lookup { found, absent }
    }
}
