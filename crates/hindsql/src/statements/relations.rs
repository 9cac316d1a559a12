//! The tables, views and snapshots that one statement reads, each at one version.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::error::ArrowError;
use datafusion::catalog::TableProvider;
use datafusion::common::{Diagnostic, exec_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::datasource::{MemTable, ViewTable};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use hindsql_replacing::Definition;
use hindsql_snapshot::Snapshot;
use hindsql_sql::{FrontEnd, Reading, TableName, parse_query};
use hindsql_store::tasks::spawn;
use hindsql_store::{Kind, StoredQuery, Table, TableScan};
use object_store::path::Path;
use parking_lot::Mutex;

use crate::catalog::{Catalog, Entry, is_temporary};
use crate::stack::polled_with_room;
use crate::system;

const MAX_VIEW_DEPTH: usize = 100;

#[derive(Clone)]
pub(super) struct Relations {
    catalog: Arc<Catalog>,
    session: Arc<SessionState>,
    pinned: Arc<Mutex<HashMap<Path, Entry>>>,
    read: Arc<Mutex<HashSet<Path>>>,
    files: Arc<Mutex<Vec<PathBuf>>>,
    /// The views whose queries are being planned, outermost first.
    views: Vec<Path>,
    /// The innermost one's schema, where its unqualified names are looked for first.
    home: Option<String>,
    /// The `final` setting that it is read with.
    is_final: bool,
}

impl Relations {
    pub fn new(catalog: Arc<Catalog>, session: SessionState) -> Self {
        Self {
            catalog,
            session: Arc::new(session),
            pinned: Arc::default(),
            read: Arc::default(),
            files: Arc::default(),
            views: Vec::new(),
            home: None,
            is_final: true,
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn session(&self) -> &Arc<SessionState> {
        &self.session
    }

    /// What `name` stands for, at the version that this statement first saw.
    pub async fn get(&self, name: &TableName) -> Result<Entry> {
        let entry = self.catalog.get(name).await?;
        Ok(self.pinned.lock().entry(entry.table.folder().clone()).or_insert(entry).clone())
    }

    /// Adds the statement's Parquet files to an error in decoding one, which DataFusion does not name.
    pub fn name_files(&self, error: DataFusionError) -> DataFusionError {
        let is_parquet = match error.find_root() {
            DataFusionError::ArrowError(cause, _) => matches!(**cause, ArrowError::ParquetError(_)),
            other => matches!(other, DataFusionError::ParquetError(_)),
        };
        let files = match &self.files.lock()[..] {
            [only] if is_parquet => only.display().to_string(),
            all @ [first, ..] if is_parquet => {
                format!("one of the {} files read, from {} on,", all.len(), first.display())
            }
            _ => return error,
        };
        exec_datafusion_err!(
            "{files} cannot be decoded ({}); export it again",
            error.find_root().message()
        )
    }

    /// Whether a query planned so far reads `table`.
    pub fn is_read(&self, table: &Table) -> bool {
        self.read.lock().contains(table.folder())
    }

    /// The name of a temporary table or view that a query planned so far reads.
    pub fn temporary_read(&self) -> Option<String> {
        let pinned = self.pinned.lock();
        let read = pinned.values().filter(|entry| self.is_read(&entry.table));
        read.filter(|entry| is_temporary(&entry.table)).map(|entry| entry.state.name.clone()).min()
    }

    pub async fn plan_stored(&self, query: &StoredQuery) -> Result<LogicalPlan> {
        let front_end = FrontEnd {
            session: &self.session,
            catalog: self,
            directory: &query.directory,
            is_final: self.is_final,
        };
        let plan =
            polled_with_room(async { front_end.query(parse_query(&query.sql)?).await }).await;
        plan.map_err(|cause| {
            cause.with_diagnostic(Diagnostic::new_error(super::IN_STORED_TEXT, None))
        })
    }

    /// Plans `query` as the view in `view`, which it must not lead back to.
    pub async fn plan_view(
        &self,
        (name, view): (&TableName, &Table),
        query: StoredQuery,
    ) -> Result<LogicalPlan> {
        let mut inner = self.clone();
        inner.home.clone_from(&name.schema);
        inner.views.push(view.folder().clone());
        if inner.views.len() > MAX_VIEW_DEPTH {
            return plan_err!(
                "views are nested more than {MAX_VIEW_DEPTH} deep; make a table of one of them"
            );
        }
        // On a task of its own, so that a chain of views does not pile up on one stack.
        spawn(async move { inner.plan_stored(&query).await }).await
    }
}

#[async_trait]
impl hindsql_sql::Catalog for Relations {
    async fn table(&self, name: &TableName, reading: Reading) -> Result<Arc<dyn TableProvider>> {
        if let Some(schema) = name.schema.as_ref().filter(|schema| system::is_own(schema)) {
            self.catalog.check_database(name.database.as_ref())?;
            if reading.as_of.is_some() || reading.version.is_some() {
                return plan_err!("{name} has only its present state");
            }
            let rows = system::table(&self.catalog, schema, &name.table).await?;
            return Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?));
        }
        let at_home =
            TableName { schema: name.schema.clone().or_else(|| self.home.clone()), ..name.clone() };
        let name = if at_home != *name && self.catalog.find(&at_home).await?.is_some() {
            &at_home
        } else {
            name
        };
        let Entry { table, mut state } = self.get(name).await?;
        if let Some(version) = reading.version {
            if state.kind == Kind::View {
                return plan_err!("VERSION AS OF needs a table, and {name} is a view");
            }
            state = table.at_version(&state, version).await?;
        }
        self.read.lock().insert(table.folder().clone());
        if self.views.contains(table.folder()) {
            return plan_err!("the view {name} would read itself");
        }
        let plan = match (state.kind, reading.as_of) {
            (Kind::Snapshot, Some(time)) => Snapshot::new(&table, state)?.as_of(time)?,
            (Kind::Snapshot, None) => return Ok(Arc::new(Snapshot::new(&table, state)?)),
            (kind, Some(_)) => {
                return plan_err!(
                    "FOR SYSTEM_TIME AS OF needs a snapshot, and {name} is a {}",
                    kind.noun()
                );
            }
            (Kind::View, None) => {
                let query = state
                    .query()?
                    .ok_or_else(|| plan_datafusion_err!("the view {name} has lost its query"))?;
                let outermost = |cause: DataFusionError| {
                    if self.views.is_empty() {
                        cause.context(format!("view {name}"))
                    } else {
                        cause
                    }
                };
                let reader = Self { is_final: reading.is_final, ..self.clone() };
                reader.plan_view((name, &table), query).await.map_err(outermost)?
            }
            (Kind::Replacing, None) if !reading.is_final => {
                return Ok(Arc::new(TableScan::new(table, state).with_retired_rows()));
            }
            (Kind::Replacing, None) => return Ok(Arc::new(Definition::scan(table, state)?)),
            (Kind::Table | Kind::Dropped, None) => {
                return Ok(Arc::new(TableScan::new(table, state)));
            }
        };
        Ok(Arc::new(ViewTable::new(plan, None)))
    }

    fn reads_files(&self, paths: &[PathBuf]) {
        self.files.lock().extend_from_slice(paths);
    }
}
