//! Keeping DataFusion's optimizer rules from the plans that they get wrong.
//!
//! - A join says once, for all its keys, whether NULL equals NULL. Two rules move keys between
//!   joins, or add more, without looking at that.
//! - Flattening unions copies a projection onto branches whose columns have other names.
//! - An `ASOF JOIN` that was made inner would let filters choose among its right rows.
//! - Simplifying combines `IN` lists; see `in_lists`.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, Expr, Join, JoinType, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use hindsql_exec::is_nearest;

use super::in_lists;
use super::subqueries::any_node;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// DataFusion's rules, with those guarded.
pub(crate) fn optimizer_rules() -> Vec<Rule> {
    let guard = |rule: Rule| -> Rule {
        match rule.name() {
            "extract_equijoin_predicate" => Arc::new(Guarded { rule, must_skip: is_null_safe }),
            "eliminate_cross_join" => {
                Arc::new(Guarded { rule, must_skip: holds_null_safe_inner_join })
            }
            "eliminate_outer_join" => Arc::new(Guarded { rule, must_skip: holds_asof_join }),
            "optimize_unions" => Arc::new(Guarded { rule, must_skip: unites_a_projected_union }),
            // Only for speed: it spells out the name of every expression that it passes.
            "rewrite_set_comparison" => Arc::new(Guarded { rule, must_skip: compares_no_set }),
            "simplify_expressions" => Arc::new(ListsApart(rule)),
            _ => rule,
        }
    };
    let mut rules: Vec<_> = Optimizer::new().rules.into_iter().map(guard).collect();
    // Once constants are folded, and before filters go down to the scans.
    let at = rules.iter().position(|rule| rule.name() == "push_down_filter");
    rules.insert(at.unwrap_or(rules.len()), Arc::new(super::whole_days::WholeDays));
    rules.push(Arc::new(super::window_keys::WindowKeys));
    rules
}

fn has_expression(node: &LogicalPlan, test: fn(&Expr) -> bool) -> bool {
    let mut found = false;
    let searched = node.apply_expressions(|expression| {
        found |= expression.exists(|part| Ok(test(part)))?;
        Ok(TreeNodeRecursion::Continue)
    });
    found || searched.is_err()
}

fn compares_no_set(plan: &LogicalPlan) -> bool {
    !any_node(plan, |node| has_expression(node, |part| matches!(part, Expr::SetComparison(_))))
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

fn holds_asof_join(plan: &LogicalPlan) -> bool {
    any_node(plan, |node| matches!(node, LogicalPlan::Join(_)) && has_expression(node, is_nearest))
}

fn unites_a_projected_union(plan: &LogicalPlan) -> bool {
    fn rows(plan: &LogicalPlan) -> &LogicalPlan {
        if let LogicalPlan::Distinct(Distinct::All(rows)) = plan { rows } else { plan }
    }
    let is_projected_union = |branch: &Arc<LogicalPlan>| {
        let LogicalPlan::Projection(projection) = rows(branch) else { return false };
        matches!(*projection.input, LogicalPlan::Union(_))
    };
    matches!(rows(plan), LogicalPlan::Union(union) if union.inputs.iter().any(is_projected_union))
}

#[derive(Debug)]
struct ListsApart(Rule);

impl OptimizerRule for ListsApart {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let joins_conditions =
            |part: &Expr| matches!(part, Expr::BinaryExpr(both) if both.op.is_logic_operator());
        if !has_expression(&plan, joins_conditions) {
            return self.0.rewrite(plan, config);
        }
        in_lists::kept_apart(plan, |plan| self.0.rewrite(plan, config))
    }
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
