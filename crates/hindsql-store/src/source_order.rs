//! Planning a query so that its partitions, one after another, hold its rows in the source's order.
//!
//! Scans still run on every core, each taking a stretch of the source. What is turned off is whatever
//! deals one partition's rows out among the others.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, Join, JoinType, LogicalPlan, Projection, Sort, TableScan, Window,
};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream, execute_stream_partitioned};
use futures::channel::mpsc;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use crate::memory::used_bytes;
use crate::tasks;

const POSITION: &str = "#position";
const BYTES_AHEAD: usize = 64 << 20;
const LEAST_BATCH_BYTES: usize = 4096;

/// Changes the options that a physical plan is made and run with.
pub fn keep_source_order(options: &mut ConfigOptions) {
    options.optimizer.enable_round_robin_repartition = false;
    options.optimizer.repartition_joins = false;
    options.optimizer.join_reordering = false;
    options.execution.enable_file_stream_work_stealing = false;
}

/// `context` with [`keep_source_order`], which file scans look at only when they run.
pub fn in_source_order(context: &TaskContext) -> Arc<TaskContext> {
    let mut config = context.session_config().clone();
    keep_source_order(config.options_mut());
    Arc::new(TaskContext::default().with_session_config(config).with_runtime(context.runtime_env()))
}

/// Runs `plan`. If its rows are just some of a source's, they come in the source's order: every
/// partition runs at once, and those whose turn has not come work a little ahead.
pub fn execute_in_order(
    plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let count = plan.properties().partitioning.partition_count();
    let mixes = |node: &Arc<dyn ExecutionPlan>| {
        Ok(node.is::<RepartitionExec>() || node.children().len() > 1 && !node.is::<UnionExec>())
    };
    if count < 2 || plan.exists(mixes)? {
        return execute_stream(plan, context);
    }
    let share = (BYTES_AHEAD / count).max(1);
    let start = |mut rows: SendableRecordBatchStream| {
        let (room, (sender, receiver)) = (Arc::new(Semaphore::new(share)), mpsc::unbounded());
        let task = tasks::spawn(async move {
            while let Some(batch) = rows.try_next().await? {
                let bytes = used_bytes(batch.columns()).max(LEAST_BATCH_BYTES).min(share);
                let held = Arc::clone(&room).acquire_many_owned(bytes as u32).await;
                sender.unbounded_send((batch, held)).ok();
            }
            Ok(())
        });
        let failure = stream::once(task).try_filter_map(|()| async { Ok(None) });
        receiver.map(|(batch, _)| Ok(batch)).chain(failure)
    };
    let schema = plan.schema();
    let partitions: Vec<_> =
        execute_stream_partitioned(plan, context)?.into_iter().map(start).collect();
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(partitions).flatten())))
}

/// Whether the rows of `plan` are just some of a source's, so that keeping their order costs little.
pub(crate) fn is_row_by_row(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Aggregate, Distinct, Join, Limit, Sort, Window};
    let mixes = |node: &LogicalPlan| {
        Ok(matches!(node, Aggregate(_) | Distinct(_) | Join(_) | Limit(_) | Sort(_) | Window(_)))
    };
    matches!(plan.exists(mixes), Ok(false))
}

/// Whether the order of `plan`'s rows is settled, by `ORDER BY` or by that of its sources.
pub fn fixes_order(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Aggregate, Distinct, Join, Sort, Window};
    match plan {
        Sort(_) => true,
        Aggregate(_) | Distinct(_) | Join(_) | Window(_) => false,
        other => other.inputs().into_iter().all(fixes_order),
    }
}

/// An optimized `plan` in which joins keep their left side's order and sorts are stable. It must be
/// planned with the `options` that this leaves.
pub(crate) fn rewrite(plan: LogicalPlan, options: &mut ConfigOptions) -> Result<LogicalPlan> {
    keep_source_order(options);
    let rewrite = |node: LogicalPlan| {
        // These take rows from whichever partition is first.
        if let LogicalPlan::Limit(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::TableScan(TableScan { fetch: Some(_), .. }) = node
        {
            options.execution.target_partitions = 1;
        }
        match node {
            LogicalPlan::Join(join) if can_swap(&join) => swapped(join).map(Transformed::yes),
            LogicalPlan::Sort(sort) => stable(sort).map(Transformed::yes),
            other => Ok(Transformed::no(other)),
        }
    };
    Ok(plan.transform_up(rewrite)?.data)
}

fn with_columns(plan: LogicalPlan, wanted: &DFSchema) -> Result<LogicalPlan> {
    let columns = wanted.columns().into_iter().map(Expr::Column).collect();
    Projection::try_new(columns, Arc::new(plan)).map(LogicalPlan::Projection)
}

fn can_swap(join: &Join) -> bool {
    !join.null_aware && !matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark)
}

/// DataFusion holds a join's left side in memory and streams its right, whose order it keeps.
fn swapped(join: Join) -> Result<LogicalPlan> {
    let Join { left, right, on, filter, join_type, join_constraint, null_equality, schema, .. } =
        join;
    let on = on.into_iter().map(|(left, right)| (right, left)).collect();
    let join = Join::try_new(
        right,
        left,
        on,
        filter,
        join_type.swap(),
        join_constraint,
        null_equality,
        false,
    )?;
    with_columns(LogicalPlan::Join(join), &schema)
}

fn stable(Sort { mut expr, input, fetch }: Sort) -> Result<LogicalPlan> {
    let schema = Arc::clone(input.schema());
    let input =
        Arc::new(LogicalPlan::Window(Window::try_new(vec![row_number().alias(POSITION)], input)?));
    expr.push(Expr::Column(Column::new_unqualified(POSITION)).sort(true, false));
    if fetch.is_some() {
        return with_columns(LogicalPlan::Sort(Sort { expr, input, fetch }), &schema);
    }
    // Under a join or a union, a sort that nothing needs would be dropped. A window needs it.
    let ranked = Window::try_new(vec![row_number().order_by(expr).build()?], input)?;
    with_columns(LogicalPlan::Window(ranked), &schema)
}
