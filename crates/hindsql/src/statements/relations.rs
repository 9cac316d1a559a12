//! The tables, views and snapshots that one statement reads, each at one version.
//!
//! Invariant: planning learns of tables, files and varying functions only through here, so nothing
//! that it reads is missing from the statement's [`Inputs`].

use std::collections::HashMap;
use std::path::Path;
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
use hindsql_sql::{FrontEnd, Reading, TableName, answer_settings, parse_query};
use hindsql_store::tasks::spawn;
use hindsql_store::{Kind, SourceFile, StoredQuery, Table, TableScan, TableState};
use parking_lot::Mutex;

use super::attachments::Connections;
use super::views::{Planned, Source};
use crate::catalog::{Address, Catalog, DEFAULT_SCHEMA, Entry, is_temporary};
use crate::inputs::Patience;
use crate::session::Session;
use crate::stack::polled_with_room;
use crate::{Inputs, system};

const MAX_VIEW_DEPTH: usize = 100;

#[derive(Clone)]
pub(super) struct Relations {
    catalog: Catalog,
    session: Arc<SessionState>,
    owner: Arc<Session>,
    attached: Arc<Connections>,
    pub patience: Patience,
    /// Each table as the statement first saw it; `None` if there was none.
    seen: Arc<Mutex<HashMap<Table, Option<Arc<TableState>>>>>,
    reads: Arc<Mutex<Reads>>,
    /// The views whose queries are being planned, outermost first.
    views: Vec<Table>,
    /// The innermost one's schema, where its unqualified names are looked for first.
    home: Option<String>,
    /// The `final` setting that it is read with.
    is_final: bool,
}

/// What the queries planned so far read.
#[derive(Debug, Default)]
pub(super) struct Reads {
    pub inputs: Inputs,
    pub tables: HashMap<Table, Arc<TableState>>,
    files: Vec<SourceFile>,
    /// The name of one that the program registered.
    registered: Option<String>,
    /// How deep the views among them are nested.
    depth: usize,
}

impl Reads {
    fn add_view(&mut self, view: &Self) {
        self.inputs.merge(&view.inputs);
        self.tables.extend(view.tables.clone());
        self.files.extend_from_slice(&view.files);
        self.registered = self.registered.take().or(view.registered.clone());
        self.depth = self.depth.max(view.depth + 1);
    }
}

impl Relations {
    pub fn new(owner: &Arc<Session>, session: SessionState) -> Self {
        Self {
            catalog: owner.catalog.clone(),
            session: Arc::new(session),
            owner: Arc::clone(owner),
            attached: Arc::default(),
            patience: owner.patience,
            seen: Arc::default(),
            reads: Arc::default(),
            views: Vec::new(),
            home: None,
            is_final: true,
        }
    }

    pub fn session(&self) -> &Arc<SessionState> {
        &self.session
    }

    /// The same, for a query that is stored in that database.
    pub fn within(&self, database: Option<&String>) -> Result<Self> {
        Ok(Self { catalog: self.catalog.within(database)?, ..self.clone() })
    }

    /// Makes the statement read this version, whatever is pinned.
    pub fn fix(&self, Entry { table, state }: &Entry) {
        self.seen.lock().insert(table.clone(), Some(Arc::clone(state)));
    }

    async fn state_of(&self, table: &Table) -> Result<Option<Arc<TableState>>> {
        if let Some(seen) = self.seen.lock().get(table) {
            return Ok(seen.clone());
        }
        let state = self.catalog.readable(table).await?;
        Ok(self.seen.lock().entry(table.clone()).or_insert(state).clone())
    }

    async fn address_of(&self, name: &TableName) -> Result<Address> {
        if name.schema.is_none() && self.home.is_some() {
            let (database, schema) = (Some(self.catalog.name().to_owned()), self.home.clone());
            let at_home =
                self.catalog.locate(&TableName { database, schema, ..name.clone() }).await?;
            if self.state_of(&at_home.table).await?.is_some() {
                return Ok(at_home);
            }
            if at_home.schema != DEFAULT_SCHEMA {
                self.reads.lock().inputs.add_absent(at_home, &name.table);
            }
        }
        let address = self.catalog.resolve(name).await?;
        if name.schema.is_none() && !is_temporary(&address.table) {
            self.reads.lock().inputs.add_unqualified(&name.table);
        }
        Ok(address)
    }

