//! Finding keys in one decoded page.
//!
//! Pages are many and each is asked for a few keys, so the cost is in cache misses. Both ways here
//! take a few for each key, in loops that let them overlap, where a binary search takes a dozen
//! one after another.

use std::sync::OnceLock;

use datafusion::error::Result;

use super::PAGE_ROWS;
use crate::keys::{Comparable, Ranks, Slot};

const SLOTS: usize = 2 * PAGE_ROWS;
const ROW_BITS: u32 = PAGE_ROWS.trailing_zeros();
/// The memory that a page's hash table takes.
pub(super) const TABLE_BYTES: usize = SLOTS * size_of::<u32>();

/// The keys or the versions of a page's rows.
#[derive(Debug)]
pub(super) struct Page {
    pub values: Comparable,
    /// Zero, or some bits of a key's hash above its row.
    table: OnceLock<Vec<u32>>,
}

fn home(hash: u64) -> usize {
    hash as usize % SLOTS
}

fn tag(hash: u64) -> u32 {
    ((hash >> 32) as u32 | 1) << ROW_BITS
}

impl Page {
    pub fn new(values: Comparable) -> Self {
        Self { values, table: OnceLock::new() }
    }

    /// Gives `found` each of `rows` whose key is here, and its place. The keys, of which these are
    /// the `ranks`, must differ only in their last part, a whole number.
    pub fn find_by_rank(
        &self,
        (rows, ranks): (&[u32], Ranks),
        rows_per_key: f64,
        mut found: impl FnMut(u32, usize),
    ) {
        const ROUNDS: usize = 3;
        let Some(own) = self.values.ranks() else { return };
        let last = self.values.rows() as i64 - 1;
        let mut guesses: Vec<_> = rows.iter().map(|&row| (ranks.of(row as usize), 0)).collect();
        // Each round corrects the last by the key found there.
        for _ in 0..ROUNDS {
            for (rank, guess) in &mut guesses {
                let short = rank.wrapping_sub(own.of(*guess)).cast_signed() as f64 * rows_per_key;
                *guess = (short as i64).saturating_add(*guess as i64).clamp(0, last) as usize;
            }
        }
        for (&row, (rank, guess)) in rows.iter().zip(guesses) {
            let place = own.seek_near(guess, rank);
            if place < self.values.rows() && own.of(place) == rank {
                found(row, place);
            }
        }
    }

    /// The same for any `keys`, by their `hashes`. Those only find candidates.
    pub fn find_by_hash(
        &self,
        rows: &[u32],
        (keys, hashes): (&Comparable, &[u64]),
        mut found: impl FnMut(u32, usize),
    ) -> Result<()> {
        let table = self.table.get_or_init(|| self.build_table());
        let firsts: Vec<_> = rows.iter().map(|&row| table[home(hashes[row as usize])]).collect();
        let mut candidates = Vec::new();
        for (&row, mut entry) in rows.iter().zip(firsts) {
            let (hash, mut slot) = (hashes[row as usize], home(hashes[row as usize]));
            while entry != 0 {
                if entry ^ tag(hash) < PAGE_ROWS as u32 {
                    candidates.push((row, Slot::new(0, entry as usize % PAGE_ROWS)));
                }
                slot = (slot + 1) % SLOTS;
                entry = table[slot];
            }
        }
        if !candidates.is_empty() {
            let mut equal = vec![true; candidates.len()];
            keys.compare((&[Some(&self.values)], 0), &candidates, &mut equal)?;
            let matches = candidates.into_iter().zip(equal).filter(|(_, is_equal)| *is_equal);
            matches.for_each(|((row, slot), _)| found(row, slot.row()));
        }
        Ok(())
    }

    fn build_table(&self) -> Vec<u32> {
        let mut table = vec![0; SLOTS];
        for (row, hash) in (0..).zip(self.values.hashes()) {
            let mut slot = home(hash);
            while table[slot] != 0 {
                slot = (slot + 1) % SLOTS;
            }
            table[slot] = tag(hash) | row;
        }
        table
    }
}
