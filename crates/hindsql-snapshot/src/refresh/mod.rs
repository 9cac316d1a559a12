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

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::{exec_datafusion_err, exec_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use datafusion::physical_plan::collect;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use decide::Decider;
use futures::StreamExt;
use hindsql_store::keys::{Derived, KeyMatcher, MatchMetrics, StoredSide, key_text};
use hindsql_store::types::cast_exactly;
use hindsql_store::{
    Kind, StoredQuery, Table, TableSchema, TableState, TableWrite, Transaction, physical_plan,
    plan_write,
};

use crate::binding::{Bound, Planner};
use crate::columns::Meta;
use crate::ids::time_text;
use crate::options::{HardDeletes, Options};
use crate::snapshot::{Config, LastRun};
use crate::{GONE, OPEN, TOMBSTONES, timeline};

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

/// A run under way.
struct Run {
    plan: Arc<Refresh>,
    at: i64,
    last_run: Option<i64>,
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

    async fn write(
        self: &Arc<Self>,
        transaction: &mut Transaction,
        input: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Counts> {
        transaction.set_property(Config::PROPERTY, &self.config)?;
        if let Target::New { query: Some(query), .. } = &self.target {
            transaction.set_query(query)?;
        }
        let last_run =
            transaction.state().property::<LastRun>(LastRun::PROPERTY)?.map(|run| run.at);
        let at = match self.time {
            RunTime::NoRun => return Ok(Counts::default()),
            RunTime::At(at) => at,
            RunTime::Now => {
                timeline::default_run_time(self.table.storage().clock.now_micros(), last_run)
            }
        };
        transaction
            .set_property(LastRun::PROPERTY, &LastRun { at: at.max(last_run.unwrap_or(at)) })?;
        transaction.set_schema(Arc::clone(&self.schema)).await.map_err(cannot_widen)?;

        let run = Arc::new(Run { plan: Arc::clone(self), at, last_run });
        let workers = context.session_config().target_partitions();
        let deciders = input
            .iter()
            .map(|_| Decider::new(Arc::clone(&run), transaction.writer(OPEN)))
            .collect();
        let input = input.into_iter().map(|rows| self.in_table_types(rows)).collect();
        let matcher = KeyMatcher {
            key: self.key.clone(),
            sides: self.sides.clone(),
            context,
            metrics: MatchMetrics::new(metrics),
        };
        let outcome = matcher.run((&self.table, transaction.state()), input, deciders).await?;
        if outcome.duplicates.rows > 0 {
            let (rows, keys) =
                (outcome.duplicates.rows, Vec::from_iter(outcome.duplicates.examples).join(", "));
            return exec_err!(
                "unique_key ({}) is not unique in the source: duplicate keys in {rows} row{}, such as {keys}; keep one row a key in the query, or add a column to the key",
                self.key_name(),
                if rows == 1 { "" } else { "s" }
            );
        }

        let mut counts = Counts { deleted: outcome.missing.len() as u64, ..Counts::default() };
        let mut endings: Vec<_> = outcome.missing.into_iter().map(|row| (row, None)).collect();
        let (mut writers, mut retired) = (Vec::new(), Vec::new());
        for decider in outcome.handlers {
            counts.inserted += decider.counts.inserted;
            counts.updated += decider.counts.updated;
            counts.unchanged += decider.counts.unchanged;
            endings.extend(decider.superseded.into_iter().map(|(row, end)| (row, Some(end))));
            retired.extend(decider.returned);
            writers.push(decider.writer);
        }
        transaction.add(writers).await?;

        let close_time = MetricBuilder::new(metrics).subset_time("close_time", 0);
        let _timer = close_time.timer();
        // The stable sort is the one that merges runs, and a source in the table's order gives long ones.
        endings.sort_by_key(|(row, _)| u64::from(*row));
        let endings = Arc::new(endings);
        let writers =
            close::write_closed(&run, transaction, &endings, outcome.stored_keys, workers).await?;
        transaction.add(writers).await?;
        transaction.retire(endings.iter().map(|(row, _)| *row).chain(retired)).await?;
        Ok(counts)
    }

    fn in_table_types(&self, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let source = Arc::clone(&self.source);
        let convert = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let columns = source.fields().iter().zip(batch.columns()).map(|(field, column)| {
                cast_exactly(column, field.data_type())
                    .map_err(|e| cannot_widen(e.context(format!("column {}", field.name()))))
            });
            Ok(RecordBatch::try_new(Arc::clone(&source), columns.collect::<Result<_>>()?)?)
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.source), rows.map(convert)))
    }
}

/// Adds the remedy to the error of a value that a column's wider type would alter.
fn cannot_widen(error: DataFusionError) -> DataFusionError {
    match error {
        DataFusionError::Context(column, cause)
            if matches!(*cause, DataFusionError::Execution(_)) =>
        {
            exec_datafusion_err!(
                "{column} has changed type, and {}; cast it to the snapshot's type in the query, or give it a new name",
                cause.message()
            )
        }
        other => other,
    }
}

impl Run {
    /// Refuses changes to `keys` that start or end versions at `times`, if the history could not
    /// hold them.
    fn admit(&self, keys: impl FnOnce() -> Result<Vec<ArrayRef>>, times: &[i64]) -> Result<()> {
        if let Some(last) = self.last_run.filter(|&last| self.at <= last && !times.is_empty()) {
            return exec_err!(
                "the source has changed ({}), but the run time {} is not later than the last run's, {}; give a later time with AT, or none",
                self.some_keys(&keys()?, 0..times.len()),
                time_text(self.at),
                time_text(last)
            );
        }
        let Some(never) = self.plan.meta.open_end else { return Ok(()) };
        let mut too_late = (0..times.len()).filter(|&row| times[row] >= never).peekable();
        let Some(&first) = too_late.peek() else { return Ok(()) };
        exec_err!(
            "a version ({}) is dated {}, which is not before dbt_valid_to_current, {}; correct the date, or move dbt_valid_to_current",
            self.some_keys(&keys()?, too_late),
            time_text(times[first]),
            time_text(never)
        )
    }

    /// Such as `id 4, 7`, for a message.
    fn some_keys(&self, keys: &[ArrayRef], rows: impl Iterator<Item = usize>) -> String {
        const SHOWN: usize = 5;
        let mut texts: Vec<_> = rows.take(SHOWN + 1).map(|row| key_text(keys, row)).collect();
        if let Some(last) = texts.get_mut(SHOWN) {
            "...".clone_into(last);
        }
        let name = self.plan.key_name();
        if keys.len() == 1 {
            format!("{name} {}", texts.join(", "))
        } else {
            format!("({name}) {}", texts.join(", "))
        }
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

    fn keeps_order(&self) -> bool {
        false
    }

    async fn run(
        self: Arc<Self>,
        input: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
        metrics: ExecutionPlanMetricsSet,
    ) -> Result<Vec<u64>> {
        let workers = context.session_config().target_partitions();
        let (operation, mut transaction) = match &self.target {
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
