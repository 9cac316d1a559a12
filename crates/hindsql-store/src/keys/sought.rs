//! Finding the stored rows of a few keys, by reading only the key's columns of the row groups whose
//! bounds allow one.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take_arrays;
use datafusion::error::Result;

use super::{Comparable, Derived, KeyIndex, Keys, RowGroup, Slot};
use crate::tasks::map_in_parallel;

const MOST_SIEVE_WORDS: usize = 1 << 20;

/// The word and the bit for `rank`, in a sieve whose length is a power of two.
fn place(words: &[u64], rank: u64) -> (usize, u64) {
    ((rank >> 6) as usize & (words.len() - 1), 1 << (rank & 63))
}

/// Keys to look for, numbered in their order.
#[derive(Debug)]
pub struct Sought {
    key: Derived,
    leading: Comparable,
    index: KeyIndex,
    /// For a key that is a number: a bit for the low bits of each. Most rows then need no hashing.
    sieve: Option<Vec<u64>>,
    workers: usize,
}

/// The live rows of one row group that have a sought key.
#[derive(Debug)]
pub struct Hits {
    /// The row group.
    pub source: RowGroup,
    /// Its rows, ascending.
    pub rows: Vec<u32>,
    /// The number of each one's key.
    pub keys: Vec<u32>,
}

impl Sought {
    /// `values` are of `key`, and ascend strictly, as those of [`Grouped`](super::Grouped) do.
    pub async fn new(key: &Derived, values: &[ArrayRef], workers: usize) -> Result<Arc<Self>> {
        let segments = Keys::in_segments(values)?;
        let (index, _) = KeyIndex::build(segments, workers).await?;
        let leading = Comparable::new(&values[..1])?;
        let sieve = leading.ranks().filter(|_| values.len() == 1).map(|ranks| {
            let mut words = vec![0; leading.rows().next_power_of_two().min(MOST_SIEVE_WORDS)];
            for row in 0..leading.rows() {
                let (word, bit) = place(&words, ranks.of(row));
                words[word] |= bit;
            }
            words
        });
        Ok(Arc::new(Self { key: key.clone(), leading, index, sieve, workers }))
    }

    /// The rows of `stored` that have a sought key, each with its number.
    fn find_in(&self, stored: &[ArrayRef]) -> Result<Vec<(u32, Slot)>> {
        let keys = Comparable::new(stored)?;
        let Some((words, ranks)) = self.sieve.as_ref().zip(keys.ranks()) else {
            return Ok(self.index.find(&keys)?.found);
        };
        let passes = BooleanBuffer::collect_bool(keys.rows(), |row| {
            let (word, bit) = place(words, ranks.of(row));
            words[word] & bit != 0
        });
        let rows: UInt32Array = passes.set_indices_u32().collect();
        let mut found =
            self.index.find(&Comparable::new(&take_arrays(stored, &rows, None)?)?)?.found;
        found.iter_mut().for_each(|(row, _)| *row = rows.value(*row as usize));
        Ok(found)
    }

    fn may_be_in(&self, source: &RowGroup) -> Result<bool> {
        let bounds = self.key.leading_column().map(|column| source.bounds(column));
        let Some(span) = bounds.and_then(|bounds| bounds.span_without_nulls()) else {
            return Ok(true);
        };
        let (span, count) = (Comparable::new(&[span])?, self.leading.rows());
        let first = self.leading.seek(0..count, &span, 0);
        Ok(first < count && self.leading.order(first, &span, 1).is_le())
    }

    /// The hits in each of `sources` that has any.
    pub async fn find(self: &Arc<Self>, sources: Vec<RowGroup>) -> Result<Vec<Hits>> {
        let sought = Arc::clone(self);
        let search = move |source: RowGroup| {
            let sought = Arc::clone(&sought);
            async move {
                if !sought.may_be_in(&source)? {
                    return Ok(None);
                }
                let (found, live) =
                    (sought.find_in(&source.evaluate(&sought.key).await?)?, source.live());
                let is_live = |row: u32| live.as_ref().is_none_or(|live| live.value(row as usize));
                let found = found.into_iter().filter(|(row, _)| is_live(*row));
                let (rows, keys): (Vec<_>, _) = found.map(|(row, at)| (row, at.number())).unzip();
                Ok((!rows.is_empty()).then_some(Hits { source, rows, keys }))
            }
        };
        Ok(map_in_parallel(sources, self.workers, search).await?.into_iter().flatten().collect())
    }
}
