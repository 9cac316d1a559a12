//! Stored rows in memory, a row group at a time.
//!
//! A segment always holds its keys. Its other values (those that a match is judged on) are decoded
//! when a match first needs them and dropped when matches have moved on, so a source in roughly
//! the table's order needs only a few row groups of them at once. A segment that is wanted again
//! after being dropped is kept for good: no row group is decoded more than twice.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use tokio::sync::{Mutex, MutexGuard};

use super::{Comparable, Derived, RowGroup};
use crate::RowId;

#[derive(Debug)]
enum Origin {
    File(RowGroup),
    /// Read back from a spill, with the id of each row.
    Spill(ScalarBuffer<u64>),
}

#[derive(Debug, Default)]
struct Values {
    loaded: Option<Arc<Comparable>>,
    kept: bool,
    was_loaded: bool,
}

#[derive(Debug)]
pub(super) struct Segment {
    pub side: usize,
    pub keys: Vec<ArrayRef>,
    /// `None` if every row is live.
    pub live: Option<BooleanBuffer>,
    origin: Origin,
    values: Mutex<Values>,
    last_used: AtomicU64,
}

impl Segment {
    pub async fn read((side, source): (usize, RowGroup), key: &Derived) -> Result<Self> {
        Ok(Self {
            side,
            keys: source.evaluate(key).await?,
            live: source.live(),
            origin: Origin::File(source),
            values: Mutex::default(),
            last_used: AtomicU64::new(0),
        })
    }

    /// From a batch of row ids, then `key_parts` keys, then values.
    pub fn from_spill(side: usize, batch: &RecordBatch, key_parts: usize) -> Result<Self> {
        let (keys, values) = batch.columns()[1..].split_at(key_parts);
        let loaded = Some(Arc::new(Comparable::new(values)?));
        Ok(Self {
            side,
            keys: keys.to_vec(),
            live: None,
            origin: Origin::Spill(batch.column(0).as_primitive::<UInt64Type>().values().clone()),
            values: Mutex::new(Values { loaded, kept: true, was_loaded: true }),
            last_used: AtomicU64::new(0),
        })
    }

    pub fn rows(&self) -> usize {
        self.keys.first().map_or(0, |part| part.len())
    }

    pub fn row_id(&self, row: usize) -> RowId {
        match &self.origin {
            Origin::File(source) => source.row_id(row),
            Origin::Spill(ids) => ids[row].into(),
        }
    }

    /// The segment's values, as wanted by batch number `now`.
    pub async fn values(&self, derived: &Derived, now: u64) -> Result<Arc<Comparable>> {
        self.load(self.values.lock().await, derived, now).await
    }

    /// As `values`, but `None` if another task is at them: the caller has better things to do.
    pub async fn values_if_free(
        &self,
        derived: &Derived,
        now: u64,
    ) -> Result<Option<Arc<Comparable>>> {
        let Ok(values) = self.values.try_lock() else { return Ok(None) };
        self.load(values, derived, now).await.map(Some)
    }

    async fn load(
        &self,
        mut values: MutexGuard<'_, Values>,
        derived: &Derived,
        now: u64,
    ) -> Result<Arc<Comparable>> {
        self.last_used.fetch_max(now, Relaxed);
        if let (None, Origin::File(source)) = (&values.loaded, &self.origin) {
            let loaded =
                Some(Arc::new(Comparable::new(&source.evaluate(derived).await?)?.sharing_twins()));
            *values = Values { loaded, kept: values.was_loaded, was_loaded: true };
        }
        values.loaded.clone().ok_or_else(|| internal_datafusion_err!("a segment has no values"))
    }

    /// Drops the values unless a batch numbered `since` or later has wanted them.
    pub fn release_if_idle(&self, since: u64) {
        if self.last_used.load(Relaxed) < since
            && let Ok(mut values) = self.values.try_lock()
            && !values.kept
        {
            values.loaded = None;
        }
    }
}
