//! A database, and running SQL on it.

use std::num::NonZeroUsize;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use futures::{Stream, StreamExt, TryStreamExt};
use hindsql_sql::Script;
use hindsql_store::{Storage, TableState, retry_conflicts};
use parking_lot::RwLock;

use crate::catalog::Catalog;
use crate::stack::{polled_with_room, with_room};
use crate::statements::Execution;
use crate::system::{Meter, Progress, Recording};
use crate::{Error, Result};

/// How much of the machine a database may use.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The tasks that a statement runs on. By default, one a core.
    pub threads: Option<NonZeroUsize>,
    /// The bytes that operators may hold before they spill to disk or fail. By default, any number.
    pub memory_limit: Option<usize>,
}

/// A folder of tables. Clones share it, and its settings.
#[derive(Debug, Clone)]
pub struct Database {
    catalog: Arc<Catalog>,
    session: Arc<RwLock<Arc<SessionState>>>,
}

/// One parsed statement.
#[derive(Debug, Clone)]
pub struct Statement {
    parsed: hindsql_sql::Statement,
    sql: String,
}

impl Statement {
    /// The statements of `sql`, up to and including the first that does not parse.
    pub fn parse_all(sql: &str) -> Vec<Result<Self>> {
        with_room(|| match Script::new(sql) {
            Ok(script) => script
                .map(|statement| Ok(statement.map(|(parsed, sql)| Self { parsed, sql })?))
                .collect(),
            Err(error) => vec![Err(error.into())],
        })
    }

    /// Whether `sql` is empty or ends in a semicolon, outside any quote or comment.
    pub fn is_complete(sql: &str) -> bool {
        Script::is_complete(sql)
    }
}

/// What a statement gives back.
pub enum Output {
    /// Rows, computed as they are read.
    Rows(Rows),
    /// The statement is done, and wrote or removed this many rows.
    Done(u64),
}

/// A stream of a statement's rows.
pub struct Rows {
    stream: SendableRecordBatchStream,
    recording: Option<Box<Recording>>,
}

impl Rows {
    pub(crate) fn new(stream: SendableRecordBatchStream) -> Self {
        Self { stream, recording: None }
    }

    /// Their columns.
    pub fn schema(&self) -> SchemaRef {
        self.stream.schema()
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(with_room(|| self.stream.poll_next_unpin(context)))
            .map(|next| next.map_err(Error::from));
        match (&next, &mut self.recording) {
            (Some(Ok(rows)), Some(recording)) => {
                recording.record.result_rows += rows.num_rows() as u64
            }
            (Some(Err(error)), Some(recording)) => recording.record.error = Some(error.to_string()),
            _ => self.recording = None,
        }
        Poll::Ready(next)
    }
}

impl Database {
    /// Opens the database in `folder`, creating the folder if it is missing.
    pub fn open(folder: impl AsRef<Path>, options: Options) -> Result<Self> {
        let storage = Storage::local(folder.as_ref())?;
        let folder = folder.as_ref().canonicalize().map_err(DataFusionError::from)?;
        Self::with_storage(
            &folder.file_stem().unwrap_or_default().to_string_lossy(),
            storage,
            options,
        )
    }

    /// A new database, named `memory`, that lasts as long as its clones.
    pub fn in_memory(options: Options) -> Result<Self> {
        Self::with_storage("memory", Storage::in_memory(), options)
    }

    /// The database at the root of `storage`, which SQL knows as `name`.
    pub fn with_storage(name: &str, storage: Storage, options: Options) -> Result<Self> {
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(bytes) = options.memory_limit {
            runtime = runtime.with_memory_limit(bytes, 1.0);
        }
        let threads = options.threads.or_else(|| std::thread::available_parallelism().ok());
        let session = hindsql_sql::new_session(
            name,
            runtime.build_arc()?,
            threads.map_or(1, NonZeroUsize::get),
        );
        Ok(Self {
            catalog: Arc::new(Catalog::new(name, storage)),
            session: Arc::new(RwLock::new(Arc::new(session))),
        })
    }

    /// Runs the statements of `sql` in order, stopping at the first error, and returns the rows of
    /// the last.
    pub async fn sql(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for statement in Statement::parse_all(sql) {
            batches = match self.execute(&statement?).await? {
                Output::Rows(rows) => rows.try_collect().await?,
                Output::Done(_) => Vec::new(),
            };
        }
        Ok(batches)
    }

    /// Runs one statement. If it writes, it has committed by the time that this returns.
    pub async fn execute(&self, Statement { parsed, sql }: &Statement) -> Result<Output> {
        let (log, now) = (self.catalog.query_log(), self.catalog.storage().now_millis());
        let mut recording =
            Box::new(Recording::start(log, sql, now, self.session.read().runtime_env()));
        let mut output = polled_with_room(self.run(parsed, &recording.meter)).await;
        match &mut output {
            Ok(Output::Rows(rows)) => rows.recording = Some(recording),
            Ok(Output::Done(rows)) => recording.record.written_rows = *rows,
            Err(error) => recording.record.error = Some(error.to_string()),
        }
        output
    }

    async fn run(&self, statement: &hindsql_sql::Statement, meter: &Arc<Meter>) -> Result<Output> {
        if let hindsql_sql::Statement::Set { name, value } = statement {
            hindsql_sql::set(Arc::make_mut(&mut self.session.write()), name, value.as_deref())?;
            return Ok(Output::Done(0));
        }
        let attempt = || async {
            let session = SessionState::clone(&self.session.read());
            Execution::new(&self.catalog, session, meter)?.run(statement.clone()).await
        };
        Ok(retry_conflicts(attempt).await?)
    }

    /// That of the statement that started last, while it runs.
    pub fn progress(&self) -> Progress {
        self.catalog.query_log().progress()
    }

    /// The name of every table, view and snapshot, with those of its columns.
    pub async fn columns_by_table(&self) -> Result<Vec<(String, Vec<String>)>> {
        let describe = |state: &TableState| {
            (
                state.name.clone(),
                state.schema.columns().iter().map(|column| column.name.clone()).collect(),
            )
        };
        Ok(self
            .catalog
            .everything()
            .await?
            .iter()
            .map(|(_, entry)| describe(&entry.state))
            .collect())
    }

    /// The names of the functions that SQL can call, in order.
    pub fn function_names(&self) -> Vec<String> {
        hindsql_sql::function_names(&self.session.read()).into_iter().map(str::to_owned).collect()
    }

    /// Changes a setting, as `SET name = value` does.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        Ok(hindsql_sql::set(Arc::make_mut(&mut self.session.write()), name, Some(value))?)
    }
}
