//! From a key to the row that has it.
//!
//! The keys stay in their Arrow arrays, in *segments*; the index only points at them. Whole numbers
//! without large gaps, as most surrogate keys are, index an array directly (`dense`). All other
//! keys are hashed (`hashed`).

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::internal_err;
use datafusion::error::Result;

use super::Comparable;
use super::dense::DenseIndex;
use super::hashed::HashIndex;
use crate::write::ROW_GROUP_ROWS;

const ROW_BITS: u32 = 20;
pub(super) const SLOT_BITS: u32 = 40;
/// The most memory that an index takes for each key.
pub(super) const BYTES_PER_KEY: usize = 14;

/// A row of a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub(super) u64);

impl Slot {
    #[inline]
    pub(crate) fn new(segment: usize, row: usize) -> Self {
        Self(((segment as u64) << ROW_BITS) | row as u64)
    }

    /// The segment's position in the list that the index was built from.
    #[inline]
    pub fn segment(self) -> usize {
        (self.0 >> ROW_BITS) as usize
    }

    /// The row among all those given to [`Keys::in_segments`].
    #[inline]
    pub fn number(self) -> u32 {
        (self.segment() * ROW_GROUP_ROWS + self.row()) as u32
    }

    /// The row in that segment.
    #[inline]
    pub fn row(self) -> usize {
        (self.0 & ((1 << ROW_BITS) - 1)) as usize
    }
}

/// Some keys to index.
#[derive(Debug, Clone)]
pub struct Keys {
    /// At most about a million rows.
    pub values: Comparable,
    /// Which rows count; `None` if all do.
    pub live: Option<BooleanBuffer>,
}

impl Keys {
    /// `values` cut into segments, in which [`Slot::number`] gives the row.
    pub fn in_segments(values: &[ArrayRef]) -> Result<Vec<Self>> {
        let rows = values.first().map_or(0, Array::len);
        let segment = |start: usize| {
            let part = |part: &ArrayRef| part.slice(start, ROW_GROUP_ROWS.min(rows - start));
            let values = Comparable::new(&values.iter().map(part).collect::<Vec<_>>())?;
            Ok(Self { values, live: None })
        };
        (0..rows).step_by(ROW_GROUP_ROWS).map(segment).collect()
    }

    pub(super) fn count(&self) -> usize {
        self.live.as_ref().map_or(self.values.rows(), BooleanBuffer::count_set_bits)
    }

    pub(super) fn for_each_live_row(&self, visit: impl FnMut(usize)) {
        match &self.live {
            None => (0..self.values.rows()).for_each(visit),
            Some(live) => live.set_indices().for_each(visit),
        }
    }
}

/// The rows of a batch, split by whether their keys are in the index. Both lists ascend.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Lookup {
    /// Each row, and where its key is.
    pub found: Vec<(u32, Slot)>,
    /// The other rows.
    pub absent: Vec<u32>,
}

/// See the module's notes.
#[derive(Debug)]
pub struct KeyIndex(Form);

#[derive(Debug)]
enum Form {
    Empty,
    Dense(Arc<DenseIndex>),
    Hashed(Arc<HashIndex>),
}

impl KeyIndex {
    /// Indexes `segments` on up to `workers` tasks. Of rows with equal keys it takes one, and
    /// returns the others.
    pub async fn build(segments: Vec<Keys>, workers: usize) -> Result<(Self, Vec<Slot>)> {
        let too_long = |keys: &Keys| keys.values.rows() >> ROW_BITS > 0;
        if segments.len() >> (SLOT_BITS - ROW_BITS) > 0 || segments.iter().any(too_long) {
            return internal_err!("too many keys for one index");
        }
        if segments.iter().all(|keys| keys.count() == 0) {
            return Ok((Self(Form::Empty), Vec::new()));
        }
        if let Some((index, repeated)) = DenseIndex::build(&segments, workers).await? {
            return Ok((Self(Form::Dense(index)), repeated));
        }
        let (index, repeated) = HashIndex::build(segments, workers).await?;
        Ok((Self(Form::Hashed(index)), repeated))
    }

