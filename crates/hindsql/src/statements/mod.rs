//! Carrying out one statement.
//!
//! An [`Execution`] is one attempt. It reads each table's state once and plans against that; if its
//! commit loses a race, it is thrown away and the statement starts again.

mod alter;
mod attachments;
mod builds;
mod check;
mod definitions;
mod indexes;
mod inspect;
mod relations;
mod rows;
mod snapshots;
mod tables;
mod upkeep;
mod views;

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::arrow::temporal_conversions::timestamp_us_to_datetime;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use hindsql_sql::{FrontEnd, SourceQuery, Statement, TableName, copy_to};
use hindsql_store::{Build, StoredQuery, Table, TableState, execute_in_order, physical_plan};
use parking_lot::Mutex;
use relations::Relations;
pub(crate) use views::ViewPlans;

use crate::catalog::{Catalog, Entry, is_temporary};
use crate::inputs::Engine;
use crate::session::Session;
use crate::system::Meter;
use crate::{Inputs, Output, Rows};

/// Marks an error whose place is in a stored query's text, not the statement's.
pub(crate) const IN_STORED_TEXT: &str = "in stored text";

pub(crate) struct Execution {
    owner: Arc<Session>,
    relations: Relations,
    directory: PathBuf,
    meter: Arc<Meter>,
    /// That of a build.
    recipe: Option<serde_json::Value>,
    /// The tables that it may write, each with the version that it started from.
    targets: Mutex<Vec<Entry>>,
}

/// A statement that moves rows, planned.
enum Work {
    Query(LogicalPlan),
    /// Its plan returns counts, which are the statement's result if `reports`.
    Write {
        plan: LogicalPlan,
        reports: bool,
    },
    /// `IF NOT EXISTS`, and it does.
    Nothing,
}

impl Execution {
    pub fn new(
        owner: &Arc<Session>,
        mut session: SessionState,
        meter: &Arc<Meter>,
    ) -> Result<Self> {
        let now = owner.catalog.storage().clock.now_micros();
        session.execution_props_mut().query_execution_start_time =
            timestamp_us_to_datetime(now).map(|now| now.and_utc());
        Ok(Self {
            owner: Arc::clone(owner),
            relations: Relations::new(owner, session),
            directory: owner.directory()?,
            meter: Arc::clone(meter),
            recipe: None,
            targets: Mutex::default(),
        })
    }

    /// Leaves the session with what was read, and without the pins of what was written.
    pub async fn end(self) {
        let inputs = self.inputs();
        self.owner.inputs.lock().merge(&inputs);
        let catalog = &self.owner.catalog;
        for Entry { table, state } in self.targets.into_inner() {
            let is_as_it_was =
                |latest: Arc<TableState>| latest.last_commit() == state.last_commit();
            if catalog.pinned(&table).is_some()
                && !table.latest().await.ok().flatten().is_some_and(is_as_it_was)
            {
                catalog.unpin(&table);
            }
        }
    }

    /// Whether a vacuum or a drop may have removed files of a version that the statement uses.
    pub async fn was_swept(&self) -> bool {
        let used = [self.relations.read(), self.targets.lock().clone()].concat();
        for Entry { table, state } in used {
            let is_swept = |latest: Arc<TableState>| state.is_swept_by(&latest);
            if self.catalog().pinned(&table).is_none()
                && table.latest().await.ok().flatten().is_some_and(is_swept)
            {
                return true;
            }
        }
        false
    }

    /// What has been read so far.
    fn inputs(&self) -> Inputs {
        let engine = Engine::new(self.catalog(), hindsql_sql::answer_settings(self.session()));
        self.relations.inputs().ran_by(engine, &self.directory)
    }

    /// Every statement calls this before it writes `table`, whose latest state is `state`.
    fn will_write(
        &self,
        name: &dyn Display,
        table: &Table,
        state: Option<&Arc<TableState>>,
    ) -> Result<()> {
        if !is_temporary(table) {
            self.owner.check_writable(name)?;
        }
        let entry = state.map(|state| Entry { table: table.clone(), state: Arc::clone(state) });
        self.targets.lock().extend(entry);
        Ok(())
    }

