//! A statement that writes a replacing table's rows, as one commit.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt, stream};
use hindsql_store::memory::used_bytes;
use hindsql_store::{
    Build, Change, Changes, Kind, RowId, RowOrder, Table, TableSchema, TableWrite, Transaction,
    WriteMode,
};

use crate::Rules;
use crate::apply::Applier;
use crate::intake::{self, Rows};

/// It returns one count, of the rows that it was given. An updated row is retired, and its new
/// values are then inserted like any other row.
#[derive(Debug, Clone)]
pub struct ReplacingWrite {
    /// The table.
    pub table: Table,
    /// What to do. Changes must end with the old [`Rules::identifying_columns`].
    pub mode: WriteMode,
    /// The table's rules.
    pub rules: Rules,
    /// For a partial update, the positions of the columns that keep their stored values.
    pub kept_columns: Vec<usize>,
}

/// Checks incoming rows, and puts them in the table's types.
struct Gate {
    rules: Rules,
    schema: Arc<TableSchema>,
    changes: Option<Arc<Changes>>,
    rows: AtomicU64,
}

impl Gate {
    fn admit(&self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        self.rows.fetch_add(batch.num_rows() as u64, Relaxed);
        let rows = match self.changes.as_ref().map(|changes| changes.take(batch)).transpose()? {
            None => self.schema.rows_of(batch.columns())?,
            Some(None) => return Ok(None),
            Some(Some(written)) => {
                let rows = self.schema.rows_of(&written.columns)?;
                self.rules.check_update(
                    &rows,
                    &written.columns[rows.num_columns()..],
                    &written.replaced,
                )?;
                rows
            }
        };
        self.rules.check_markers(&rows).map(|()| Some(rows))
    }
}

impl ReplacingWrite {
    async fn write(
        &self,
        transaction: &mut Transaction,
        input: Vec<SendableRecordBatchStream>,
        context: &TaskContext,
    ) -> Result<u64> {
        let schema = Arc::clone(&transaction.state().schema);
        let gate = Arc::new(Gate {
            rules: self.rules.clone(),
            schema: Arc::clone(&schema),
            changes: self.mode.changes(),
            rows: AtomicU64::new(0),
        });
        let admitted = |rows: SendableRecordBatchStream| {
            let gate = Arc::clone(&gate);
            rows.try_filter_map(move |batch| std::future::ready(gate.admit(&batch))).boxed()
        };
        let mut input: Vec<Rows> = input.into_iter().map(admitted).collect();
        let retired =
            || gate.changes.as_ref().map(|changes| changes.take_retired()).unwrap_or_default();

        let memory =
            MemoryConsumer::new("rows that follow deletes").register(context.memory_pool());
        if self.must_delete_first(&schema) {
            let mut batches = Vec::new();
            let mut rows = stream::iter(input).flatten();
            while let Some(batch) = rows.try_next().await? {
                memory.try_grow(used_bytes(batch.columns()))?;
                batches.push(batch);
            }
            transaction.retire(retired()).await?;
            if !self.kept_columns.is_empty() {
                let tombstones: Vec<_> =
                    batches.iter().map(|rows| Ok(self.rules.split(rows.clone())?.1)).collect();
                self.apply(transaction, vec![stream::iter(tombstones).boxed()], context, Vec::new)
                    .await?;
            }
            transaction.settle().await?;
            input = vec![stream::iter(batches).map(Ok).boxed()];
        }
        self.apply(transaction, input, context, retired).await?;
        let count =
            gate.changes.as_ref().map_or(gate.rows.load(Relaxed), |changes| changes.count());
        transaction.record("rows", count);
        Ok(count)
    }

    /// Whether a row may follow a delete of its key in the same statement, and so must neither lose
    /// to the deleted row nor keep its values.
    fn must_delete_first(&self, schema: &TableSchema) -> bool {
        let is_marker =
            |&position: &usize| self.rules.marker() == Some(&schema.columns()[position].name);
        let gives_markers =
            self.rules.marker().is_some() && !self.kept_columns.iter().any(is_marker);
        matches!(self.mode, WriteMode::Change(_, Change::Merge { may_reinsert: true }))
            || gives_markers && !self.kept_columns.is_empty()
    }

    /// Writes the winners of `input`, and retires the rows that they replace and those `also_retired`.
    async fn apply(
        &self,
        transaction: &mut Transaction,
        input: Vec<Rows>,
        context: &TaskContext,
        also_retired: impl FnOnce() -> Vec<RowId>,
    ) -> Result<()> {
        let applier = Applier::new(transaction, self.rules.clone(), &self.kept_columns)?;
        let applied = intake::run(applier, input, context).await?;
        let (may_overlap, mut files, mut retired) = (applied.len() > 1, Vec::new(), also_retired());
        for slice in applied.into_iter().flatten() {
            files.extend(slice.files);
            retired.extend(slice.superseded);
        }
        transaction.retire(retired).await?;
        transaction.add_files(files.clone());
        if may_overlap {
            let (rules, columns) =
                (self.rules.clone(), Arc::clone(transaction.state().schema.arrow()));
            transaction.merge((files, &columns), |_| true, move |rows| rules.route(rows)).await?;
        }
        Ok(())
    }
}

impl fmt::Display for ReplacingWrite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.mode.operation(), self.table.folder())
    }
}

#[async_trait]
impl TableWrite for ReplacingWrite {
    fn name(&self) -> &'static str {
        "ReplaceExec"
    }

    fn row_order(&self) -> RowOrder {
        if let WriteMode::Change(..) = self.mode { RowOrder::Any } else { RowOrder::AsRead }
    }

    async fn run(
        self: Arc<Self>,
        input: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
        _: ExecutionPlanMetricsSet,
    ) -> Result<Vec<u64>> {
        let workers = context.session_config().target_partitions();
        let transaction = self.mode.clone().begin(&self.table, Kind::Replacing, workers)?;
        let mut transaction =
            transaction.sorted_by(Arc::clone(&self.rules.sort_key)).for_build(Build::of(&context));
        let work = self.write(&mut transaction, input, &context).await;
        Ok(vec![transaction.finish(self.mode.operation(), work).await?])
    }
}
