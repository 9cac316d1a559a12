//! Subqueries as joins, wherever they stand and whatever they hold.
//!
//! DataFusion is right about a few shapes, and those are left to it: an uncorrelated scalar, and a
//! whole `WHERE` condition that is a simple `EXISTS` or `IN`. It refuses most others, and gives wrong
//! rows for some, which in a `DELETE` loses data.
//!
//! For the rest, the distinct values of the outer columns that a subquery uses are its *keys*. It is
//! computed once for all of them together (`flatten`), reduced to at most a row a key, and joined
//! back (Neumann and Kemper, "Unnesting Arbitrary Queries", 2015):
//!
//! ```text
//! SELECT (SELECT count(*) FROM u WHERE u.a < t.a) FROM t
//!   keys    SELECT DISTINCT a AS k FROM t
//!   values  SELECT k, count(*) AS n FROM keys, u WHERE u.a < k GROUP BY k, and 0 for the other keys
//!   result  SELECT n FROM t LEFT JOIN values ON t.a IS NOT DISTINCT FROM k
//! ```

mod flatten;
mod grouped;
mod keys;
mod value;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, Filter, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, Subquery,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use keys::{Names, outer_columns};
pub(super) use keys::{any_node, can_vary, is_volatile};
use value::Outer;

#[derive(Debug)]
pub(crate) struct Subqueries;

impl AnalyzerRule for Subqueries {
    fn name(&self) -> &str {
        "subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let names = Names::default();
        let plan = plan.transform_up_with_subqueries(|node| rewrite(node, &names))?;
        if plan.transformed {
            TypeCoercion::new().analyze(plan.data, config)
        } else {
            Ok(plan.data)
        }
    }
}

