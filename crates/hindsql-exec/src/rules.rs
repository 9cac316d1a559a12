//! DataFusion's physical optimizer, with our rules put in.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};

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
    let ours = |name, rewrite| Some(Arc::new(Rule(name, rewrite)) as AnyRule);
    let replace = |rule: AnyRule| match rule.name() {
        name if name == JoinSelection::new().name() => ours("join_order", joins::arrange),
        // Scans have had their filters from the logical plan.
        name if name == FilterPushdown::new().name() => None,
        name if name == FilterPushdown::new_post_optimization().name() => {
            ours("sort_bounds", push_sort_bounds)
        }
        _ => Some(rule),
    };
    let rules = PhysicalOptimizer::new().rules.into_iter().filter_map(replace);
    let last = [
        ours("key_filters", keys::add_filters),
        ours("struct_fields", parquet::read_fewer_fields),
        ours("yielding", yield_in_products),
        ours("shortcuts", shortcuts::add_shortcuts),
    ];
    ours("asof_joins", asof::plan_joins)
        .into_iter()
        .chain(rules)
        .chain(last.into_iter().flatten())
        .collect()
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
