//! DataFusion's physical optimizer, with our rules put in.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::{Plan, asof, joins, keys, parquet, shortcuts};

type AnyRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

#[derive(Debug)]
struct Rule(&'static str, fn(Plan, &ConfigOptions) -> Result<Plan>);

impl PhysicalOptimizerRule for Rule {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        self.1(plan, options)
    }

    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The rules that a session should plan with, in order.
pub fn physical_rules() -> Vec<AnyRule> {
    let ours = |name, rewrite| Arc::new(Rule(name, rewrite)) as AnyRule;
    let replace = |rule: AnyRule| match rule.name() {
        name if name == JoinSelection::new().name() => ours("join_order", joins::arrange),
        // Scans have had their filters from the logical plan, so this place is free.
        name if name == FilterPushdown::new().name() => {
            ours("limits_stay", keep_sorts_above_limits)
        }
        name if name == FilterPushdown::new_post_optimization().name() => {
            ours("sort_bounds", push_sort_bounds)
        }
        _ => rule,
    };
    let rules = PhysicalOptimizer::new().rules.into_iter().map(replace);
    let last = [
        ours("key_filters", keys::add_filters),
        ours("struct_fields", parquet::read_fewer_fields),
        ours("yielding", yield_in_products),
        ours("shortcuts", shortcuts::add_shortcuts),
    ];
    [ours("asof_joins", asof::plan_joins)].into_iter().chain(rules).chain(last).collect()
}

/// DataFusion would move a sort below an `OFFSET` or an unordered `LIMIT`, which would then take other
/// rows. It moves none below a filter.
fn keep_sorts_above_limits(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let fence = |node: Plan| {
        Ok(match node.is::<GlobalLimitExec>() {
            true => Transformed::yes(Arc::new(FilterExec::try_new(lit(true), node)?) as _),
            false => Transformed::no(node),
        })
    };
    let below_sorts = |node: Plan| {
        let needs_order = node.required_input_ordering().iter().any(Option::is_some);
        if !(node.is::<SortExec>() || needs_order && !node.is::<OutputRequirementExec>()) {
            return Ok(Transformed::no(node));
        }
        Ok(Transformed::new(node.transform_up(fence)?.data, true, TreeNodeRecursion::Jump))
    };
    plan.transform_down(below_sorts).data()
}

/// Lets a join of every row with every other be cancelled. A task can stop only when it yields, and
/// DataFusion's yield once their scans have given some batches, from which this makes billions of rows.
fn yield_in_products(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let wrap = |node: Plan| {
        Ok(match node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>() {
            true => Transformed::yes(Arc::new(CooperativeExec::new(node)) as _),
            false => Transformed::no(node),
        })
    };
    plan.transform_up(wrap).data()
}

/// Tells scans the worst row that `ORDER BY ... LIMIT` still wants.
fn push_sort_bounds(plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    // DataFusion follows a column down by its name, and of two would take the first.
    let repeats_a_name = |node: &Plan| {
        let (schema, mut names) = (node.schema(), HashSet::new());
        Ok(!schema.fields().iter().all(|field| names.insert(field.name())))
    };
    if !plan.exists(|node| Ok(node.fetch().is_some()))? || plan.exists(repeats_a_name)? {
        return Ok(plan);
    }
    let mut options = options.clone();
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    FilterPushdown::new_post_optimization().optimize(plan, &options)
}
