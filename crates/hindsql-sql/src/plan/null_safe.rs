//! Keeping joins on `IS NOT DISTINCT FROM` apart from those on `=`.
//!
//! A DataFusion join says once, for all its keys, whether NULL equals NULL. Two of its optimizer's
//! rules move keys between joins, or add more, without looking at that.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Join, JoinType, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

use super::subqueries::any_node;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// DataFusion's rules, with those two guarded.
pub(crate) fn optimizer_rules() -> Vec<Rule> {
    let guard = |rule: Rule| -> Rule {
        match rule.name() {
            "extract_equijoin_predicate" => Arc::new(Guarded { rule, must_skip: is_null_safe }),
            "eliminate_cross_join" => {
                Arc::new(Guarded { rule, must_skip: holds_null_safe_inner_join })
            }
            _ => rule,
        }
    };
    Optimizer::new().rules.into_iter().map(guard).collect()
}

fn is_null_safe(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(Join { null_equality: NullEquality::NullEqualsNull, .. }))
}

fn holds_null_safe_inner_join(plan: &LogicalPlan) -> bool {
    any_node(plan, |node| {
        is_null_safe(node)
            && matches!(node, LogicalPlan::Join(Join { join_type: JoinType::Inner, .. }))
    })
}

#[derive(Debug)]
struct Guarded {
    rule: Rule,
    must_skip: fn(&LogicalPlan) -> bool,
}

impl OptimizerRule for Guarded {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if (self.must_skip)(&plan) {
            Ok(Transformed::no(plan))
        } else {
            self.rule.rewrite(plan, config)
        }
    }
}
