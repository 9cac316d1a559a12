//! Files sorted by a key, as a replacing table's are.
//!
//! Files written together do not overlap, and form a *run*. Runs do overlap, but a key is live in
//! at most one of them. Each file's footer holds *marks*: the first key of every page, and its last.
//!
//! ```text
//! run A   file 1: pages [1 ..] [4100 ..]   file 2: pages [9000 ..] [13200 ..]
//! run B   file 3: page  [17 .. 15000]
//! key 9100 can only be in the first page of file 2, or in file 3
//! ```
//!
//! So finding a batch's keys ([`Finder`]) reads at most a page a run for each, however large the
//! table, and runs can be merged a slice of the key space at a time ([`SortKey::merge`]).
//!
//! Invariants:
//! - A file's keys ascend strictly, retired rows included, in the order of `keys::order`.
//! - Every page but a file's last has `PAGE_ROWS` rows, and lies within one row group.

mod find;
mod marks;
mod merge;
mod page;
mod pages;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_arrays, take_record_batch};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
pub use find::{Finder, Found};
pub(crate) use marks::MarkWriter;
pub use merge::Run;
pub(crate) use pages::Pages;

use crate::keys::{Comparable, Derived};
use crate::{FileReader, Rows};

pub(crate) const PAGE_ROWS: usize = 4 << 10;
/// Rows are sorted and written in slices of at most this many, which bounds a file too.
pub const SLICE_ROWS: usize = 512 << 10;
const SLICE_BYTES: usize = 64 << 20;
/// The most that a process spends on each of: rows waiting to be merged, and decoded keys.
const WORKING_BYTES: usize = 1 << 30;

/// What a table's files are sorted by, and which of two rows with one key stays.
#[derive(Debug)]
pub struct SortKey {
    key: Derived,
    version: Option<Derived>,
    memory_limit: usize,
}

/// Rows whose keys ascend strictly.
#[derive(Debug, Clone)]
pub struct Sorted {
    rows: RecordBatch,
    parts: Vec<ArrayRef>,
    keys: Comparable,
}

impl Sorted {
    /// The rows.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// The rows, without what was worked out about their keys.
    pub fn into_rows(self) -> RecordBatch {
        self.rows
    }
}

impl SortKey {
    /// `version` is one column, of whole numbers or times and never NULL.
    pub fn new(key: Derived, version: Option<Derived>, memory: &dyn MemoryPool) -> Arc<Self> {
        let memory_limit = match memory.memory_limit() {
            MemoryLimit::Finite(limit) => limit,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        };
        Arc::new(Self { key, version, memory_limit })
    }

    /// The bytes of rows that one of `workers` tasks should sort at a time. It copies them twice.
    pub fn slice_bytes(&self, workers: usize) -> usize {
        (self.memory_limit / 8 / workers).clamp(1 << 20, SLICE_BYTES)
    }

    /// The bytes of sorted rows to hold for one merge.
    pub fn holding_bytes(&self) -> usize {
        (self.memory_limit / 4).min(WORKING_BYTES)
    }

    fn cache_bytes(&self) -> usize {
        (self.memory_limit / 8).min(WORKING_BYTES)
    }

    /// The key.
    pub fn key(&self) -> &Derived {
        &self.key
    }

    /// Fails unless the file's keys ascend strictly.
    pub(crate) async fn check_order(&self, reader: &FileReader) -> Result<()> {
        let mut last = None::<Comparable>;
        for (group, rows) in reader.row_groups().iter().enumerate() {
            for batch in reader.read(group, self.key.inputs(), Rows::Stored, rows.len()).await? {
                let keys = Comparable::new(&self.key.evaluate(&batch?)?)?;
                if !keys.ascends()
                    || last.is_some_and(|last| last.order(last.rows() - 1, &keys, 0).is_ge())
                {
                    return Err(reader.damaged("its keys are out of order"));
                }
                last = Some(keys);
            }
        }
        Pages::of(self, reader).map(drop)
    }

    /// The version of each of `rows`, whose [`Comparable::ranks`] order them.
    pub fn versions(&self, rows: &RecordBatch) -> Result<Option<Comparable>> {
        self.version.as_ref().map(|version| Comparable::new(&version.evaluate(rows)?)).transpose()
    }

    /// One row of `batches` for each key: that with the highest version, and of those the last.
    /// Also says whether they were in order already.
    pub fn sort(&self, batches: &[RecordBatch]) -> Result<(Sorted, bool)> {
        let rows = match batches {
            [] => return Err(internal_datafusion_err!("no rows to sort")),
            [only] => only.clone(),
            [first, ..] => concat_batches(first.schema_ref(), batches)?,
        };
        let parts = self.key.evaluate(&rows)?;
        let keys = Comparable::new(&parts)?;
        if keys.ascends() {
            return Ok((Sorted { rows, parts, keys }, true));
        }

        const LOSER: u32 = u32::MAX;
        let (mut order, versions) = (keys.sort(), self.versions(&rows)?);
        let ranks = versions.as_ref().and_then(Comparable::ranks);
        for range in &order.repeats {
            let rivals = &mut order.rows[range.clone()];
            let winner =
                rivals.iter().max_by_key(|&&row| ranks.map(|ranks| ranks.of(row as usize)));
            let winner = winner.copied().unwrap_or(LOSER);
            rivals.fill(LOSER);
            rivals[0] = winner;
        }
        if !order.repeats.is_empty() {
            order.rows.retain(|&row| row != LOSER);
        }
        let order = UInt32Array::from(order.rows);
        let rows = take_record_batch(&rows, &order)?;
        let parts = if self.key.is_plain_columns() {
            self.key.evaluate(&rows)?
        } else {
            take_arrays(&parts, &order, None)?
        };
        Ok((Sorted { keys: Comparable::new(&parts)?, rows, parts }, false))
    }
}