    /// The latest version of `name`, which is about to be written. The statement reads that too.
    async fn target(&self, name: &TableName) -> Result<Entry> {
        if self.owner.registered(name).is_some() {
            return plan_err!(
                "{name} is registered, and can only be read; a stored table of that name is main.{name}"
            );
        }
        let entry = self.catalog().get(name).await?;
        self.will_write(name, &entry.table, Some(&entry.state))?;
        self.relations.fix(&entry);
        Ok(entry)
    }

    fn catalog(&self) -> &Catalog {
        &self.owner.catalog
    }

    fn session(&self) -> &Arc<SessionState> {
        self.relations.session()
    }

    fn front_end(&self) -> FrontEnd<'_> {
        FrontEnd {
            session: self.session(),
            catalog: &self.relations,
            directory: &self.directory,
            is_final: hindsql_sql::is_final(self.session()),
        }
    }

    fn workers(&self) -> usize {
        self.session().config().target_partitions()
    }

    fn to_store(&self, source: &SourceQuery) -> StoredQuery {
        StoredQuery { sql: source.sql.clone(), directory: self.directory.clone() }
    }

    pub async fn run(&self, mut statement: Statement) -> Result<Output> {
        if let Statement::IfExists(name, inner) = statement {
            if self.catalog().find(&name).await?.is_none() {
                return Ok(Output::Done(0));
            }
            statement = *inner;
        }
        let done = |()| Output::Done(0);
        match statement {
            Statement::CreateIndex { table, existing, index } => {
                self.create_index(&table, existing, index).await.map(done)
            }
            Statement::DropIndex { name, if_exists } => {
                self.drop_index(&name, if_exists).await.map(done)
            }
            Statement::ShowTables => self.show_tables().await.map(one_batch),
            Statement::CreateSchema { name, existing } => {
                self.create_schema(&name, existing).await.map(done)
            }
            Statement::DescribeHistory(name) => self.describe_history(&name).await.map(one_batch),
            Statement::Hint(None) => Ok(Output::Done(0)),
            Statement::Hint(Some(table)) => self.catalog().get(&table).await.map(drop).map(done),
            Statement::CloneTable { name, existing, origin, version } => {
                self.clone_table((&name, existing), &origin, version).await.map(|_| Output::Done(0))
            }
            Statement::AlterTable { name, alterations } => {
                self.alter_table(&name, alterations).await.map(done)
            }
            Statement::RenameTable { name, new_name } => {
                self.rename_table(&name, &new_name).await.map(done)
            }
            Statement::Truncate(name) => self.truncate(&name).await.map(Output::Done),
            Statement::Optimize { name, is_final, cleanup } => {
                self.optimize(&name, is_final, cleanup).await.map(done)
            }
            Statement::Restore { name, version } => self.restore(&name, version).await.map(done),
            Statement::Vacuum { name, hours, purges } => {
                self.vacuum(name.as_ref(), hours, purges).await.map(done)
            }
            Statement::Attach { url, name, existing } => {
                self.attach(&url, &name, existing).await.map(done)
            }
            Statement::Detach { name, if_exists } => self.detach(&name, if_exists).await.map(done),
            Statement::Check { name, version } => self.check(&name, version).await.map(one_batch),
            Statement::CreateSnapshot {
                name,
                existing,
                settings,
                history: Some(history),
                source,
                with_data,
            } => {
                let report = self.adopt((&name, existing), settings, history, (source, with_data));
                Ok(report.await?.map_or(Output::Done(0), one_batch))
            }
            Statement::CreateView { name, existing, source } => {
                self.create_view(&name, existing, source).await.map(|_| Output::Done(0))
            }
            Statement::Drop { kind, name, if_exists, cascade } => {
                self.drop(kind, &name, if_exists, cascade).await.map(done)
            }
            Statement::AlterSnapshot { name, settings, source } => {
                self.alter_snapshot(&name, &settings, source).await.map(done)
            }
            Statement::Copy { query, path, options } => {
                self.owner.check_writable(&path)?;
                self.catalog().check_may_leave(&"a file")?;
                let rows = self.stream(&self.front_end().query(query).await?, None).await?;
                copy_to(rows, (&self.directory, &path), &options, self.session().task_ctx())
                    .await
                    .map(Output::Done)
            }
            Statement::Explain { analyze, verbose, statement } => {
                match self.plan(*statement).await? {
                    Work::Query(plan) | Work::Write { plan, .. } => {
                        let plan =
                            LogicalPlanBuilder::new(plan).explain(verbose, analyze)?.build()?;
                        self.collect(&plan, None)
                            .await
                            .map(|(schema, batches)| Output::Rows(Rows::of(schema, batches)))
                    }
                    Work::Nothing => plan_err!("there is nothing to explain: it exists already"),
                }
            }
            other => match self.plan(other).await? {
                Work::Query(plan) => Ok(Output::Rows(Rows::new(self.stream(&plan, None).await?))),
                Work::Write { plan, reports } => match self.collect(&plan, None).await? {
                    (schema, counts) if reports => Ok(Output::Rows(Rows::of(schema, counts))),
                    (_, counts) => Ok(Output::Done(counts_of(&counts).next().unwrap_or(0))),
                },
                Work::Nothing => Ok(Output::Done(0)),
            },
        }
    }

    pub async fn describe(&self, statement: Statement) -> Result<Option<SchemaRef>> {
        let rows = match statement {
            Statement::Query(_) | Statement::RefreshSnapshot { .. } => {
                match self.plan(statement).await? {
                    Work::Query(plan) | Work::Write { plan, .. } => {
                        return Ok(Some(Arc::clone(plan.schema().inner())));
                    }
                    Work::Nothing => return Ok(None),
                }
            }
            Statement::Explain { .. } => return Ok(Some(LogicalPlan::explain_schema())),
            Statement::CreateSnapshot { history: Some(_), .. } => {
                return plan_err!(
                    "the columns that HISTORY FROM returns are known only once it has run; do not prepare it"
                );
            }
            Statement::ShowTables | Statement::DescribeHistory(_) | Statement::Check { .. } => {
                self.run(statement).await?
            }
            _ => return Ok(None),
        };
        Ok(if let Output::Rows(rows) = rows { Some(rows.schema()) } else { None })
    }

    async fn plan(&self, statement: Statement) -> Result<Work> {
        let write = |plan| Work::Write { plan, reports: false };
        match statement {
            Statement::Query(query) => self.front_end().query(query).await.map(Work::Query),
            Statement::CreateTable { name, existing, table } => Ok(self
                .plan_create_table(&name, existing, table)
                .await?
                .map_or(Work::Nothing, write)),
            Statement::Insert { table, rows, is_partial } => {
                self.plan_insert(&table, rows, is_partial).await.map(write)
            }
            Statement::Update { target, assignments, from, filter } => {
                self.plan_update(&target, assignments, from, filter).await.map(write)
            }
            Statement::Delete { target, using, filter } => {
                self.plan_delete(&target, using, filter).await.map(write)
            }
            Statement::Merge(target, merge) => self.plan_merge(&target, merge).await.map(write),
            Statement::CreateSnapshot {
                name,
                existing,
                settings,
                history: None,
                source,
                with_data,
            } => Ok(self
                .plan_create_snapshot(&name, existing, settings, source, with_data)
                .await?
                .map_or(Work::Nothing, write)),
            Statement::RefreshSnapshot { name, at, query, run } => Ok(Work::Write {
                plan: self.plan_refresh(&name, at, query, run).await?,
                reports: true,
            }),
            _ => plan_err!(
                "only a query, or a statement that writes a table's rows, can be explained"
            ),
        }
    }

    async fn stream(
        &self,
        plan: &LogicalPlan,
        build: Option<Arc<Build>>,
    ) -> Result<SendableRecordBatchStream> {
        let plan = physical_plan(self.session(), plan).await?;
        let mut context = self.meter.watch(&plan, self.session());
        if let Some(build) = build {
            context =
                context.with_session_config(self.session().config().clone().with_extension(build));
        }
        let rows = execute_in_order(plan, Arc::new(context))?;
        let relations = self.relations.clone();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            rows.schema(),
            rows.map_err(move |error| relations.name_files(error)),
        )))
    }

    /// Runs `plan` to its end, so that a lost commit race is seen by this attempt.
    async fn collect(
        &self,
        plan: &LogicalPlan,
        build: Option<Arc<Build>>,
    ) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let rows = self.stream(plan, build).await?;
        Ok((rows.schema(), rows.try_collect().await?))
    }
}

/// The counts in the row that a write returns.
fn counts_of(row: &[RecordBatch]) -> impl Iterator<Item = u64> {
    row.iter()
        .flat_map(RecordBatch::columns)
        .map(|count| count.as_primitive::<UInt64Type>().value(0))
}

fn one_batch(batch: RecordBatch) -> Output {
    Output::Rows(batch.into())
}
