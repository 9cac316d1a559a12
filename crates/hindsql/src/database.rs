//! A database, and running SQL on it.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::plan_datafusion_err;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use hindsql_sql::{Script, TableName};
use hindsql_store::{Scratch, Storage, StoreError, TableState};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use crate::catalog::Catalog;
use crate::session::Session;
use crate::stack::{polled_with_room, with_room};
use crate::statements::Execution;
use crate::system::{Meter, Progress, Recording};
use crate::{Error, Result, memory};

type ColumnsByTable = Vec<(String, Vec<String>)>;

/// How much of the machine a database may use.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The tasks that a statement runs on. By default, one a core.
    pub threads: Option<NonZeroUsize>,
    /// The bytes that operators may hold before they spill to disk or fail. By default, 60% of the
    /// machine's or the container's memory.
    pub memory_limit: Option<usize>,
}

/// A folder of tables, and a session on it. Clones are cheap and share both, and any number of tasks
/// may run statements at once.
#[derive(Debug, Clone)]
pub struct Database {
    pub(crate) session: Arc<Session>,
    pub(crate) settings: Arc<RwLock<Arc<SessionState>>>,
}

/// One parsed statement.
#[derive(Debug, Clone)]
pub struct Statement {
    pub(crate) parsed: hindsql_sql::Statement,
    pub(crate) sql: String,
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

    pub(crate) fn parse_one(sql: &str) -> Result<Self> {
        match <[_; 1]>::try_from(Self::parse_all(sql).into_iter().collect::<Result<Vec<_>>>()?) {
            Ok([only]) => Ok(only),
            Err(all) => {
                Err(plan_datafusion_err!("expected one statement, not {}", all.len()).into())
            }
        }
    }

    /// The text of each statement in `sql`, whether or not it parses.
    pub fn split(sql: &str) -> Result<Vec<&str>> {
        Ok(Script::new(sql)?.split())
    }

    /// Whether it is a query, which changes nothing.
    pub fn is_query(&self) -> bool {
        matches!(self.parsed, hindsql_sql::Statement::Query(_))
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
    cancelled: Option<BoxFuture<'static, ()>>,
    span: Span,
}

impl Rows {
    pub(crate) fn new(stream: SendableRecordBatchStream) -> Self {
        Self { stream, recording: None, cancelled: None, span: Span::current() }
    }

    pub(crate) fn cancelled_by(self, token: CancellationToken) -> Self {
        Self { cancelled: Some(token.cancelled_owned().boxed()), ..self }
    }

