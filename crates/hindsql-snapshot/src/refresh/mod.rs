//! One run of a snapshot, as a DataFusion operator.
//!
//! 1. Follow the source's columns, rewriting the table if one widens.
//! 2. Stream the source past the open versions' keys, writing each new version at once (`decide`).
//! 3. Fetch the versions that ended and write their closed copies and tombstones (`close`).
//! 4. Retire the ended rows, and commit.
//!
//! The source is read once, and what is written follows the change, not the table. `extract` leads
//! steps 2 and 3; for a change log, `changes` takes their place.

mod changes;
mod close;
mod decide;
mod extract;
mod run;
mod versions;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef, UInt64Type};
use datafusion::common::internal_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use datafusion::physical_plan::collect;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use hindsql_store::keys::{Derived, StoredSide};
use hindsql_store::{
    Build, Kind, Planner, RowOrder, StoredQuery, Table, TableSchema, TableState, TableWrite,
    Transaction, physical_plan,
};
use run::Run;

use crate::binding::{Bound, bind_scope};
use crate::columns::{Meta, only};
use crate::options::{HardDeletes, Options};
use crate::snapshot::Config;
use crate::{GONE, OPEN, Setting, TOMBSTONES};

/// What a run did: in keys, or for a change log in events.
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

impl Counts {
    const NAMES: [&str; 4] = ["inserted", "updated", "deleted", "unchanged"];

    fn in_order(self) -> [u64; 4] {
        [self.inserted, self.updated, self.deleted, self.unchanged]
    }

    fn add(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
    }
}

#[derive(Debug)]
pub(crate) enum Target {
    New { base: Option<Arc<TableState>>, name: String, query: Option<StoredQuery> },
    Existing(Arc<TableState>),
}

/// How one run differs from the usual.
#[derive(Debug, Clone, Default)]
pub struct RunOptions {
    /// Its time, in microseconds since 1970, UTC. By default, now.
    pub at: Option<i64>,
    /// Makes the source's rows events, rather than all that there is.
    pub change_log: Option<ChangeLog>,
    /// Its own `delete_scope` or `max_deleted_fraction`.
    pub settings: Vec<(String, Setting)>,
    /// Whether to count only, and write nothing.
    pub is_dry: bool,
}

/// How to read a source's rows as events.
#[derive(Debug, Clone, Default)]
pub struct ChangeLog {
    /// The condition that an event meets if it deletes its key.
    pub delete_when: Option<String>,
}

/// What the source's rows are.
#[derive(Debug)]
pub(crate) enum Feed {
    /// `WITH NO DATA`.
    Nothing,
    Extract,
    /// With the condition of a delete, over the source's own columns.
    Events(Option<Derived>),
}

/// The positions of the stored sides in a match.
const LIVE_SIDE: usize = 0;
const TOMBSTONE_SIDE: usize = 1;
const GONE_SIDE: usize = 2;

/// How a matched row is known to have changed. The live side's values are what it compares, then
/// `dbt_valid_from`, then the overwritten columns.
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
    at: Option<i64>,
    is_dry: bool,
    pub feed: Feed,
    /// The table's columns after the run.
    schema: Arc<TableSchema>,
    /// The positions of the source's columns that are stored.
    kept: Vec<usize>,
    /// Those columns, with the table's names and types.
    source: SchemaRef,
    key: Derived,
    /// The key's columns, if every open version's id is sure to be the hash of them and its start.
    id_columns: Option<Vec<String>>,
    updated_at: Option<Derived>,
    change: Change,
    /// The position of `dbt_valid_from` among the live side's values.
    start_value: usize,
    overwritten: SchemaRef,
    scope: Option<Derived>,
    sides: Vec<StoredSide>,
}

impl Refresh {
    pub fn new(
        planner: &dyn Planner,
        (table, target): (&Table, Target),
        config: Config,
        run: &RunOptions,
        input: &Schema,
    ) -> Result<Self> {
        let options = config.settings.for_run(&run.settings)?.options()?;
        let meta = config.meta(&options);
        let current = match &target {
            Target::New { .. } => None,
            Target::Existing(state) => Some(&*state.schema),
        };
        let (feed, kept) = match &run.change_log {
            None => (Feed::Extract, (0..input.fields().len()).collect()),
            Some(log) => changes::feed(planner, log, &options, (current, input))?,
        };
        let (schema, source) = meta.follow(current, &input.project(&kept)?)?;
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
            Some(checks) if run.change_log.is_none() && checks.iter().any(is_new) => {
                (Change::Always, Vec::new())
            }
            Some(checks) => (Change::DiffersIn(derive(checks.clone())?), checks),
        };
        let start_value = compared.len();
        compared.push(ident(&names.valid_from));
        let overwritten = only(&source, |name| bound.overwritten.contains(name));
        compared.extend(overwritten.fields().iter().map(|field| ident(field.name())));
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
            (is_fixed && !config.has_foreign_ids).then(|| column.name.clone())
        };
        let id_columns = bound.key.iter().map(with_fixed_text).collect();
        let (key, updated_at) =
            (derive(bound.key)?, bound.updated_at.map(|time| derive(vec![time])).transpose()?);
        Ok(Self {
            scope: bind_scope(planner, &options, &schema)?,
            table: table.clone(),
            target,
            config,
            options,
            meta,
            at: run.at,
            is_dry: run.is_dry,
            feed,
            schema: Arc::new(schema),
            kept,
            source,
            key,
            id_columns,
            updated_at,
            change,
            start_value,
            overwritten,
            sides,
        })
    }

    fn table_name(&self) -> &str {
        match &self.target {
            Target::New { name, .. } => name,
            Target::Existing(state) => &state.name,
        }
    }
}

impl fmt::Display for Refresh {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let strategy = if let Change::LaterUpdatedAt = self.change { "timestamp" } else { "check" };
        write!(
            f,
            "table={}, key=[{}], strategy={strategy}",
            self.table_name(),
            self.options.key_name()
        )
    }
}

#[async_trait]
impl TableWrite for Refresh {
    fn name(&self) -> &'static str {
        "SnapshotExec"
    }

    fn counts(&self) -> &'static [&'static str] {
        &Counts::NAMES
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
        let mut transaction = match self.is_dry {
            true => transaction.dry(),
            false => transaction.for_build(Build::of(&context)),
        };
        let counts = self.write(&mut transaction, input, context, &metrics).await;
        let counts = counts.map(|counts| counts.in_order().to_vec());
        let commit_time = MetricBuilder::new(&metrics).subset_time("commit_time", 0);
        let _timer = commit_time.timer();
        transaction.finish(operation, counts).await
    }
}

/// Runs a plan that holds a [`Refresh`].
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
