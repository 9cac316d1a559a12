//! Writing the closed copies of versions that have ended, and what a deleted key leaves behind.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{filter_record_batch, not, take_arrays};
use datafusion::error::Result;
use hindsql_store::keys::RowGroup;
use hindsql_store::tasks::{WorkQueue, in_parallel};
use hindsql_store::{FileWriter, RowId, Transaction};

use super::Run;
use crate::columns::{column, gathered, times, to_micros, with_columns};
use crate::options::HardDeletes;
use crate::{CLOSED, GONE, OPEN, TOMBSTONES, timeline};

const BATCH_ROWS: usize = 8192;

/// An open row that is retired, and why.
pub(super) type Ending = (RowId, End);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// By a version that starts then.
    Superseded(i64),
    /// Its key is not in the source.
    Missing,
    /// It stays open, with the values in this batch and row of the overwrites.
    Overwritten(u32, u32),
}

/// All that a run does to open rows.
pub(super) struct Endings {
    /// In the order of their rows.
    pub rows: Vec<Ending>,
    pub overwrites: Vec<RecordBatch>,
}

/// The endings, by their positions in the run's list, that lie in one row group.
struct Fetch {
    source: RowGroup,
    endings: Range<usize>,
    /// The key of each of its rows, if they are still at hand.
    keys: Option<Vec<ArrayRef>>,
}

/// Writes what follows from `endings`.
pub(super) async fn write_closed(
    run: &Arc<Run>,
    transaction: &Transaction,
    endings: &Arc<Endings>,
    mut stored_keys: BTreeMap<RowId, Vec<ArrayRef>>,
) -> Result<Vec<FileWriter>> {
    let before = |id: RowId| endings.rows.partition_point(|(row, _)| *row < id);
    let has_endings =
        |file, _: &_| before(RowId { file, row: 0 }) < before(RowId { file, row: u32::MAX });
    let sources = RowGroup::all((transaction.table(), transaction.state()), has_endings).await?;
    let fetch = |source: RowGroup| Fetch {
        endings: before(source.row_id(0))..before(source.row_id(source.rows())),
        keys: stored_keys.remove(&source.row_id(0)),
        source,
    };
    let fetches: Vec<_> =
        sources.into_iter().map(fetch).filter(|f| !f.endings.is_empty()).collect();

    let workers = run.workers.min(fetches.len());
    let fetches = WorkQueue::new(fetches);
    let task = |_| Closer::new(run, transaction, endings).close_all(fetches.clone());
    Ok(in_parallel((0..workers).map(task).collect()).await?.into_iter().flatten().collect())
}

struct Closer {
    run: Arc<Run>,
    endings: Arc<Endings>,
    open: FileWriter,
    closed: FileWriter,
    /// Of tombstones under `new_record`, else of gone rows.
    deleted: FileWriter,
}

impl Closer {
    fn new(run: &Arc<Run>, transaction: &Transaction, endings: &Arc<Endings>) -> Self {
        let leaves_tombstones = run.plan.options.hard_deletes == HardDeletes::NewRecord;
        Self {
            run: Arc::clone(run),
            endings: Arc::clone(endings),
            open: transaction.writer(OPEN),
            closed: transaction.writer(CLOSED),
            deleted: transaction.writer(if leaves_tombstones { TOMBSTONES } else { GONE }),
        }
    }

    async fn close_all(mut self, fetches: WorkQueue<Fetch>) -> Result<[FileWriter; 3]> {
        let all = Arc::clone(&self.endings);
        while let Some(Fetch { source, endings, keys }) = fetches.take() {
            let (endings, first) = (&all.rows[endings], source.row_id(0).row);
            let rows: UInt32Array = endings.iter().map(|(id, _)| id.row - first).collect();
            let keys = keys.map(|keys| take_arrays(&keys, &rows, None)).transpose()?;
            let open = self.run.plan.fetch(&source, rows.values(), keys).await?;
            for (at, endings) in (0..).step_by(BATCH_ROWS).zip(endings.chunks(BATCH_ROWS)) {
                let ends = endings.iter().map(|(_, end)| *end).collect();
                let (open, ends) = self.overwrite(open.slice(at, endings.len()), ends).await?;
                self.close(&open, &ends).await?;
            }
        }
        Ok([self.open, self.closed, self.deleted])
    }

    /// Writes the rows that stay open, and returns the others.
    async fn overwrite(
        &mut self,
        open: RecordBatch,
        mut ends: Vec<End>,
    ) -> Result<(RecordBatch, Vec<End>)> {
        let place = |end: &End| match *end {
            End::Overwritten(batch, row) => Some((batch as usize, row as usize)),
            _ => None,
        };
        let (plan, places) = (&self.run.plan, ends.iter().filter_map(place).collect::<Vec<_>>());
        if places.is_empty() {
            return Ok((open, ends));
        }
        let stays: BooleanArray = ends.iter().map(|end| Some(place(end).is_some())).collect();
        let mut given = vec![(&plan.meta.names.valid_to, plan.meta.open_ends(places.len())?)];
        for field in plan.overwritten.fields() {
            given.push((field.name(), gathered(&self.endings.overwrites, field.name(), &places)?));
        }
        let staying = filter_record_batch(&open, &stays)?;
        self.open.write(&with_columns(plan.schema.arrow(), &staying, &given)?).await?;
        ends.retain(|end| place(end).is_none());
        Ok((filter_record_batch(&open, &not(&stays)?)?, ends))
    }

    async fn close(&mut self, open: &RecordBatch, endings: &[End]) -> Result<()> {
        let (run, plan) = (&self.run, &self.run.plan);
        let names = &plan.meta.names;
        let starts = to_micros(column(open, &names.valid_from)?)?;
        let end = |(end, &start): (&End, &i64)| match *end {
            End::Superseded(end) => end,
            _ => timeline::deletion(start, run.at),
        };
        let ends = times(endings.iter().zip(starts.values()).map(end).collect());
        let closed = with_columns(plan.schema.arrow(), open, &[(&names.valid_to, ends)])?;
        self.closed.write(&closed).await?;

        let is_missing: BooleanArray =
            endings.iter().map(|end| *end == End::Missing).collect::<Vec<_>>().into();
        let deleted = filter_record_batch(&closed, &is_missing)?;
        let ends = column(&deleted, &names.valid_to)?;
        let end_times = to_micros(ends)?;
        run.admit(|| plan.key.evaluate(&deleted), end_times.values())?;
        let left_behind = if plan.options.hard_deletes == HardDeletes::NewRecord {
            plan.tombstones(&deleted, ends)?
        } else {
            with_columns(&plan.gone_columns(), &deleted, &[])?
        };
        self.deleted.write(&left_behind).await
    }
}