    pub(crate) fn of(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let batches = futures::stream::iter(batches.into_iter().map(Ok));
        Self::new(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    /// Their columns.
    pub fn schema(&self) -> SchemaRef {
        self.stream.schema()
    }
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self::of(batch.schema(), vec![batch])
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let _entered = self.span.clone().entered();
        if self.cancelled.as_mut().is_some_and(|cancelled| cancelled.poll_unpin(context).is_ready())
        {
            *self = Self::of(self.schema(), Vec::new());
            return Poll::Ready(Some(Err(Error::cancelled())));
        }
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
    /// Opens the database in `folder`, creating the folder if it is missing. It may also be a
    /// URL such as `s3://bucket/prefix`.
    pub fn open(folder: impl AsRef<Path>, options: Options) -> Result<Self> {
        Self::with_catalog(Catalog::open(folder.as_ref())?, options)
    }

    /// A new database, named `memory`, that lasts as long as its clones.
    pub fn in_memory(options: Options) -> Result<Self> {
        Self::with_storage("memory", Storage::in_memory(), options)
    }

    /// The database at the root of `storage`, which SQL knows as `name`.
    pub fn with_storage(name: &str, storage: Storage, options: Options) -> Result<Self> {
        Self::with_catalog(Catalog::new(name, storage), options)
    }

    fn with_catalog(catalog: Catalog, options: Options) -> Result<Self> {
        let scratch = Arc::new(Scratch::new(catalog.storage().folder.clone()));
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(memory::Pool::new(options.memory_limit)))
            .with_disk_manager_builder(
                DiskManagerBuilder::default()
                    .with_temp_file_factory(scratch)
                    .with_max_spill_merge_fan_in(memory::MOST_MERGED_FILES),
            );
        let threads = options.threads.or_else(|| std::thread::available_parallelism().ok());
        let settings = hindsql_sql::new_session(
            catalog.name(),
            runtime.build_arc()?,
            threads.map_or(1, NonZeroUsize::get),
        );
        Ok(Self {
            session: Arc::new(Session::first(catalog)),
            settings: Arc::new(RwLock::new(Arc::new(settings))),
        })
    }

    /// Another session on the same folder, with the same caches and pins. It has its own copy of
    /// the settings, its own temporary tables and its own [inputs](Self::inputs). It is cheap.
    #[must_use]
    pub fn session(&self) -> Self {
        let settings = Arc::new(RwLock::new(Arc::clone(&self.settings.read())));
        Self { session: Arc::new(self.session.another()), settings }
    }

    /// Makes relative paths in SQL start at `directory`, rather than at the working directory.
    #[must_use]
    pub fn in_directory(mut self, directory: PathBuf) -> Self {
        let absolute = directory.canonicalize().or_else(|_| std::path::absolute(&directory));
        Arc::make_mut(&mut self.session).directory = Some(absolute.unwrap_or(directory));
        self
    }

    /// Refuses to write anything but temporary tables, with [`ReadOnly`](crate::ErrorKind::ReadOnly).
    #[must_use]
    pub fn read_only(mut self) -> Self {
        Arc::make_mut(&mut self.session).is_read_only = true;
        self
    }

    /// Refuses files, sibling databases and attached ones, except where a stored view reads them.
    /// With [`Self::read_only`], that is fit for SQL from someone else.
    #[must_use]
    pub fn confined(mut self) -> Self {
        Arc::make_mut(&mut self.session).catalog.is_confined = true;
        self
    }

    /// Whether it refuses writes.
    pub fn is_read_only(&self) -> bool {
        self.session.is_read_only
    }

    /// Its memory limit and spill files, for a `SessionContext` of your own to share.
    pub fn runtime(&self) -> Arc<RuntimeEnv> {
        Arc::clone(self.settings.read().runtime_env())
    }

    /// The name by which SQL knows it.
    pub fn name(&self) -> &str {
        self.session.catalog.name()
    }

    /// The time by its clock, in microseconds since 1970.
    pub fn now_micros(&self) -> i64 {
        self.session.catalog.storage().clock.now_micros()
    }

    /// Creates the database of this name, as a folder beside this one's, if it is missing.
    pub fn create_database(&self, name: &str) -> Result<()> {
        if self.session.catalog.database(name)?.is_none() {
            self.session.check_writable(&format!("the database {name}"))?;
        }
        Ok(self.session.catalog.create_database(name)?)
    }

    /// Runs one statement. If it writes, it has committed by the time that this returns.
    pub fn execute<'a>(&'a self, statement: &'a Statement) -> BoxFuture<'a, Result<Output>> {
        polled_with_room(async move {
            let Statement { parsed, sql } = statement;
            // Its text may hold a password.
            let sql =
                if let hindsql_sql::Statement::Attach { .. } = parsed { "ATTACH" } else { sql };
            let span = tracing::info_span!(
                "statement",
                database = self.name(),
                kind = sql.split_whitespace().next()
            );
            let mut recording = Box::new(self.recording(sql));
            let mut output = self.run(parsed, &recording.meter).instrument(span).await;
            match &mut output {
                Ok(Output::Rows(rows)) => rows.recording = Some(recording),
                Ok(Output::Done(rows)) => recording.record.written_rows = *rows,
                Err(error) => recording.record.error = Some(error.to_string()),
            }
            output
        })
    }

    /// The columns of the rows that a statement would give, if any. It writes nothing.
    pub fn describe<'a>(
        &'a self,
        statement: &'a Statement,
    ) -> BoxFuture<'a, Result<Option<SchemaRef>>> {
        polled_with_room(async move {
            let execution = self.execution(&self.meter())?;
            Ok(execution.describe(statement.parsed.clone()).await?)
        })
    }