    /// What `name` stands for, which the statement thereby reads.
    pub async fn input(&self, name: &TableName) -> Result<(Address, Entry)> {
        let address = self.address_of(name).await?;
        let Some(state) = self.state_of(&address.table).await? else {
            return self.catalog.missing(name).await;
        };
        let (mut reads, table) = (self.reads.lock(), address.table.clone());
        // What filled a temporary table is among the session's inputs already.
        if !is_temporary(&table) {
            reads.inputs.add_table(&address, &state);
        }
        reads.tables.insert(table.clone(), Arc::clone(&state));
        Ok((address, Entry { table, state }))
    }

    /// The `rows` of a table that has no versions.
    fn outside(
        &self,
        name: &TableName,
        reading: Reading,
        rows: Arc<dyn TableProvider>,
    ) -> Result<Arc<dyn TableProvider>> {
        if reading != Reading::plain(reading.is_final) {
            return plan_err!("{name} has only its present state");
        }
        self.reads_unknown(format!("it reads {name}, which is not stored here"));
        Ok(rows)
    }

    pub fn reads_unknown(&self, reason: String) {
        self.reads.lock().inputs.add_unknown(reason);
    }

    pub fn inputs(&self) -> Inputs {
        self.reads.lock().inputs.clone()
    }

    /// What the queries planned so far read.
    pub fn read(&self) -> Vec<Entry> {
        let reads = self.reads.lock();
        let tables = reads.tables.iter();
        tables.map(|(table, state)| Entry { table: table.clone(), state: state.clone() }).collect()
    }

