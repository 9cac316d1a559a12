//! Writing the closed copies of versions that have ended, and what a deleted key leaves behind.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{filter_record_batch, take_arrays};
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use hindsql_store::tasks::{WorkQueue, in_parallel};
use hindsql_store::{FileReader, FileWriter, RowId, Transaction};

use super::{Refresh, Run};
use crate::columns::{Opening, column, gone_columns, times, to_micros, with_columns};
use crate::ids::version_ids;
use crate::options::HardDeletes;
use crate::{CLOSED, GONE, OPEN, TOMBSTONES, timeline};

const BATCH_ROWS: usize = 8192;

/// An open row and when it ends; with no time, its key is missing from the source.
pub(super) type Ending = (RowId, Option<i64>);

/// The endings, by their positions in the run's list, that lie in one row group.
struct Fetch {
    reader: Arc<FileReader>,
    group: usize,
    endings: Range<usize>,
    /// The key of every row of the group, if the ids can be made from it. Hashing a few keys again
    /// is much faster than decompressing all the keys and ids in their pages.
    keys: Option<Vec<ArrayRef>>,
}

impl Fetch {
    /// The rows that end, with no `dbt_valid_to`.
    async fn rows(&self, plan: &Refresh, endings: &[Ending]) -> Result<RecordBatch> {
        let names = &plan.meta.names;
        let rows: Vec<_> = endings.iter().map(|(id, _)| id.row).collect();
        let known = self.keys.as_ref().zip(plan.id_columns.as_ref());
        let is_known = |name: &String| {
            known.is_some_and(|(_, parts)| *name == names.id || parts.contains(name))
        };
        let wanted = plan
            .schema
            .arrow()
            .fields()
            .iter()
            .filter(|field| *field.name() != names.valid_to && !is_known(field.name()));
        let wanted = Arc::new(Schema::new(wanted.cloned().collect::<Vec<_>>()));
        let fetched = self.reader.fetch(self.group, &wanted, &rows).await?;
        let Some((keys, parts)) = known else { return Ok(fetched) };

        let first = self.reader.row_groups()[self.group].start;
        let keys = take_arrays(
            keys,
            &UInt32Array::from_iter_values(rows.iter().map(|row| row - first)),
            None,
        )?;
        let ids = version_ids(&keys, to_micros(column(&fetched, &names.valid_from)?)?.values())?;
        let given: Vec<_> = parts.iter().zip(keys).chain([(&names.id, ids)]).collect();
        with_columns(plan.schema.arrow(), &fetched, &given)
    }
}

/// Writes what follows from `endings`, which are in the order of their rows.
pub(super) async fn write_closed(
    run: &Arc<Run>,
    transaction: &Transaction,
    endings: &Arc<Vec<Ending>>,
    mut stored_keys: BTreeMap<RowId, Vec<ArrayRef>>,
    workers: usize,
) -> Result<Vec<FileWriter>> {
    let by_file: Vec<_> = endings.chunk_by(|a, b| a.0.file == b.0.file).collect();
    let files =
        by_file.iter().map(|own| Arc::clone(&transaction.state().files[own[0].0.file as usize]));
    let readers = FileReader::open_all(transaction.table(), files.collect()).await?;
    let (mut fetches, mut first) = (Vec::new(), 0);
    for (own, reader) in by_file.into_iter().zip(readers) {
        let file = own[0].0.file;
        let derives_ids = run.plan.id_columns.is_some()
            && transaction.state().files[file as usize].group() == OPEN;
        for (group, rows) in reader.row_groups().iter().enumerate() {
            let before = |row| first + own.partition_point(|(id, _)| id.row < row);
            fetches.push(Fetch {
                reader: Arc::clone(&reader),
                group,
                endings: before(rows.start)..before(rows.end),
                keys: stored_keys.remove(&RowId { file, row: rows.start }).filter(|_| derives_ids),
            });
        }
        first += own.len();
    }
    fetches.retain(|fetch| !fetch.endings.is_empty());

    let workers = workers.min(fetches.len());
    let fetches = WorkQueue::new(fetches);
    let task = |_| Closer::new(run, transaction).close_all(fetches.clone(), Arc::clone(endings));
    Ok(in_parallel((0..workers).map(task).collect()).await?.into_iter().flatten().collect())
}

struct Closer {
    run: Arc<Run>,
    closed: FileWriter,
    /// Of tombstones under `new_record`, else of gone rows.
    deleted: FileWriter,
}

impl Closer {
    fn new(run: &Arc<Run>, transaction: &Transaction) -> Self {
        let plan = &run.plan;
        let leaves_tombstones = plan.options.hard_deletes == HardDeletes::NewRecord;
        Self {
            run: Arc::clone(run),
            closed: transaction.writer(CLOSED),
            deleted: transaction.writer(if leaves_tombstones { TOMBSTONES } else { GONE }),
        }
    }

    async fn close_all(
        mut self,
        fetches: WorkQueue<Fetch>,
        endings: Arc<Vec<Ending>>,
    ) -> Result<[FileWriter; 2]> {
        while let Some(fetch) = fetches.take() {
            let endings = &endings[fetch.endings.clone()];
            let open = fetch.rows(&self.run.plan, endings).await?;
            for (at, endings) in (0..).step_by(BATCH_ROWS).zip(endings.chunks(BATCH_ROWS)) {
                self.close(&open.slice(at, endings.len()), endings).await?;
            }
        }
        Ok([self.closed, self.deleted])
    }

    async fn close(&mut self, open: &RecordBatch, endings: &[Ending]) -> Result<()> {
        let (run, plan) = (&self.run, &self.run.plan);
        let names = &plan.meta.names;
        let starts = to_micros(column(open, &names.valid_from)?)?;
        let end = |((_, end), &start): (&Ending, &i64)| {
            end.unwrap_or_else(|| timeline::deletion(start, run.at))
        };
        let ends = times(endings.iter().zip(starts.values()).map(end).collect());
        let closed = with_columns(plan.schema.arrow(), open, &[(&names.valid_to, ends)])?;
        self.closed.write(&closed).await?;

        let is_missing: BooleanArray =
            endings.iter().map(|(_, end)| end.is_none()).collect::<Vec<_>>().into();
        let deleted = filter_record_batch(&closed, &is_missing)?;
        let ends = column(&deleted, &names.valid_to)?;
        let end_times = to_micros(ends)?;
        run.admit(|| plan.key.evaluate(&deleted), end_times.values())?;
        let left_behind = if plan.options.hard_deletes == HardDeletes::NewRecord {
            let ids = version_ids(&[Arc::clone(column(&deleted, &names.id)?)], end_times.values())?;
            let opening = Opening {
                ids,
                updated_at: Arc::clone(ends),
                valid_from: Arc::clone(ends),
                is_deleted: true,
            };
            // Columns that the source has dropped are NULL in a tombstone, as in any new version.
            plan.meta.open(&plan.schema, &with_columns(&plan.source, &deleted, &[])?, opening)?
        } else {
            with_columns(&gone_columns(&plan.schema, plan.key.inputs(), names), &deleted, &[])?
        };
        self.deleted.write(&left_behind).await
    }
}
