//! One pass of incoming rows over stored rows that fit in memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::util::bit_iterator::BitIndexIterator;
use datafusion::common::exec_err;
use datafusion::error::Result;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::gather::{STRIDE, gather};
use super::pile::Pile;
use super::segment::Segment;
use super::{Comparable, Duplicates, KeyIndex, KeyMatcher, Keys, Lookup, Outcome, Slot, key_text};
use crate::RowId;
use crate::tasks::in_parallel;
use crate::write::ROW_GROUP_ROWS;

/// A segment's values are dropped when each task has handled this many batches without them.
const IDLE_BATCHES: u64 = 16;

/// Decides what becomes of incoming rows. Each task has its own.
pub trait MatchHandler: Send + 'static {
    /// Takes one batch of incoming rows, with what they matched.
    fn handle(
        &mut self,
        batch: &RecordBatch,
        matches: &Matches<'_>,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// What the rows of one incoming batch matched.
#[derive(Debug)]
pub struct Matches<'a> {
    /// The key of each row.
    pub keys: Vec<ArrayRef>,
    /// The rows that matched nothing, ascending.
    pub unmatched: Vec<u32>,
    pairs: Vec<Vec<(u32, Slot)>>,
    segments: &'a [Segment],
    values: Vec<Option<Arc<Comparable>>>,
}

impl Matches<'_> {
    /// The rows that matched a stored row of this side, ascending, each with that row.
    pub fn pairs(&self, side: usize) -> &[(u32, Slot)] {
        &self.pairs[side]
    }

    /// Where a matched row is stored.
    pub fn row_id(&self, slot: Slot) -> RowId {
        self.segments[slot.segment()].row_id(slot.row())
    }

    /// For each of the side's pairs, one 64-bit value of the stored row.
    pub fn stored_words(&self, side: usize, column: usize) -> Vec<i64> {
        let words: Vec<_> =
            self.values.iter().map(|v| v.as_ref().map_or(&[][..], |v| v.words(column))).collect();
        let mut stored = Vec::with_capacity(self.pairs[side].len());
        for pairs in self.pairs[side].chunks(STRIDE) {
            stored
                .extend(gather(&words, pairs)[..pairs.len()].iter().map(|word| word.cast_signed()));
        }
        stored
    }

    /// One 64-bit value of a matched row.
    pub fn stored_word(&self, slot: Slot, column: usize) -> i64 {
        self.values[slot.segment()]
            .as_ref()
            .map_or(0, |values| values.words(column)[slot.row()].cast_signed())
    }

    /// One text value of a matched row.
    pub fn stored_bytes(&self, slot: Slot, column: usize) -> &[u8] {
        self.values[slot.segment()].as_ref().map_or(&[], |values| values.bytes(column, slot.row()))
    }

    /// For each of the side's pairs, whether `incoming` equals the stored row's values from `first` on.
    pub fn equal_values(
        &self,
        (side, first): (usize, usize),
        incoming: &[ArrayRef],
    ) -> Result<Vec<bool>> {
        let of_side = self.segments.iter().zip(&self.values);
        let stored: Vec<_> =
            of_side.map(|(s, values)| values.as_deref().filter(|_| s.side == side)).collect();
        let mut equal = vec![true; self.pairs[side].len()];
        Comparable::new(incoming)?.compare((&stored, first), &self.pairs[side], &mut equal)?;
        Ok(equal)
    }
}

pub(super) struct Pass {
    matcher: Arc<KeyMatcher>,
    segments: Vec<Segment>,
    /// Each segment's side, and its first byte in a task's record of the rows it has matched.
    places: Vec<(usize, usize)>,
    record_bytes: usize,
    index: KeyIndex,
    /// The incoming keys that match no stored row, kept so as to find duplicates among them.
    new_keys: Pile,
    batches: AtomicU64,
    workers: usize,
}

/// What one task has matched. Sharing this would have the cores fight over its cache lines.
struct Seen {
    bits: Vec<u8>,
    duplicates: Duplicates,
}

impl Pass {
    pub async fn index(
        matcher: Arc<KeyMatcher>,
        segments: Vec<Segment>,
        new_keys: Pile,
        workers: usize,
    ) -> Result<Arc<Self>> {
        let keys = segments
            .iter()
            .map(|s| Ok(Keys { values: Comparable::new(&s.keys)?, live: s.live.clone() }));
        let (index, repeated) = KeyIndex::build(keys.collect::<Result<_>>()?, workers).await?;
        if let Some(slot) = repeated.first() {
            let key = key_text(&segments[slot.segment()].keys, slot.row());
            return exec_err!(
                "the table itself holds the key {key} twice, so the key does not identify its rows"
            );
        }
        let mut record_bytes = 0;
        let mut place = |segment: &Segment| {
            let first = record_bytes;
            record_bytes += segment.rows().div_ceil(8);
            (segment.side, first)
        };
        let places = segments.iter().map(&mut place).collect();
        Ok(Arc::new(Self {
            matcher,
            segments,
            places,
            record_bytes,
            index,
            new_keys,
            batches: AtomicU64::new(0),
            workers,
        }))
    }

