//! A statement that writes a replacing table's rows, as one commit.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{StreamExt, TryStreamExt};
use hindsql_store::{
    Changes, Kind, RowOrder, Table, TableSchema, TableWrite, Transaction, WriteMode,
};

use crate::apply::Applier;
use crate::{Rules, intake};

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
        let applier = Applier::new(transaction, self.rules.clone(), &self.kept_columns)?;
        let applied =
            intake::run(applier, input.into_iter().map(admitted).collect(), context).await?;

        let (count, mut retired) = gate
            .changes
            .as_ref()
            .map_or_else(|| (gate.rows.load(Relaxed), Vec::new()), |c| c.finish());
        let (may_overlap, mut files) = (applied.len() > 1, Vec::new());
        for slice in applied.into_iter().flatten() {
            files.extend(slice.files);
            retired.extend(slice.superseded);
        }
        transaction.retire(retired).await?;
        transaction.add_files(files.clone());
        if may_overlap {
            let rules = self.rules.clone();
            transaction
                .merge((files, schema.arrow()), |_| true, move |rows| rules.route(rows))
                .await?;
        }
        transaction.record("rows", count);
        Ok(count)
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

    fn counts(&self) -> &'static [&'static str] {
        &["count"]
    }

    fn row_order(&self) -> RowOrder {
        RowOrder::AsRead
    }

    async fn run(
        self: Arc<Self>,
        input: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
        _: ExecutionPlanMetricsSet,
    ) -> Result<Vec<u64>> {
        let workers = context.session_config().target_partitions();
        let transaction = match self.mode.clone() {
            WriteMode::Create(new) => new.begin(&self.table, Kind::Replacing, workers)?,
            WriteMode::Insert { base, .. } | WriteMode::Change(base, _) => {
                Transaction::begin(&self.table, base, workers)
            }
        };
        let mut transaction = transaction.sorted_by(Arc::clone(&self.rules.sort_key));
        let work = self.write(&mut transaction, input, &context).await;
        Ok(vec![transaction.finish(self.mode.operation(), work).await?])
    }
}
