//! Plain tables, a bag of rows with no key: writing a query's rows to one, in one commit.
//!
//! An update or a delete is given the ids of its rows, selected through
//! [`TableScan::with_row_ids`](crate::TableScan::with_row_ids).

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Field, Schema, UInt64Type};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::TryStreamExt;

use crate::tasks::in_parallel;
use crate::{
    FileWriter, Group, Kind, RowId, Table, TableSchema, TableState, TableWrite, Transaction,
};

/// What to do with the rows, and to which version of the table. Columns are taken by position.
#[derive(Debug, Clone)]
pub enum WriteMode {
    /// Make a table of them, in place of whatever was there.
    Create {
        /// The folder's last state, if it has one.
        base: Option<Arc<TableState>>,
        /// The new table's name.
        name: String,
        /// Its columns.
        schema: Arc<TableSchema>,
    },
    /// Append them.
    Insert {
        /// The table's state.
        base: Arc<TableState>,
        /// Whether they were computed from it, and so must be again if another writer comes first.
        reads_table: bool,
    },
    /// Each is the new values of the table's columns, then the id of the row that they replace.
    Update(Arc<TableState>),
    /// Each is the id of a row to delete.
    Delete(Arc<TableState>),
}

/// A write to a plain table. It returns one count, of the rows that it was given.
#[derive(Debug, Clone)]
pub struct PlainWrite {
    /// The table.
    pub table: Table,
    /// What to do.
    pub mode: WriteMode,
}

impl PlainWrite {
    fn operation(&self) -> &'static str {
        match self.mode {
            WriteMode::Create { .. } => "CREATE TABLE",
            WriteMode::Insert { .. } => "INSERT",
            WriteMode::Update(_) => "UPDATE",
            WriteMode::Delete(_) => "DELETE",
        }
    }

    async fn write(
        &self,
        transaction: &mut Transaction,
        input: Vec<SendableRecordBatchStream>,
    ) -> Result<u64> {
        let columns = transaction.state().schema.columns().iter().map(|column| column.name.clone());
        let columns: Vec<_> =
            if let WriteMode::Delete(_) = self.mode { Vec::new() } else { columns.collect() };
        let task =
            |rows| write_partition(rows, columns.clone(), transaction.writer(Group::default()));
        let (mut writers, mut retired, mut count) = (Vec::new(), Vec::new(), 0);
        for (writer, ids, rows) in in_parallel(input.into_iter().map(task).collect()).await? {
            writers.push(writer);
            retired.push(ids);
            count += rows;
        }
        transaction.add(writers).await?;
        transaction.retire(retired.into_iter().flatten()).await?;
        transaction.record("rows", count);
        Ok(count)
    }
}

/// Writes the leading columns under `names`; a column after them holds the ids of rows to retire.
async fn write_partition(
    mut rows: SendableRecordBatchStream,
    names: Vec<String>,
    mut writer: FileWriter,
) -> Result<(FileWriter, Vec<RowId>, u64)> {
    let (mut retired, mut count) = (Vec::new(), 0);
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
        if let Some(ids) =
            batch.columns().get(names.len()).and_then(|ids| ids.as_primitive_opt::<UInt64Type>())
        {
            retired.extend(ids.values().iter().map(|&id| RowId::from(id)));
        }
        let named = names.iter().zip(batch.columns());
        let named = named.map(|(name, array)| {
            (Field::new(name, array.data_type().clone(), true), Arc::clone(array))
        });
        let (fields, arrays): (Vec<_>, Vec<_>) = named.unzip();
        if !arrays.is_empty() {
            writer.write(&RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?).await?;
        }
    }
    Ok((writer, retired, count))
}

impl fmt::Display for PlainWrite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.operation(), self.table.folder())
    }
}

#[async_trait]
impl TableWrite for PlainWrite {
    fn name(&self) -> &'static str {
        "WriteExec"
    }

    fn counts(&self) -> &'static [&'static str] {
        &["count"]
    }

    fn keeps_order(&self) -> bool {
        true
    }

    async fn run(
        self: Arc<Self>,
        input: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
        _: ExecutionPlanMetricsSet,
    ) -> Result<Vec<u64>> {
        let workers = context.session_config().target_partitions();
        let mut transaction = match self.mode.clone() {
            WriteMode::Create { base, name, schema } => {
                Transaction::create(&self.table, base, (&name, Kind::Table), schema, workers)
            }
            WriteMode::Insert { base, reads_table: false } => {
                Transaction::begin(&self.table, base, workers).only_appending()
            }
            WriteMode::Insert { base, .. } | WriteMode::Update(base) | WriteMode::Delete(base) => {
                Transaction::begin(&self.table, base, workers)
            }
        };
        let work = self.write(&mut transaction, input).await;
        Ok(vec![transaction.finish(self.operation(), work).await?])
    }
}