    /// Looks up every row of `keys`.
    pub fn find(&self, keys: &Comparable) -> Result<Lookup> {
        match &self.0 {
            Form::Empty => {
                Ok(Lookup { found: Vec::new(), absent: (0..keys.rows() as u32).collect() })
            }
            Form::Dense(index) => Ok(index.find(keys)),
            Form::Hashed(index) => index.find(keys),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use datafusion::arrow::array::{Int64Array, StringArray};
    use fastrand::Rng;

    use super::*;

    type Key = Option<i64>;

    /// Dense numbers around zero, sparse ones, and text both short and long.
    fn comparable(shape: usize, keys: &[Key]) -> Comparable {
        let numbers =
            |step: i64| keys.iter().map(|key| key.map(|key| key * step)).collect::<Int64Array>();
        let texts = keys
            .iter()
            .map(|key| key.map(|key| format!("{key:0width$}", width = key as usize % 20)));
        let array: ArrayRef = match shape {
            0 => Arc::new(numbers(1)),
            1 => Arc::new(numbers(i64::MAX / 100_000)),
            _ => Arc::new(texts.collect::<StringArray>()),
        };
        Comparable::new(&[array]).unwrap()
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn every_form_agrees_with_a_map() -> Result<()> {
        for seed in 0..12 {
            let (mut rng, shape) = (Rng::with_seed(seed), seed as usize % 3);
            let mut draw = |rows, range: i64, nulls: bool| -> Vec<Key> {
                (0..rows)
                    .map(|_| Some(rng.i64(-range..range)).filter(|_| !nulls || rng.u8(..) > 0))
                    .collect()
            };
            let stored: Vec<_> = (0..5).map(|_| draw(3000, 9000, seed >= 9)).collect();
            let is_live =
                |segment: usize, row: usize| segment.is_multiple_of(2) || !row.is_multiple_of(3);
            let segments = stored.iter().enumerate().map(|(segment, keys)| Keys {
                values: comparable(shape, keys),
                live: (segment % 2 == 1)
                    .then(|| (0..keys.len()).map(|row| is_live(segment, row)).collect()),
            });
            let (index, repeated) = KeyIndex::build(segments.collect(), 3).await?;
            assert_eq!(matches!(index.0, Form::Dense(_)), shape == 0 && seed < 9);

            let mut expected = HashMap::new();
            for (segment, keys) in stored.iter().enumerate() {
                for (row, key) in keys.iter().enumerate().filter(|(row, _)| is_live(segment, *row))
                {
                    let slot = Slot::new(segment, row);
                    assert!(
                        repeated.contains(&slot) || expected.insert(*key, slot).is_none(),
                        "seed {seed}"
                    );
                }
            }
            assert!(
                repeated
                    .iter()
                    .all(|slot| expected.contains_key(&stored[slot.segment()][slot.row()]))
            );

            let (incoming, mut lookup) = (draw(5000, 12_000, true), Lookup::default());
            for (row, key) in (0..).zip(&incoming) {
                match expected.get(key) {
                    Some(slot) => lookup.found.push((row, *slot)),
                    None => lookup.absent.push(row),
                }
            }
            assert!(index.find(&comparable(shape, &incoming))? == lookup, "seed {seed}");
        }
        Ok(())
    }

    #[tokio::test]
    async fn a_key_with_the_hash_of_another_is_not_taken_for_it() -> Result<()> {
        // The first part's hash seeds the second's, so a second part can be chosen to cancel it.
        let pair = |a: i64, b: i64| {
            Comparable::new(&[a, b].map(|part| Arc::new(Int64Array::from(vec![part])) as ArrayRef))
        };
        let seed_of =
            |a: i64| super::super::comparable::scramble(comparable(0, &[Some(a)]).hashes()[0]);
        let (stored, twin) = (pair(0, 0)?, pair(1, (seed_of(1) ^ seed_of(0)).cast_signed())?);
        assert_eq!(stored.hashes(), twin.hashes());

        let keys = |values: &Comparable| Keys { values: values.clone(), live: None };
        let (index, _) = KeyIndex::build(vec![keys(&stored)], 1).await?;
        assert_eq!(index.find(&twin)?.absent, [0]);
        let (index, repeated) = KeyIndex::build(vec![keys(&stored), keys(&twin)], 1).await?;
        assert_eq!((index.find(&twin)?.found, repeated), (vec![(0, Slot::new(1, 0))], vec![]));
        Ok(())
    }
}
