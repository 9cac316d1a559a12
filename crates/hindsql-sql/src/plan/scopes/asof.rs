//! `ASOF JOIN`, as the left join that `hindsql_exec` knows by its mark.

use datafusion::common::{JoinType, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, ident,
};
use hindsql_exec::nearest;

use super::{columns_of, project};

/// A condition, turned so that its first operand is the left side's.
fn oriented(test: Expr, [left, right]: [&LogicalPlan; 2]) -> Option<(Expr, Operator, Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left: a, op, right: b }) = test else { return None };
    let is_of = |value: &Expr, side: &LogicalPlan| {
        value.column_refs().iter().all(|used| side.schema().has_column(used))
    };
    match () {
        () if is_of(&a, left) && is_of(&b, right) => Some((*a, op, *b)),
        () if is_of(&b, left) && is_of(&a, right) => Some((*b, op.swap()?, *a)),
        () => None,
    }
}

pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    on: Expr,
    is_outer: bool,
) -> Result<LogicalPlan> {
    use Operator::*;
    let tests = split_conjunction_owned(on).into_iter().map(|test| oriented(test, [&left, &right]));
    let (mut tests, times): (Vec<_>, Vec<_>) =
        (tests.collect::<Option<Vec<_>>>().unwrap_or_default().into_iter())
            .partition(|(_, operator, _)| matches!(operator, Eq | IsNotDistinctFrom));
    let [(_, Lt | LtEq | Gt | GtEq, _)] = times[..] else {
        return plan_err!(
            "ASOF JOIN takes one of <, <=, > or >= between its sides, and any number of ="
        );
    };
    tests.extend(times);

    // As columns, so that no test can be taken for a filter on one side alone.
    let name = |side: &str, at: usize| format!("#asof_{side}{at}");
    let returned = [columns_of(&left), columns_of(&right)].concat();
    let (mut lefts, mut rights, mut conditions) =
        (columns_of(&left), columns_of(&right), Vec::new());
    for (at, (a, operator, b)) in tests.into_iter().enumerate() {
        lefts.push(a.alias(name("left", at)));
        rights.push(b.alias(name("right", at)));
        let test = binary_expr(ident(name("left", at)), operator, ident(name("right", at)));
        conditions.push(if matches!(operator, Eq | IsNotDistinctFrom) {
            test
        } else {
            nearest(test)
        });
    }
    let is_matched = ident(name("right", conditions.len() - 1)).is_not_null();
    let left = LogicalPlanBuilder::new(project(left, lefts)?);
    let rows = left.join_on(project(right, rights)?, JoinType::Left, conditions)?;
    project(if is_outer { rows } else { rows.filter(is_matched)? }.build()?, returned)
}
