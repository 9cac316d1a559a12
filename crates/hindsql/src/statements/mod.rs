//! Carrying out one statement.
//!
//! An [`Execution`] is one attempt. It reads each table's state once and plans against that; if its
//! commit loses a race, it is thrown away and the statement starts again.

mod alter;
mod definitions;
mod indexes;
mod inspect;
mod relations;
mod rows;
mod snapshots;
mod tables;
mod upkeep;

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
use futures::{TryStreamExt, stream};
use hindsql_sql::{FrontEnd, SourceQuery, Statement, copy_to};
use hindsql_store::{StoredQuery, execute_in_order, physical_plan};
use relations::Relations;

use crate::catalog::Catalog;
use crate::system::Meter;
use crate::{Output, Rows};

/// Marks an error whose place is in a stored query's text, not the statement's.
pub(crate) const IN_STORED_TEXT: &str = "in stored text";

pub(crate) struct Execution {
    relations: Relations,
    directory: PathBuf,
    meter: Arc<Meter>,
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
        catalog: &Arc<Catalog>,
        mut session: SessionState,
        meter: &Arc<Meter>,
    ) -> Result<Self> {
        let now = catalog.storage().clock.now_micros();
        session.execution_props_mut().query_execution_start_time =
            timestamp_us_to_datetime(now).map(|now| now.and_utc());
        Ok(Self {
            relations: Relations::new(Arc::clone(catalog), session),
            directory: std::env::current_dir()?,
            meter: Arc::clone(meter),
        })
    }

    fn catalog(&self) -> &Catalog {
        self.relations.catalog()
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
                self.clone_table((&name, existing), &origin, version).await.map(done)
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
            Statement::Vacuum { name, hours } => self.vacuum(&name, hours).await.map(done),
            Statement::CreateView { name, existing, source } => {
                self.create_view(&name, existing, source).await.map(done)
            }
            Statement::Drop { kind, name, if_exists, cascade } => {
                self.drop(kind, &name, if_exists, cascade).await.map(done)
            }
            Statement::AlterSnapshot { name, settings, source } => {
                self.alter_snapshot(&name, &settings, source).await.map(done)
            }
            Statement::Copy { query, path, options } => {
                let rows = self.stream(&self.front_end().query(query).await?).await?;
                copy_to(rows, &self.directory.join(path), &options, self.session().task_ctx())
                    .await
                    .map(Output::Done)
            }
            Statement::Explain { analyze, verbose, statement } => {
                match self.plan(*statement).await? {
                    Work::Query(plan) | Work::Write { plan, .. } => {
                        let plan =
                            LogicalPlanBuilder::new(plan).explain(verbose, analyze)?.build()?;
                        self.collect(&plan)
                            .await
                            .map(|(schema, batches)| batches_output(schema, batches))
                    }
                    Work::Nothing => plan_err!("there is nothing to explain: it exists already"),
                }
            }
            other => match self.plan(other).await? {
                Work::Query(plan) => Ok(Output::Rows(Rows::new(self.stream(&plan).await?))),
                Work::Write { plan, reports } => match self.collect(&plan).await? {
                    (schema, counts) if reports => Ok(batches_output(schema, counts)),
                    (_, counts) => Ok(Output::Done(
                        counts
                            .first()
                            .map_or(0, |row| row.column(0).as_primitive::<UInt64Type>().value(0)),
                    )),
                },
                Work::Nothing => Ok(Output::Done(0)),
            },
        }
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
            Statement::CreateSnapshot { name, existing, settings, source, with_data } => Ok(self
                .plan_create_snapshot(&name, existing, settings, source, with_data)
                .await?
                .map_or(Work::Nothing, write)),
            Statement::RefreshSnapshot { name, at, query } => {
                Ok(Work::Write { plan: self.plan_refresh(&name, at, query).await?, reports: true })
            }
            _ => plan_err!(
                "only a query, or a statement that writes a table's rows, can be explained"
            ),
        }
    }

    async fn stream(&self, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        let plan = physical_plan(self.session(), plan).await?;
        let context = self.meter.watch(&plan, self.session());
        let rows = execute_in_order(plan, context)?;
        let relations = self.relations.clone();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            rows.schema(),
            rows.map_err(move |error| relations.name_files(error)),
        )))
    }

    /// Runs `plan` to its end, so that a lost commit race is seen by this attempt.
    async fn collect(&self, plan: &LogicalPlan) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let rows = self.stream(plan).await?;
        Ok((rows.schema(), rows.try_collect().await?))
    }
}

fn one_batch(batch: RecordBatch) -> Output {
    batches_output(batch.schema(), vec![batch])
}

fn batches_output(schema: SchemaRef, batches: Vec<RecordBatch>) -> Output {
    Output::Rows(Rows::new(Box::pin(RecordBatchStreamAdapter::new(
        schema,
        stream::iter(batches.into_iter().map(Ok)),
    ))))
}
