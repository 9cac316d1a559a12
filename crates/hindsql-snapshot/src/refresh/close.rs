//! Writing the closed copies of versions that have ended, and what a deleted key leaves behind.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use hindsql_store::tasks::{WorkQueue, in_parallel};
use hindsql_store::{FileReader, FileWriter, RowId, Rows, Transaction};

use super::Run;
use crate::columns::{Opening, column, gone_columns, times, to_micros, with_columns};
use crate::ids::version_ids;
use crate::options::HardDeletes;
use crate::{CLOSED, GONE, TOMBSTONES, timeline};

const BATCH_ROWS: usize = 8192;

/// An open row and when it ends; with no time, its key is missing from the source.
pub(super) type Ending = (RowId, Option<i64>);

/// The endings, by their positions in the run's list, that lie in one row group.
struct Fetch {
    reader: Arc<FileReader>,
    group: usize,
    endings: Range<usize>,
}

/// Writes what follows from `endings`, which are in the order of their rows.
pub(super) async fn write_closed(
    run: &Arc<Run>,
    transaction: &Transaction,
    endings: &Arc<Vec<Ending>>,
    workers: usize,
) -> Result<Vec<FileWriter>> {
    let by_file: Vec<_> = endings.chunk_by(|a, b| a.0.file == b.0.file).collect();
    let files =
        by_file.iter().map(|own| Arc::clone(&transaction.state().files[own[0].0.file as usize]));
    let readers = FileReader::open_all(transaction.table(), files.collect()).await?;
    let (mut fetches, mut first) = (Vec::new(), 0);
    for (own, reader) in by_file.into_iter().zip(readers) {
        for (group, rows) in reader.row_groups().iter().enumerate() {
            let before = |row| first + own.partition_point(|(id, _)| id.row < row);
            fetches.push(Fetch {
                reader: Arc::clone(&reader),
                group,
                endings: before(rows.start)..before(rows.end),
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
    /// Every column but `dbt_valid_to`.
    fetched: SchemaRef,
    closed: FileWriter,
    /// Of tombstones under `new_record`, else of gone rows.
    deleted: FileWriter,
}

impl Closer {
    fn new(run: &Arc<Run>, transaction: &Transaction) -> Self {
        let plan = &run.plan;
        let fetched = plan
            .schema
            .arrow()
            .fields()
            .iter()
            .filter(|field| *field.name() != plan.meta.names.valid_to);
        let leaves_tombstones = plan.options.hard_deletes == HardDeletes::NewRecord;
        Self {
            run: Arc::clone(run),
            fetched: Arc::new(Schema::new(fetched.cloned().collect::<Vec<_>>())),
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
            let mut endings = &endings[fetch.endings];
            let rows: Vec<_> = endings.iter().map(|(id, _)| id.row).collect();
            for batch in
                fetch.reader.read(fetch.group, &self.fetched, Rows::Only(&rows), BATCH_ROWS).await?
            {
                let batch = batch?;
                let (own, rest) = endings.split_at(batch.num_rows());
                self.close(&batch, own).await?;
                endings = rest;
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