    /// Adds the statement's Parquet files to an error in decoding one, which DataFusion does not name.
    pub fn name_files(&self, error: DataFusionError) -> DataFusionError {
        let is_parquet = match error.find_root() {
            DataFusionError::ArrowError(cause, _) => matches!(**cause, ArrowError::ParquetError(_)),
            other => matches!(other, DataFusionError::ParquetError(_)),
        };
        let files = match &self.reads.lock().files[..] {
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
        self.reads.lock().tables.contains_key(table)
    }

    /// The name of a temporary table or view that a query planned so far reads.
    pub fn temporary_read(&self) -> Option<String> {
        let read = self.read().into_iter();
        read.filter(|entry| is_temporary(&entry.table))
            .map(|entry| entry.state.name.clone())
            .min()
            .or(self.reads.lock().registered.clone())
    }

    fn front_end<'a>(&'a self, directory: &'a Path) -> FrontEnd<'a> {
        FrontEnd { session: &self.session, catalog: self, directory, is_final: self.is_final }
    }

    pub async fn plan_stored(&self, query: &StoredQuery) -> Result<LogicalPlan> {
        let front_end = self.front_end(&query.directory);
        let plan =
            polled_with_room(async { front_end.query(parse_query(&query.sql)?).await }).await;
        plan.map_err(|cause| {
            cause.with_diagnostic(Diagnostic::new_error(super::IN_STORED_TEXT, None))
        })
    }

    /// Plans `query` as the view in `view`, which it must not lead back to.
    pub async fn plan_view(&self, view: &Address, query: StoredQuery) -> Result<LogicalPlan> {
        let mut inner = match is_temporary(&view.table) {
            true => Self { home: None, ..self.clone() },
            false => Self { home: Some(view.schema.clone()), ..self.within(Some(&view.database))? },
        };
        inner.views.push(view.table.clone());
        if inner.views.len() > MAX_VIEW_DEPTH {
            return plan_err!(
                "views are nested more than {MAX_VIEW_DEPTH} deep; make a table of one of them"
            );
        }
        let (schema, settings) = (view.schema.clone(), answer_settings(&self.session));
        let source = Source { query, schema, settings, is_final: self.is_final };
        if let Some(known) = self.owner.views.get(&view.table, &source)
            && inner.would_read(&known.reads).await?
        {
            self.reads.lock().add_view(&known.reads);
            return Ok(known.plan.clone());
        }

        let (reads, query) = (Arc::<Mutex<Reads>>::default(), source.query.clone());
        inner.reads = Arc::clone(&reads);
        let planning = async move { inner.plan_stored(&query).await };
        // On a task of its own, so that a chain of views does not pile up on one stack.
        let plan = if self.views.is_empty() { planning.await } else { spawn(planning).await };
        let reads = std::mem::take(&mut *reads.lock());
        self.reads.lock().add_view(&reads);
        let plan = plan?;
        self.owner.views.offer(&view.table, Planned { source, plan: plan.clone(), reads });
        Ok(plan)
    }

    /// Whether planning the innermost view here would succeed, and come to the same `reads`.
    async fn would_read(&self, reads: &Reads) -> Result<bool> {
        for (table, then) in &reads.tables {
            let now = self.state_of(table).await?;
            if self.views.contains(table)
                || now.is_none_or(|now| now.last_commit() != then.last_commit())
            {
                return Ok(false);
            }
        }
        Ok(self.views.len() + reads.depth <= MAX_VIEW_DEPTH
            && reads.inputs.first_change_of_meaning(&self.catalog).await?.is_none())
    }
}

#[async_trait]
impl hindsql_sql::Catalog for Relations {
    async fn table(&self, name: &TableName, reading: Reading) -> Result<Arc<dyn TableProvider>> {
        if let Some(schema) = name.schema.as_ref().filter(|schema| system::is_own(schema)) {
            let catalog = self.catalog.within(name.database.as_ref())?;
            if reading != Reading::plain(reading.is_final) {
                return plan_err!("{name} has only its present state");
            }
            self.reads_unknown(format!("it reads {schema}.{}", name.table));
            let rows = system::table(&catalog, schema, &name.table).await?;
            return Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?));
        }
        // A stored view looks at home first, as it does for a temporary table's name.
        if let Some(rows) = self.owner.registered(name)
            && (self.home.is_none() || self.input(name).await.is_err())
        {
            self.reads.lock().registered = Some(name.table.clone());
            return self.outside(name, reading, rows);
        }
        let stored = self.input(name).await;
        if stored.is_err()
            && !self.catalog.is_confined
            && let Some(rows) = self.attached.table(&self.catalog, name).await?
        {
            return self.outside(name, reading, rows);
        }
        let (address, Entry { table, mut state }) = stored?;
        if let Some(version) = reading.version {
            if state.kind == Kind::View {
                return plan_err!("VERSION AS OF needs a table, and {name} is a view");
            }
            state = table.at_version(&state, version).await?;
        }
        if self.views.contains(&table) {
            return plan_err!("the view {name} would read itself");
        }
        let plan = match (state.kind, reading.as_of) {
            (Kind::Snapshot, _) if let Some(times) = reading.diff => {
                Snapshot::new(&table, state)?.diff(&self.front_end(Path::new("")), times)?
            }
            (kind, _) if reading.diff.is_some() => {
                return plan_err!(
                    "snapshot_diff needs a snapshot, and {name} is a {}",
                    kind.noun()
                );
            }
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
                let mut reader = Self { is_final: reading.is_final, ..self.clone() };
                // Whoever stored it was allowed what it reads.
                reader.catalog.is_confined &= is_temporary(&table);
                reader.plan_view(&address, query).await.map_err(outermost)?
            }
            (Kind::Replacing, None) if !reading.is_final => {
                // Compaction drops them, and counts as no change.
                self.reads_unknown(format!("it reads the superseded rows of {name}"));
                return Ok(Arc::new(TableScan::new(table, state).with_retired_rows()));
            }
            (Kind::Replacing, None) => return Ok(Arc::new(Definition::scan(table, state)?)),
            (Kind::Table | Kind::Dropped, None) => {
                return Ok(Arc::new(TableScan::new(table, state)));
            }
        };
        Ok(Arc::new(ViewTable::new(plan, None)))
    }

    fn check_may_read_files(&self) -> Result<()> {
        self.catalog.check_may_leave(&"a file")
    }

    async fn reads_files(&self, directory: &Path, pattern: &str, paths: Vec<SourceFile>) {
        let inputs = Inputs::of_files((directory, pattern), &paths, self.patience).await;
        let mut reads = self.reads.lock();
        reads.inputs.merge(&inputs);
        reads.files.extend(paths);
    }

    fn calls_varying(&self, function: &str) {
        self.reads_unknown(format!("it calls {function}()"));
    }
}
