//! Starting a snapshot from the table that dbt kept.
//!
//! Its rows are given our types (`layout`), grouped by key, checked and mended (`intake`), and
//! written to the files that a run would have put them in. What was wrong is the error or, with
//! `repair`, the result (`report`).

mod intake;
mod layout;
mod report;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream_partitioned;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::StreamExt;
use hindsql_store::keys::Grouping;
use hindsql_store::tasks::in_parallel;
use hindsql_store::{Kind, Planner, Table, TableState, Transaction, physical_plan, same_name};
use intake::{Intake, Part};
use layout::Layout;
use report::Report;

use crate::options::{REPAIR, Settings};
use crate::refresh::{Refresh, Target};
use crate::snapshot::{Config, LastRun, check_vacant};
use crate::{Definition, RunOptions, Setting, Snapshot};

/// The rows that an adopted snapshot starts from.
#[derive(Debug, Clone)]
pub struct Adoption {
    /// Every version, with dbt's columns.
    pub history: LogicalPlan,
    /// The rows whose history it is.
    pub source: LogicalPlan,
    /// Whether to take a run of them at once.
    pub with_data: bool,
}

async fn streams(
    session: &SessionState,
    plan: &LogicalPlan,
) -> Result<Vec<SendableRecordBatchStream>> {
    execute_stream_partitioned(physical_plan(session, plan).await?, session.task_ctx())
}

/// Takes `repair` out of `settings`, and says whether it is on.
fn take_repair(settings: &mut Vec<(String, Setting)>) -> Result<bool> {
    match settings.extract_if(.., |(name, _)| same_name(name, REPAIR)).collect::<Vec<_>>()[..] {
        [] | [(_, Setting::Null)] => Ok(false),
        [(_, Setting::Flag(repairs))] => Ok(repairs),
        _ => plan_err!("{REPAIR} takes true or false, once"),
    }
}

impl Snapshot {
    /// Creates a snapshot that continues a history, in one commit, given the folder's last state.
    ///
    /// An unsound history is refused unless the settings hold `repair = true`. The result is then a
    /// row for each that was changed.
    pub async fn adopt(
        planner: &dyn Planner,
        (table, base): (&Table, Option<Arc<TableState>>),
        mut definition: Definition,
        Adoption { history, source, with_data }: Adoption,
    ) -> Result<Option<RecordBatch>> {
        check_vacant(base.as_deref())?;
        let repairs = take_repair(&mut definition.settings)?;
        let config = Config::new(planner, Settings::default().with(&definition.settings)?)?;
        let layout = Arc::new(Layout::new(planner, config, history.schema().as_arrow())?);

        let session = planner.session();
        let (identity, schema) = ((&*definition.name, Kind::Snapshot), Arc::clone(&layout.schema));
        let workers = session.config().target_partitions();
        let mut transaction = Transaction::create(table, base, identity, schema, workers);
        let work = async {
            // Planned even if it will not run, so that a source that cannot follow is found now.
            let target = (table, Target::Existing(Arc::new(transaction.state().clone())));
            let (run, columns) = (RunOptions::default(), source.schema().as_arrow());
            let first_run = Refresh::new(planner, target, layout.config.clone(), &run, columns)?;
            transaction.set_property(Config::PROPERTY, &layout.config)?;
            definition.query.as_ref().map_or(Ok(()), |query| transaction.set_query(query))?;

            let report = take_in(&mut transaction, &layout, session, &history, repairs).await?;
            if with_data {
                transaction.settle().await?;
                let (input, metrics) =
                    (streams(session, &source).await?, ExecutionPlanMetricsSet::new());
                Arc::new(first_run)
                    .write(&mut transaction, input, session.task_ctx(), &metrics)
                    .await?;
            }
            Ok(report)
        };
        let work = work.await;
        transaction.finish("CREATE SNAPSHOT", work).await
    }
}

async fn take_in(
    transaction: &mut Transaction,
    layout: &Arc<Layout>,
    session: &SessionState,
    history: &LogicalPlan,
    repairs: bool,
) -> Result<Option<RecordBatch>> {
    let convert = |rows: SendableRecordBatchStream| {
        let layout = Arc::clone(layout);
        rows.map(move |batch| layout.convert(&batch?)).boxed()
    };
    let input = streams(session, history).await?.into_iter().map(convert).collect();
    let (context, metrics) = (session.task_ctx(), ExecutionPlanMetricsSet::new());
    let rows =
        Grouping::of(input, (layout.schema.arrow(), &layout.key), &context, &metrics).await?;

    let (workers, mut report) = (session.config().target_partitions(), Report::new(layout));
    let now = transaction.table().storage().clock.now_micros();
    let mut intakes: Vec<_> = (0..workers).map(|_| Intake::new(transaction)).collect();
    while let Some(rows) = rows.next().await? {
        let part = Arc::new(Part::new(Arc::clone(layout), rows, now)?);
        let shares = part.rows.shares(workers);
        let tasks = intakes.drain(..shares.len()).zip(shares);
        let tasks = tasks.map(|(intake, keys)| intake.take(Arc::clone(&part), keys));
        for (intake, findings) in in_parallel(tasks.collect()).await? {
            report.add(&part.rows, &findings, repairs)?;
            intakes.push(intake);
        }
    }
    let changed =
        if repairs { Some(report.changed_rows()?) } else { report.refuse_any().map(|()| None)? };

    // Such a history's times are those of its runs.
    let latest = intakes.iter().filter_map(|intake| intake.latest).max();
    if let Some(at) = latest.filter(|_| layout.options.updated_at.is_none()) {
        transaction.set_property(LastRun::PROPERTY, &LastRun { at })?;
    }
    transaction.add(intakes.into_iter().flat_map(Intake::into_writers).collect()).await?;
    transaction.record("adopted", transaction.state().rows());
    changed.iter().for_each(|rows| transaction.record("repaired", rows.num_rows() as u64));
    Ok(changed)
}
