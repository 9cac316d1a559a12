//! The right side of an `ASOF JOIN`, by key and then by time.
//!
//! The index gives one row of each key. Most keys of a history have no other, and that row is tested
//! as it lies. The rows of the rest are sorted into *runs*, which are searched by halving.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanBufferBuilder, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::{take, take_arrays};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use hindsql_store::keys::{Comparable, KeyIndex, Keys};

/// About the most memory that a row takes here, beside its values.
pub(super) const BYTES_PER_ROW: usize = 32;

pub(super) struct Timelines {
    index: KeyIndex,
    times: Comparable,
    /// A bit for each row that stands for a run, and how many are set before each word of them.
    has_run: BooleanBuffer,
    runs_before: Vec<u32>,
    /// Where each run starts among the sorted rows, and then their number.
    run_starts: Vec<u32>,
    sorted_rows: UInt32Array,
    sorted_times: Comparable,
}

impl Timelines {
    /// No time may be NULL.
    pub async fn new(keys: &[ArrayRef], times: &ArrayRef, workers: usize) -> Result<Self> {
        let (index, repeated) = KeyIndex::build(Keys::in_segments(keys)?, workers).await?;
        let repeated: UInt32Array = repeated.iter().map(|slot| slot.number()).collect();
        let found = index.find(&Comparable::new(&take_arrays(keys, &repeated, None)?)?)?.found;
        let mut heads: Vec<_> = found.into_iter().map(|(_, head)| head.number()).collect();

        let mut has_run = BooleanBufferBuilder::new(times.len());
        has_run.append_n(times.len().next_multiple_of(64), false);
        heads.iter().for_each(|&head| has_run.set_bit(head as usize, true));
        let has_run = has_run.finish();
        let mut rows = repeated.values().to_vec();
        rows.extend(has_run.set_indices_u32());
        heads.extend(has_run.set_indices_u32());

        let (rows, heads) = (UInt32Array::from(rows), UInt32Array::from(heads));
        let order = [Arc::new(heads.clone()), take(times, &rows, None)?];
        let order = Comparable::new(&order)?.sorted_rows();
        let head_at = |at: usize| heads.value(order[at] as usize);
        let starts = (0..order.len()).filter(|&at| at == 0 || head_at(at) != head_at(at - 1));
        let sorted_rows: UInt32Array = order.iter().map(|&at| rows.value(at as usize)).collect();
        let counts = has_run.bit_chunks().iter().map(u64::count_ones);
        Ok(Self {
            index,
            times: Comparable::new(std::slice::from_ref(times))?,
            runs_before: counts
                .scan(0, |all, own| Some(std::mem::replace(all, *all + own)))
                .collect(),
            has_run,
            run_starts: starts.chain([order.len()]).map(|at| at as u32).collect(),
            sorted_times: Comparable::new(&[take(times, &sorted_rows, None)?])?,
            sorted_rows,
        })
    }

    fn run_of(&self, head: usize) -> Range<usize> {
        let word = self.has_run.inner().typed_data::<u64>()[head / 64].to_le();
        let run =
            (self.runs_before[head / 64] + (word & ((1 << (head % 64)) - 1)).count_ones()) as usize;
        self.run_starts[run] as usize..self.run_starts[run + 1] as usize
    }

    /// For each left row, the nearest row for which `left time <order> right time` holds, or NULL.
    pub fn nearest(
        &self,
        keys: &[ArrayRef],
        times: &ArrayRef,
        order: Operator,
    ) -> Result<UInt32Array> {
        let mut found = self.index.find(&Comparable::new(keys)?)?.found;
        if let Some(nulls) = times.logical_nulls() {
            found.retain(|(row, _)| nulls.is_valid(*row as usize));
        }
        let found = found.into_iter().map(|(row, head)| (row as usize, head.number() as usize));
        let (own, rows) = (Comparable::new(std::slice::from_ref(times))?, times.len());
        Ok(match (self.times.ranks(), self.sorted_times.ranks(), own.ranks()) {
            (Some(lying), Some(sorted), Some(own)) => self.search(
                (found, rows, order),
                |at, row| lying.of(at).cmp(&own.of(row)),
                |at, row| sorted.of(at).cmp(&own.of(row)),
            ),
            _ => self.search(
                (found, rows, order),
                |at, row| self.times.order(at, &own, row),
                |at, row| self.sorted_times.order(at, &own, row),
            ),
        })
    }

    /// `lying` and `sorted` compare the time of a right row, or of a sorted one, with a left row's.
    fn search(
        &self,
        (found, rows, order): (impl Iterator<Item = (usize, usize)>, usize, Operator),
        lying: impl Fn(usize, usize) -> Ordering,
        sorted: impl Fn(usize, usize) -> Ordering,
    ) -> UInt32Array {
        // The answer is the last row before a cut in time, or the first after it.
        let looks_back = matches!(order, Operator::Gt | Operator::GtEq);
        let cut = if matches!(order, Operator::GtEq | Operator::Lt) {
            Ordering::Equal
        } else {
            Ordering::Less
        };
        let (mut nearest, mut is_found, mut in_runs) =
            (vec![0; rows], vec![false; rows], Vec::new());
        // Without branches on what is loaded, so that the cache misses overlap.
        for (row, head) in found {
            (nearest[row], is_found[row]) = (head as u32, (lying(head, row) <= cut) == looks_back);
            if self.has_run.value(head) {
                in_runs.push((row, head));
            }
        }
        let in_runs: Vec<_> =
            in_runs.into_iter().map(|(row, head)| (row, self.run_of(head))).collect();
        for (row, run) in in_runs {
            let (mut after, mut left) = (run.start, run.len());
            while left > 1 {
                let half = left / 2;
                after = std::hint::select_unpredictable(
                    sorted(after + half, row) <= cut,
                    after + half,
                    after,
                );
                left -= half;
            }
            after += usize::from(sorted(after, row) <= cut);
            let at = after.wrapping_sub(looks_back.into());
            is_found[row] = run.contains(&at);
            nearest[row] = self.sorted_rows.value(at.clamp(run.start, run.end - 1));
        }
        UInt32Array::new(nearest.into(), Some(NullBuffer::from(is_found)))
    }
}
