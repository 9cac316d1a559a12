//! Removing a deadlock from DataFusion's physical plans.
//!
//! A hash join with a dynamic filter waits until all its partitions have started. But a partitioned
//! join above it never starts the probe side of a partition whose build side is empty. So a join in
//! that position loses its filter.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

#[derive(Debug)]
pub(crate) struct JoinWaits;

impl PhysicalOptimizerRule for JoinWaits {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        rewrite(plan, false)
    }

    fn name(&self) -> &str {
        "join_waits"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `may_idle` says that some of the partitions of `plan` may never be started.
fn rewrite(plan: Arc<dyn ExecutionPlan>, may_idle: bool) -> Result<Arc<dyn ExecutionPlan>> {
    let mode = plan.downcast_ref::<HashJoinExec>().map(|join| *join.partition_mode());
    // Starting any partition of such a node starts all of its input's.
    let gathers =
        plan.is::<RepartitionExec>() || plan.properties().partitioning.partition_count() == 1;
    let child = |(side, child): (usize, &Arc<dyn ExecutionPlan>)| {
        rewrite(
            Arc::clone(child),
            !gathers && (may_idle || side == 1 && mode == Some(PartitionMode::Partitioned)),
        )
    };
    let children = plan.children().into_iter().enumerate().map(child).collect::<Result<_>>()?;
    let plan = replace_children_if_necessary(plan, children)?;
    if may_idle && mode.is_some() { plan.reset_state() } else { Ok(plan) }
}
