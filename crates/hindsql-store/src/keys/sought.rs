//! Finding the stored rows of a few keys, by reading only the key's columns of the row groups whose
//! bounds allow one.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::error::Result;

use super::{Comparable, Derived, KeyIndex, Keys, RowGroup};
use crate::tasks::map_in_parallel;

/// Keys to look for, numbered in their order.
#[derive(Debug)]
pub struct Sought {
    key: Derived,
    leading: Comparable,
    index: KeyIndex,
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
        Ok(Arc::new(Self { key: key.clone(), leading, index, workers }))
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
                let stored = Comparable::new(&source.evaluate(&sought.key).await?)?;
                let (found, live) = (sought.index.find(&stored)?.found, source.live());
                let is_live = |row: u32| live.as_ref().is_none_or(|live| live.value(row as usize));
                let found = found.into_iter().filter(|(row, _)| is_live(*row));
                let (rows, keys): (Vec<_>, _) = found.map(|(row, at)| (row, at.number())).unzip();
                Ok((!rows.is_empty()).then_some(Hits { source, rows, keys }))
            }
        };
        Ok(map_in_parallel(sources, self.workers, search).await?.into_iter().flatten().collect())
    }
}
