//! Dropping the layers that only rename a table.
//!
//! `WITH orders AS (SELECT * FROM a_view)` is an alias of a projection of an alias, and dbt's models
//! open with several. Every later pass, in this query and in each that reads it as a view, costs by
//! the number of nodes.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, Projection, SubqueryAlias};

pub(super) fn rewrite_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let collapse = |node| {
        let LogicalPlan::SubqueryAlias(SubqueryAlias { input, alias, .. }) = &node else {
            return Ok(Transformed::no(node));
        };
        let Some(rows) = std::iter::successors(renamed(input), |rows| renamed(rows)).last() else {
            return Ok(Transformed::no(node));
        };
        let alias = SubqueryAlias::try_new(Arc::clone(rows), alias.clone())?;
        Ok(Transformed::yes(LogicalPlan::SubqueryAlias(alias)))
    };
    Ok(plan.transform_down(collapse)?.data)
}

/// The plan whose rows and column names `plan` just passes on.
fn renamed(plan: &LogicalPlan) -> Option<&Arc<LogicalPlan>> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => Some(&alias.input),
        LogicalPlan::Projection(Projection { expr, input, .. }) => {
            let is_table =
                matches!(**input, LogicalPlan::SubqueryAlias(_) | LogicalPlan::TableScan(_));
            let chosen = expr.iter().map(|value| Some(value.try_as_col()?.name()));
            let all = input.schema().fields().iter().map(|field| Some(field.name().as_str()));
            (is_table && chosen.eq(all)).then_some(input)
        }
        _ => None,
    }
}
