//! One run of a snapshot, as a DataFusion operator.
//!
//! 1. Follow the source's columns, rewriting the table if one widens.
//! 2. Stream the source past the open versions' keys, writing each new version at once (`decide`).
//! 3. Fetch the versions that ended and write their closed copies and tombstones (`close`).
//! 4. Retire the ended rows, and commit.
//!
//! The source is read once, and what is written follows the change, not the table.

mod close;
mod decide;
mod run;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::internal_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use datafusion::physical_plan::collect;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use hindsql_store::keys::{Derived, StoredSide};
use hindsql_store::{
    Build, Kind, Planner, RowOrder, StoredQuery, Table, TableSchema, TableState, TableWrite,
    Transaction, physical_plan, plan_write,
};
use run::Run;

use crate::binding::Bound;
use crate::columns::Meta;
use crate::options::{HardDeletes, Options};
use crate::snapshot::Config;
use crate::{GONE, OPEN, TOMBSTONES};

/// What a run did, in keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// New keys, and deleted ones that returned.
    pub inserted: u64,
    /// Live keys that got a new version.
    pub updated: u64,
    /// Live keys that were missing and so closed.
    pub deleted: u64,
    /// Source rows that made no version.
    pub unchanged: u64,
}

#[derive(Debug)]
pub(crate) enum Target {
    New { base: Option<Arc<TableState>>, name: String, query: Option<StoredQuery> },
    Existing(Arc<TableState>),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum RunTime {
    Now,
    At(i64),
    /// `WITH NO DATA`.
    NoRun,
}

/// The positions of the stored sides in a match.
const LIVE_SIDE: usize = 0;
const TOMBSTONE_SIDE: usize = 1;
const GONE_SIDE: usize = 2;

/// How a matched row is known to have changed. The live side's values are what it compares, then
/// `dbt_valid_from`.
#[derive(Debug)]
enum Change {
    LaterUpdatedAt,
    DiffersIn(Derived),
    /// A checked column is new.
    Always,
}

/// A run, planned against one state of the table and one source.
#[derive(Debug)]
pub(crate) struct Refresh {
    table: Table,
    target: Target,
    config: Config,
    options: Options,
    meta: Meta,
    time: RunTime,
    /// The table's columns after the run.
    schema: Arc<TableSchema>,
    /// The source's columns, with the table's names and types.
    source: SchemaRef,
    key: Derived,
    /// The key's columns, if every open version's id is sure to be the hash of them and its start.
    id_columns: Option<Vec<String>>,
    updated_at: Option<Derived>,
    change: Change,
    sides: Vec<StoredSide>,
}

impl Refresh {
    pub fn plan(
        planner: &dyn Planner,
        table: &Table,
        target: Target,
        config: Config,
        time: RunTime,
        input: LogicalPlan,
    ) -> Result<LogicalPlan> {
        let options = config.settings.options()?;
        let meta = config.meta(&options);
        let current = match &target {
            Target::New { .. } => None,
            Target::Existing(state) => Some(&*state.schema),
        };
        let (schema, source) = meta.follow(current, input.schema().as_arrow())?;
        let bound = Bound::new(planner, &options, &source)?;
        let derive = |expressions| Derived::plan(planner.session(), schema.arrow(), expressions);

        let names = &meta.names;
        let is_new = |check: &Expr| {
            check
                .column_refs()
                .iter()
                .any(|c| current.is_some_and(|t| t.column(c.name()).is_none()))
        };
        let (change, mut compared) = match bound.checks {
            None => (Change::LaterUpdatedAt, vec![ident(&names.updated_at)]),
            Some(checks) if checks.iter().any(is_new) => (Change::Always, Vec::new()),
            Some(checks) => (Change::DiffersIn(derive(checks.clone())?), checks),
        };
        compared.push(ident(&names.valid_from));
        let side = |group, values, report_missing| {
            Ok::<_, DataFusionError>(StoredSide { group, values: derive(values)?, report_missing })
        };
        let sides = vec![
            side(OPEN, compared, options.hard_deletes != HardDeletes::Ignore)?,
            side(TOMBSTONES, vec![ident(&names.valid_from), ident(&names.id)], false)?,
            side(GONE, vec![ident(&names.valid_from), ident(&names.valid_to)], false)?,
        ];
        // Other keys' text could change with a column's type or a function's behaviour.
        let with_fixed_text = |part: &Expr| {
            let column = schema.column(part.try_as_col()?.name())?;
            let is_fixed = column.data_type().is_integer() || column.data_type().is_string();
            (is_fixed && !config.key_has_changed).then(|| column.name.clone())
        };
        let id_columns = bound.key.iter().map(with_fixed_text).collect();
        let (key, updated_at) =
            (derive(bound.key)?, bound.updated_at.map(|time| derive(vec![time])).transpose()?);
        let (table, schema) = (table.clone(), Arc::new(schema));
        plan_write(
            Self {
                table,
                target,
                config,
                options,
                meta,
                time,
                schema,
                source,
                key,
                id_columns,
                updated_at,
                change,
                sides,
            },
            input,
        )
    }

