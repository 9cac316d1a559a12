//! Choosing the order of inner joins, and the side of every join that is held in memory.
//!
//! DataFusion joins tables in the order written. Here each cluster of inner joins is taken apart
//! (`graph`) and put together again, smallest result first (`order`), going by guesses at sizes
//! (`size`). A bad guess costs time, never rows.

mod graph;
mod order;
mod size;

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::replace_children_if_necessary;
use graph::Graph;
pub(crate) use graph::renumbered;
use size::Size;

use crate::Plan;

/// A smaller build side is quickly built by one task.
const ROWS_WORTH_PARTITIONING: f64 = 200_000.0;

pub(crate) fn arrange(plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    if !options.optimizer.join_reordering {
        return JoinSelection::new().optimize(plan, options);
    }
    let is_join = |node: &Plan| {
        Ok(node.is::<HashJoinExec>()
            || node.is::<NestedLoopJoinExec>()
            || node.is::<CrossJoinExec>())
    };
    if plan.exists(is_join)? { Ok(arranged(plan, options)?.0) } else { Ok(plan) }
}

fn arranged(plan: Plan, options: &ConfigOptions) -> Result<(Plan, Size)> {
    if let Some(graph) = Graph::of(&plan)? {
        let inputs = graph.inputs.iter().map(|input| arranged(Arc::clone(input), options));
        let inputs = inputs.collect::<Result<_>>()?;
        return order::join_all(graph, inputs, &plan.schema(), options);
    }
    let children = plan.children().into_iter().map(|child| arranged(Arc::clone(child), options));
    let (children, sizes): (Vec<_>, Vec<_>) = children.collect::<Result<_>>()?;
    let plan = replace_children_if_necessary(plan, children)?;
    let size = Size::of(&plan, &sizes);
    let plan = match &sizes[..] {
        [left, right] => with_smaller_side_held(plan, left.rows, right.rows, options)?,
        _ => plan,
    };
    Ok((plan, size))
}

fn with_smaller_side_held(
    plan: Plan,
    left: f64,
    right: f64,
    options: &ConfigOptions,
) -> Result<Plan> {
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let mode = mode_for(left.min(right), left.max(right), options);
        return match join.null_aware {
            true => join.builder().with_partition_mode(PartitionMode::CollectLeft).build_exec(),
            false if left > right => join.swap_inputs(mode),
            false => join.builder().with_partition_mode(mode).build_exec(),
        };
    }
    match plan.downcast_ref::<NestedLoopJoinExec>() {
        Some(join) if left > right => join.swap_inputs(),
        _ => Ok(plan),
    }
}

/// Partitioning lets every task build, at the price of copying both sides. Copying a row costs about
/// half as much as building with it.
fn mode_for(build: f64, probe: f64, options: &ConfigOptions) -> PartitionMode {
    let others = options.execution.target_partitions as f64 - 1.0;
    let pays = build > ROWS_WORTH_PARTITIONING && 2.0 * build * others > build + probe;
    if pays && options.optimizer.repartition_joins {
        PartitionMode::Partitioned
    } else {
        PartitionMode::CollectLeft
    }
}