    pub async fn run<H: MatchHandler>(
        self: Arc<Self>,
        incoming: Vec<BoxStream<'static, Result<RecordBatch>>>,
        outcome: &mut Outcome<H>,
    ) -> Result<()> {
        let tasks = incoming.into_iter().zip(outcome.handlers.drain(..));
        let tasks = tasks.map(|(rows, handler)| Arc::clone(&self).consume(rows, handler)).collect();
        let mut records = Vec::new();
        for (handler, seen) in in_parallel(tasks).await? {
            outcome.handlers.push(handler);
            outcome.duplicates.merge(seen.duplicates);
            records.push(seen.bits);
        }
        for (segment, &(side, first)) in self.segments.iter().zip(&self.places) {
            let (rows, mut seen) = (segment.rows(), vec![0_u8; segment.rows().div_ceil(8)]);
            for record in &records {
                let record = &record[first..][..seen.len()];
                let twice: Vec<_> = seen.iter().zip(record).map(|(a, b)| a & b).collect();
                BitIndexIterator::new(&twice, 0, rows)
                    .for_each(|row| outcome.duplicates.note(&segment.keys, row));
                seen.iter_mut().zip(record).for_each(|(a, b)| *a |= b);
            }
            if self.matcher.sides[side].report_missing {
                let unseen = !&BooleanBuffer::new(seen.into(), 0, rows);
                let missing =
                    segment.live.as_ref().map_or_else(|| unseen.clone(), |live| live & &unseen);
                outcome.missing.extend(missing.set_indices().map(|row| segment.row_id(row)));
            }
        }
        outcome.duplicates.note_among(&self.new_keys, self.workers).await
    }

    async fn consume<H: MatchHandler>(
        self: Arc<Self>,
        mut rows: BoxStream<'static, Result<RecordBatch>>,
        mut handler: H,
    ) -> Result<(H, Seen)> {
        let mut seen = Seen { bits: vec![0; self.record_bytes], duplicates: Duplicates::default() };
        while let Some(batch) = rows.try_next().await? {
            for start in (0..batch.num_rows()).step_by(ROW_GROUP_ROWS) {
                let batch = batch.slice(start, (batch.num_rows() - start).min(ROW_GROUP_ROWS));
                handler.handle(&batch, &self.match_batch(&batch, &mut seen).await?).await?;
            }
        }
        Ok((handler, seen))
    }

    async fn match_batch(&self, batch: &RecordBatch, seen: &mut Seen) -> Result<Matches<'_>> {
        let keys = self.matcher.key.evaluate(batch)?;
        let Lookup { found, absent: unmatched } = self.index.find(&Comparable::new(&keys)?)?;
        if !unmatched.is_empty() {
            let new = match found.is_empty() {
                true => keys.clone(),
                false => take_arrays(&keys, &UInt32Array::from(unmatched.clone()), None)?,
            };
            self.new_keys.push(RecordBatch::try_new(self.new_keys.schema(), new)?)?;
        }

        let mut wanted = vec![false; self.segments.len()];
        let (places, bits) = (&self.places[..], &mut seen.bits[..]);
        for &(row, slot) in &found {
            let (byte, bit) =
                (&mut bits[places[slot.segment()].1 + slot.row() / 8], 1 << (slot.row() % 8));
            if *byte & bit != 0 {
                seen.duplicates.note(&keys, row as usize);
            }
            *byte |= bit;
            wanted[slot.segment()] = true;
        }

        // Usually every pair is of the first side, and they can stay where they are.
        let mut pairs = vec![Vec::new(); self.matcher.sides.len()];
        if places.iter().zip(&wanted).any(|(&(side, _), &wanted)| wanted && side > 0) {
            found.into_iter().for_each(|pair| pairs[places[pair.1.segment()].0].push(pair));
        } else if let Some(first) = pairs.first_mut() {
            *first = found;
        }
        Ok(Matches {
            keys,
            unmatched,
            pairs,
            segments: &self.segments,
            values: self.values(&wanted).await?,
        })
    }

    async fn values(&self, wanted: &[bool]) -> Result<Vec<Option<Arc<Comparable>>>> {
        let now = self.batches.fetch_add(1, Relaxed);
        let derived = |segment: &Segment| &self.matcher.sides[segment.side].values;
        let mut values = Vec::with_capacity(wanted.len());
        for (segment, &wanted) in self.segments.iter().zip(wanted) {
            values.push(if wanted {
                segment.values_if_free(derived(segment), now).await?
            } else {
                segment.release_if_idle(now.saturating_sub(IDLE_BATCHES * self.workers as u64));
                None
            });
        }
        for ((segment, &wanted), values) in self.segments.iter().zip(wanted).zip(&mut values) {
            if wanted && values.is_none() {
                *values = Some(segment.values(derived(segment), now).await?);
            }
        }
        Ok(values)
    }
}
