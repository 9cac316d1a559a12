//! From a logical plan to a physical one, with as many tasks and as much order as it needs.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Extension, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::future::BoxFuture;

use crate::operator::{WriteNode, WritePlanner};
use crate::source_order;

/// Optimizes and plans `plan`, which may hold a [`plan_write`](crate::plan_write), on any session.
pub fn physical_plan<'a>(
    session: &'a SessionState,
    plan: &'a LogicalPlan,
) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
    Box::pin(optimized_and_planned(session, plan))
}

async fn optimized_and_planned(
    session: &SessionState,
    plan: &LogicalPlan,
) -> Result<Arc<dyn ExecutionPlan>> {
    let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(WritePlanner)]);
    let (mut session, mut plan) = (Cow::Borrowed(session), session.optimize(plan)?);
    if is_tiny(&plan) {
        session.to_mut().config_mut().options_mut().execution.target_partitions = 1;
    }
    // It is the root, or just below an `EXPLAIN`.
    let reads_in_order = |node: &LogicalPlan| match node {
        LogicalPlan::Extension(Extension { node }) => {
            node.as_any().downcast_ref().is_some_and(WriteNode::reads_in_order)
        }
        _ => false,
    };
    if reads_in_order(&plan) || plan.inputs().into_iter().any(reads_in_order) {
        plan = source_order::rewrite(plan, session.to_mut().config_mut().options_mut())?;
    } else if source_order::is_row_by_row(&plan)
        && !plan.exists(|node| Ok(matches!(node, LogicalPlan::Extension(_))))?
    {
        // For `execute_in_order`.
        session.to_mut().config_mut().options_mut().optimizer.enable_round_robin_repartition =
            false;
    }
    planner.create_physical_plan(&plan, &*session).await
}

/// Whether `plan` has so few rows that dealing them out to tasks would take longer than the work.
fn is_tiny(plan: &LogicalPlan) -> bool {
    const MOST_ROWS: usize = 32 << 10;
    let mut total = 0_usize;
    let outcome = plan.apply_with_subqueries(|node| {
        let rows = match node {
            LogicalPlan::TableScan(scan) => {
                let size = source_as_provider(&scan.source).ok().and_then(|rows| rows.statistics());
                size.and_then(|size| size.num_rows.get_value().copied())
            }
            LogicalPlan::Values(values) => Some(values.values.len()),
            // These make many rows of few.
            LogicalPlan::Join(join) if join.on.is_empty() => None,
            LogicalPlan::Unnest(_) | LogicalPlan::RecursiveQuery(_) => None,
            _ => Some(0),
        };
        total = total.saturating_add(rows.unwrap_or(usize::MAX));
        Ok(if total > MOST_ROWS { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    outcome.is_ok() && total <= MOST_ROWS
}