fn subquery_of(expression: &Expr) -> Option<&Subquery> {
    match expression {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !outer_columns(plan).is_empty()
}

fn must_replace(expression: &Expr) -> bool {
    match expression {
        Expr::ScalarSubquery(subquery) => is_correlated(&subquery.subquery),
        other => subquery_of(other).is_some(),
    }
}

fn holds_one_to_replace(expression: &Expr) -> bool {
    matches!(expression.exists(|part| Ok(must_replace(part))), Ok(true))
}

/// Whether DataFusion makes the right semi-join or anti-join of a whole condition on `input`.
fn is_simple_join(condition: &Expr, input: &DFSchema) -> bool {
    fn only_filters(plan: &LogicalPlan) -> bool {
        let passes_on = match plan {
            LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => true,
            LogicalPlan::Projection(_)
            | LogicalPlan::Join(Join { join_type: JoinType::Inner, .. }) => {
                !plan.contains_outer_reference()
            }
            _ => false,
        };
        !is_correlated(plan) || passes_on && plan.inputs().into_iter().all(only_filters)
    }
    let Some(Subquery { subquery: plan, .. }) = subquery_of(condition) else { return false };
    let outer = outer_columns(plan);
    let is_simple = only_filters(plan) && outer.iter().all(|column| input.has_column(column));
    match condition {
        Expr::Exists(_) => is_simple && !outer.is_empty(),
        Expr::InSubquery(test) => {
            let is_own = test.expr.any_column_refs()
                && !test.expr.contains_outer()
                && !holds_one_to_replace(&test.expr);
            is_simple && is_own && (outer.is_empty() || !test.negated)
        }
        _ => false,
    }
}

fn rewrite(node: LogicalPlan, names: &Names) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Join(join) = &node
        && let Some(rows) = lateral_rows(&join.right)?
    {
        let joined = Outer::new(LogicalPlan::clone(&join.left), names).lateral(&rows, join)?;
        let joined = rewrite(joined, names)?.data;
        return only_columns(joined, join.schema.columns()).map(Transformed::yes);
    }
    let mut has_any = false;
    node.apply_expressions(|expression| {
        has_any |= holds_one_to_replace(expression);
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !has_any {
        return Ok(Transformed::no(node));
    }
    let schema = Arc::clone(node.schema());
    let rewritten = match node {
        LogicalPlan::Filter(filter) => {
            let (own, others): (Vec<_>, Vec<_>) =
                split_conjunction_owned(filter.predicate.clone()).into_iter().partition(|each| {
                    holds_one_to_replace(each) && !is_simple_join(each, filter.input.schema())
                });
            let Some(own) = conjunction(own) else {
                return Ok(Transformed::no(LogicalPlan::Filter(filter)));
            };
            // The others come first: they may be what makes a join of the tables in FROM.
            let input = match conjunction(others) {
                Some(others) => LogicalPlan::Filter(Filter::try_new(others, filter.input)?),
                None => Arc::unwrap_or_clone(filter.input),
            };
            let mut outer = Outer::new(input, names);
            let own = outer.replace_subqueries(own)?;
            LogicalPlanBuilder::new(outer.into_plan()).filter(own)?.build()?
        }
        LogicalPlan::Join(join) => rewrite_join(join, names)?,
        other => {
            let [input] = other.inputs()[..] else {
                return not_impl_err!("a subquery cannot stand here");
            };
            let (mut outer, preserver) =
                (Outer::new(input.clone(), names), NamePreserver::new(&other));
            let replace = |expression: Expr| {
                let name = preserver.save(&expression);
                Ok(Transformed::yes(name.restore(outer.replace_subqueries(expression)?)))
            };
            let node = other.map_expressions(replace)?.data;
            let mut input = Some(outer.into_plan());
            node.map_children(|old| Ok(Transformed::yes(input.take().unwrap_or(old))))?
                .data
                .recompute_schema()?
        }
    };
    only_columns(rewritten, schema.columns()).map(Transformed::yes)
}

/// The plan of a `LATERAL` subquery that uses the other side's columns, under its alias.
fn lateral_rows(side: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    Ok(match side {
        LogicalPlan::Subquery(rows) => Some(LogicalPlan::clone(&rows.subquery)),
        LogicalPlan::SubqueryAlias(named) if let LogicalPlan::Subquery(rows) = &*named.input => {
            Some(
                LogicalPlanBuilder::from(Arc::clone(&rows.subquery))
                    .alias(named.alias.clone())?
                    .build()?,
            )
        }
        _ => None,
    })
}

/// A subquery in `ON` is joined to the side whose columns it uses.
fn rewrite_join(mut join: Join, names: &Names) -> Result<LogicalPlan> {
    let Some(condition) = join.filter.take() else { return Ok(LogicalPlan::Join(join)) };
    if join.join_type == JoinType::Inner {
        let filter = Filter::try_new(condition, Arc::new(LogicalPlan::Join(join)))?;
        return Ok(rewrite(LogicalPlan::Filter(filter), names)?.data);
    }
    let schemas = [&join.left, &join.right].map(|side| Arc::clone(side.schema()));
    let mut sides =
        [join.left, join.right].map(|side| Outer::new(Arc::unwrap_or_clone(side), names));
    let replace = |part: Expr| {
        let Some(subquery) = subquery_of(&part).filter(|_| must_replace(&part)) else {
            return Ok(Transformed::no(part));
        };
        let mut used = outer_columns(&subquery.subquery);
        used.extend(part.column_refs().into_iter().cloned());
        match schemas
            .iter()
            .map(|side| used.iter().any(|column| side.has_column(column)))
            .collect::<Vec<_>>()[..]
        {
            [true, true] => not_impl_err!(
                "a subquery in the ON of an outer join can use the columns of only one side"
            ),
            [is_left, _] => {
                sides[usize::from(!is_left)].replace_subqueries(part).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(part)),
        }
    };
    let filter = Some(condition.transform_down(replace)?.data);
    let [left, right] = sides.map(|side| Arc::new(side.into_plan()));
    let Join { on, join_type, join_constraint, null_equality, null_aware, .. } = join;
    Join::try_new(left, right, on, filter, join_type, join_constraint, null_equality, null_aware)
        .map(LogicalPlan::Join)
}

fn only_columns(plan: LogicalPlan, columns: Vec<Column>) -> Result<LogicalPlan> {
    if plan.schema().columns() == columns {
        return Ok(plan);
    }
    project(plan, columns.into_iter().map(Expr::Column))
}

fn project(plan: LogicalPlan, values: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(values.into_iter().collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}