    async fn run(&self, statement: &hindsql_sql::Statement, meter: &Arc<Meter>) -> Result<Output> {
        if let hindsql_sql::Statement::Set { name, value } = statement {
            hindsql_sql::set(Arc::make_mut(&mut self.settings.write()), name, value.as_deref())?;
            return Ok(Output::Done(0));
        }
        self.attempt(meter, |execution| Box::pin(execution.run(statement.clone()))).await
    }

    pub(crate) fn meter(&self) -> Arc<Meter> {
        Meter::new(self.settings.read().runtime_env())
    }

    pub(crate) fn recording(&self, sql: &str) -> Recording {
        let catalog = &self.session.catalog;
        Recording::start(catalog.query_log(), sql, catalog.storage().now_millis(), self.meter())
    }

    pub(crate) fn execution(&self, meter: &Arc<Meter>) -> Result<Execution> {
        let settings = Arc::clone(&self.settings.read());
        Ok(Execution::new(&self.session, Arc::unwrap_or_clone(settings), meter)?)
    }

    /// Does `work` until it does not lose a commit race. Only that attempt counts as the session's.
    pub(crate) async fn attempt<T>(
        &self,
        meter: &Arc<Meter>,
        work: impl for<'a> Fn(&'a mut Execution) -> BoxFuture<'a, datafusion::error::Result<T>>,
    ) -> Result<T> {
        loop {
            let mut execution = self.execution(meter)?;
            match work(&mut execution).await {
                Err(error) if StoreError::is_conflict(&error) => {
                    tracing::debug!("lost a commit race")
                }
                Err(error)
                    if StoreError::is_missing_file(&error) && execution.was_swept().await => {}
                outcome => {
                    execution.end().await;
                    return Ok(outcome?);
                }
            }
        }
    }

    /// What happened to one key of a snapshot, in order: `valid_from`, `valid_to`, `change`,
    /// `changed_columns`, and then the source's columns. Each part of `key` is its text, or NULL.
    pub fn key_history<'a>(
        &'a self,
        snapshot: &'a TableName,
        key: &'a [Option<String>],
    ) -> BoxFuture<'a, Result<RecordBatch>> {
        polled_with_room(async move {
            let execution = self.execution(&self.meter())?;
            Ok(execution.key_history(snapshot, key).await?)
        })
    }

    /// That of the statement that started last, while it runs.
    pub fn progress(&self) -> Progress {
        self.session.catalog.query_log().progress()
    }

    /// The name of every table, view and snapshot, with those of its columns.
    pub fn columns_by_table(&self) -> BoxFuture<'_, Result<ColumnsByTable>> {
        polled_with_room(async move {
            let describe = |state: &TableState| {
                (
                    state.name.clone(),
                    state.schema.columns().iter().map(|column| column.name.clone()).collect(),
                )
            };
            Ok(self
                .session
                .catalog
                .everything()
                .await?
                .iter()
                .map(|(_, entry)| describe(&entry.state))
                .collect())
        })
    }

    /// The names of the functions that SQL can call, in order.
    pub fn function_names(&self) -> Vec<String> {
        hindsql_sql::function_names(&self.settings.read()).into_iter().map(str::to_owned).collect()
    }

    /// Changes a setting, as `SET name = value` does.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        Ok(hindsql_sql::set(Arc::make_mut(&mut self.settings.write()), name, Some(value))?)
    }
}
