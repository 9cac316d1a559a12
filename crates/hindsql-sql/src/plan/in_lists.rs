//! Keeping two `IN` lists on one value apart while DataFusion simplifies a condition.
//!
//! It would intersect or subtract them as if each item were a constant other than NULL, and call an
//! empty result false even for a NULL value.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use crate::functions::opaque;

const HIDDEN: &str = "list_test";

/// Runs `simplify` on `node`, with one side of each such pair hidden.
pub(super) fn kept_apart(
    node: LogicalPlan,
    simplify: impl FnOnce(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
) -> Result<Transformed<LogicalPlan>> {
    let hidden = rewrite(node, hide)?;
    let simplified = simplify(hidden.data)?;
    if !hidden.transformed {
        return Ok(simplified);
    }
    simplified.map_data(|node| Ok(rewrite(node, show)?.data))
}

fn rewrite(
    node: LogicalPlan,
    change: fn(Expr) -> Transformed<Expr>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    let named = |expression: Expr| {
        let name = names.save(&expression);
        let changed = expression.transform_up(|part| Ok(change(part)))?;
        Ok(if changed.transformed { changed.update_data(|new| name.restore(new)) } else { changed })
    };
    node.map_expressions(|expression| match expression {
        Expr::GroupingSet(_) => expression.map_children(named),
        other => named(other),
    })
}

fn hide(mut part: Expr) -> Transformed<Expr> {
    if let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) =
        &mut part
        && let Some(tested) = may_become_list(right, *op)
        && may_become_list(left, *op) == Some(tested)
    {
        **left = opaque(HIDDEN, std::mem::take(left));
        return Transformed::yes(part);
    }
    Transformed::no(part)
}

fn show(part: Expr) -> Transformed<Expr> {
    match part {
        Expr::ScalarFunction(mut call) if call.name() == HIDDEN => {
            Transformed::yes(call.args.pop().unwrap_or_default())
        }
        other => Transformed::no(other),
    }
}

/// The columns that `side` tests, if it may simplify to a list that `joiner` would combine.
fn may_become_list(side: &Expr, joiner: Operator) -> Option<HashSet<&Column>> {
    use Operator::*;
    let (mut parts, mut tested) = (vec![side], None);
    let (mut has_several, mut is_negated) = (false, false);
    while let Some(part) = parts.pop() {
        let columns = match part {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (And | Or), right }) => {
                has_several |= *op == Or;
                parts.extend([&**left, right]);
                continue;
            }
            Expr::Not(inner) => {
                (has_several, is_negated) = (true, true);
                parts.push(inner);
                continue;
            }
            Expr::InList(list) => {
                (has_several, is_negated) = (true, is_negated || list.negated);
                list.expr.column_refs()
            }
            constant if !constant.any_column_refs() => continue,
            Expr::BinaryExpr(BinaryExpr { op: Eq | NotEq, .. }) => part.column_refs(),
            _ => return None,
        };
        if *tested.get_or_insert_with(|| columns.clone()) != columns {
            return None;
        }
    }
    // The union that `OR` makes of two plain lists is right.
    tested.filter(|_| has_several && (joiner == And || is_negated))
}
