//! One session of the database, for callers that block: Jinja is not asynchronous.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::TryStreamExt;
use hindsql::arrow::array::RecordBatch;
use hindsql::arrow::datatypes::SchemaRef;
use hindsql::{Database, Output, Relation, Statement, TableName};
use tokio::runtime::Handle;

use crate::error::{Error, Result};
use crate::sql::quoted;

#[derive(Debug, Clone)]
pub(crate) struct Connection {
    pub database: Database,
    runtime: Handle,
    has_written: Arc<AtomicBool>,
}

/// What the last statement of a script gave.
#[derive(Debug, Default)]
pub(crate) struct Answer {
    /// `None` if it was no query.
    pub columns: Option<SchemaRef>,
    pub batches: Vec<RecordBatch>,
    /// Returned or written.
    pub rows: u64,
}

impl Connection {
    pub fn new(database: Database, runtime: Handle) -> Self {
        Self { database, runtime, has_written: Arc::default() }
    }

    /// Another session, which has read and written nothing.
    pub fn fresh(&self) -> Self {
        Self::new(self.database.session(), self.runtime.clone())
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// Whether it has been given anything but queries.
    pub fn has_written(&self) -> bool {
        self.has_written.load(Ordering::Relaxed)
    }

    pub fn run(&self, script: &str) -> hindsql::Result<Answer> {
        let mut answer = Answer::default();
        for statement in Statement::parse_all(script) {
            let statement = statement?;
            self.has_written.fetch_or(!statement.is_query(), Ordering::Relaxed);
            answer = match self.wait(self.database.execute(&statement))? {
                Output::Done(rows) => Answer { rows, ..Answer::default() },
                Output::Rows(rows) => {
                    let columns = Some(rows.schema());
                    let batches: Vec<_> = self.wait(rows.try_collect())?;
                    let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
                    Answer { columns, batches, rows }
                }
            };
        }
        Ok(answer)
    }

    /// The same for SQL that a user wrote: an error quotes its line.
    pub fn run_quoting(&self, script: &str) -> Result<Answer> {
        self.run(script).map_err(|cause| Error::in_sql(&cause, script))
    }

    pub fn relation(&self, name: &TableName) -> Result<Option<Relation>> {
        Ok(self.wait(self.database.relation(name))?)
    }

    /// Makes the database and the schema that `name` is in.
    pub fn make_room_for(&self, name: &TableName) -> Result<()> {
        let Some(schema) = &name.schema else { return Ok(()) };
        let database = name.database.as_deref().unwrap_or(self.database.name());
        self.database.create_database(database)?;
        self.run(&format!("create schema if not exists {}.{}", quoted(database), quoted(schema)))?;
        Ok(())
    }

    /// Drops the table or view, if there is one. A snapshot is refused.
    pub fn drop_relation(&self, name: &TableName) -> Result<()> {
        if let Some(relation) = self.relation(name)? {
            let noun = if relation.kind == hindsql::Kind::View { "view" } else { "table" };
            self.run(&format!("drop {noun} if exists {}", name.to_sql()))?;
        }
        Ok(())
    }
}