    fn table_name(&self) -> &str {
        match &self.target {
            Target::New { name, .. } => name,
            Target::Existing(state) => &state.name,
        }
    }

    fn key_name(&self) -> String {
        self.options.unique_key.join(", ")
    }
}

impl fmt::Display for Refresh {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let strategy = if let Change::LaterUpdatedAt = self.change { "timestamp" } else { "check" };
        write!(f, "table={}, key=[{}], strategy={strategy}", self.table_name(), self.key_name())
    }
}

#[async_trait]
impl TableWrite for Refresh {
    fn name(&self) -> &'static str {
        "SnapshotExec"
    }

    fn counts(&self) -> &'static [&'static str] {
        &["inserted", "updated", "deleted", "unchanged"]
    }

    fn row_order(&self) -> RowOrder {
        RowOrder::Any
    }

    async fn run(
        self: Arc<Self>,
        input: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
        metrics: ExecutionPlanMetricsSet,
    ) -> Result<Vec<u64>> {
        let workers = context.session_config().target_partitions();
        let (operation, transaction) = match &self.target {
            Target::New { base, name, .. } => {
                let schema = Arc::clone(&self.schema);
                (
                    "CREATE SNAPSHOT",
                    Transaction::create(
                        &self.table,
                        base.clone(),
                        (name, Kind::Snapshot),
                        schema,
                        workers,
                    ),
                )
            }
            Target::Existing(base) => {
                ("REFRESH SNAPSHOT", Transaction::begin(&self.table, Arc::clone(base), workers))
            }
        };
        let mut transaction = transaction.for_build(Build::of(&context));
        let work = self.write(&mut transaction, input, context, &metrics).await;
        let counts = work
            .map(|counts| vec![counts.inserted, counts.updated, counts.deleted, counts.unchanged]);
        for (name, &count) in self.counts().iter().zip(counts.iter().flatten()) {
            transaction.record(name, count);
        }
        let commit_time = MetricBuilder::new(&metrics).subset_time("commit_time", 0);
        let _timer = commit_time.timer();
        transaction.finish(operation, counts).await
    }
}

/// Runs a plan that [`Refresh::plan`] made.
pub(crate) async fn execute(session: &SessionState, plan: &LogicalPlan) -> Result<Counts> {
    let batches = collect(physical_plan(session, plan).await?, session.task_ctx()).await?;
    let counts = batches
        .iter()
        .flat_map(RecordBatch::columns)
        .map(|count| count.as_primitive::<UInt64Type>().value(0));
    match counts.collect::<Vec<_>>()[..] {
        [inserted, updated, deleted, unchanged] => {
            Ok(Counts { inserted, updated, deleted, unchanged })
        }
        _ => internal_err!("a refresh returned no counts"),
    }
}
