//! Plain tables, a bag of rows with no key: writing a query's rows to one, in one commit.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::TryStreamExt;

use crate::tasks::in_parallel;
use crate::{
    Build, Change, Changes, FileWriter, Group, Index, Kind, RowOrder, Table, TableSchema,
    TableState, TableWrite, Transaction,
};

/// A table to make, in place of whatever its folder holds.
#[derive(Debug, Clone)]
pub struct NewTable {
    /// The folder's last state, if it has one.
    pub base: Option<Arc<TableState>>,
    /// The table's name.
    pub name: String,
    /// Its columns.
    pub schema: Arc<TableSchema>,
    /// Values to store with it, as [`Transaction::set_property`] does.
    pub properties: Vec<(&'static str, serde_json::Value)>,
}

impl NewTable {
    /// Starts the transaction that makes it, as a `kind`.
    pub fn begin(self, table: &Table, kind: Kind, workers: usize) -> Result<Transaction> {
        let mut transaction =
            Transaction::create(table, self.base, (&self.name, kind), self.schema, workers);
        self.properties
            .iter()
            .try_for_each(|(name, value)| transaction.set_property(name, value))?;
        Ok(transaction)
    }
}

/// What to do with the rows, and to which version of the table. Columns are taken by position.
#[derive(Debug, Clone)]
pub enum WriteMode {
    /// Make a table of them, in place of whatever was there.
    Create(NewTable),
    /// Append them.
    Insert {
        /// The table's state.
        base: Arc<TableState>,
        /// Whether they were computed from it, and so must be again if another writer comes first.
        reads_table: bool,
    },
    /// Apply them, as [`Changes`].
    Change(Arc<TableState>, Change),
}

/// A write to a plain table. It returns one count, of the rows that it was given.
#[derive(Clone)]
pub struct PlainWrite {
    /// The table.
    pub table: Table,
    /// What to do.
    pub mode: WriteMode,
    /// Runs the queries that check its unique keys.
    pub session: Arc<SessionState>,
}

impl WriteMode {
    /// The operation that the log records.
    pub fn operation(&self) -> &'static str {
        match self {
            Self::Create(_) => "CREATE TABLE",
            Self::Insert { .. } => "INSERT",
            Self::Change(_, change) => change.operation(),
        }
    }

    /// Starts the transaction. A table that it creates is a `kind`.
    pub fn begin(self, table: &Table, kind: Kind, workers: usize) -> Result<Transaction> {
        match self {
            Self::Create(new) => new.begin(table, kind, workers),
            Self::Insert { base, .. } | Self::Change(base, _) => {
                Ok(Transaction::begin(table, base, workers))
            }
        }
    }

    /// A collector of the changes, if the rows are such.
    pub fn changes(&self) -> Option<Arc<Changes>> {
        if let Self::Change(_, change) = self {
            Some(Arc::new(Changes::new(*change)))
        } else {
            None
        }
    }
}

impl PlainWrite {
    async fn write(
        &self,
        transaction: &mut Transaction,
        input: Vec<SendableRecordBatchStream>,
    ) -> Result<u64> {
        let changes = self.mode.changes();
        let task = |rows| {
            let schema = Arc::clone(&transaction.state().schema);
            write_partition(rows, schema, changes.clone(), transaction.writer(Group::default()))
        };
        let (writers, counts): (Vec<_>, Vec<u64>) =
            in_parallel(input.into_iter().map(task).collect()).await?.into_iter().unzip();
        let (count, retired) = changes
            .map_or_else(|| (counts.iter().sum(), Vec::new()), |c| (c.count(), c.take_retired()));
        transaction.add(writers).await?;
        transaction.retire(retired).await?;
        transaction.record("rows", count);
        Ok(count)
    }
}

async fn write_partition(
    mut rows: SendableRecordBatchStream,
    schema: Arc<TableSchema>,
    changes: Option<Arc<Changes>>,
    mut writer: FileWriter,
) -> Result<(FileWriter, u64)> {
    let mut count = 0;
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
        let columns = match &changes {
            Some(changes) => changes.take(&batch)?.map(|written| written.columns),
            None => Some(batch.into_parts().1),
        };
        if let Some(columns) = columns {
            writer.write(&schema.rows_of(&columns)?).await?;
        }
    }
    Ok((writer, count))
}

impl fmt::Debug for PlainWrite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for PlainWrite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.mode.operation(), self.table.folder())
    }
}

#[async_trait]
impl TableWrite for PlainWrite {
    fn name(&self) -> &'static str {
        "WriteExec"
    }

    fn row_order(&self) -> RowOrder {
        RowOrder::AsSorted
    }

    async fn run(
        self: Arc<Self>,
        input: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
        _: ExecutionPlanMetricsSet,
    ) -> Result<Vec<u64>> {
        let workers = context.session_config().target_partitions();
        let mut transaction = self
            .mode
            .clone()
            .begin(&self.table, Kind::Table, workers)?
            .for_build(Build::of(&context));
        let has_keys = transaction.state().indexes()?.iter().any(Index::is_unique);
        if matches!(self.mode, WriteMode::Insert { reads_table: false, .. }) && !has_keys {
            transaction = transaction.only_appending();
        }
        let before = has_keys.then(|| transaction.state().clone());
        let mut work = self.write(&mut transaction, input).await;
        if work.is_ok() && has_keys {
            work = transaction.check_unique(&self.session, before.as_ref()).await.and(work);
        }
        Ok(vec![transaction.finish(self.mode.operation(), work).await?])
    }
}
