//! `ASOF JOIN`: for each left row, the nearest right row in time.
//!
//! Both sides are put in one stream and sorted by key and time, and each left row takes the values
//! of the last right row before it. So the cost is that of a sort, whatever the keys.

use std::sync::Arc;

use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Operator, Union, ident, lit,
};

use super::{columns_of, named_like, project};
use crate::functions::carried;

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
    let [(_, order @ (Lt | LtEq | Gt | GtEq), _)] = times[..] else {
        return plan_err!(
            "ASOF JOIN takes one of <, <=, > or >= between its sides, and any number of ="
        );
    };
    tests.extend(times);
    let known = tests
        .iter()
        .filter(|test| test.1 != IsNotDistinctFrom)
        .map(|test| test.2.clone().is_not_null());
    let right =
        LogicalPlanBuilder::new(right).filter(conjunction(known).unwrap_or(lit(true)))?.build()?;

    // The stream's columns: whether it is a right row, the keys, the time, the left's and the right's.
    let name = |at: usize| format!("#asof{at}");
    let stream = |rows: &LogicalPlan, is_right: bool, values: [Vec<Expr>; 2]| {
        let compared =
            tests.iter().map(|test| if is_right { test.2.clone() } else { test.0.clone() });
        let all = [lit(is_right)].into_iter().chain(compared).chain(values.into_iter().flatten());
        project(rows.clone(), all.enumerate().map(|(at, value)| value.alias(name(at))))
            .map(Arc::new)
    };
    let nulls = |like: &LogicalPlan| {
        let fields = like.schema().fields().iter();
        fields
            .map(|field| Ok(lit(ScalarValue::try_from(field.data_type())?)))
            .collect::<Result<Vec<_>>>()
    };
    let sides = vec![
        stream(&left, false, [columns_of(&left), nulls(&right)?])?,
        stream(&right, true, [nulls(&left)?, columns_of(&right)])?,
    ];
    let both = LogicalPlan::Union(Union::try_new_with_loose_types(sides)?);

    let (column, time) = (|at| ident(name(at)), tests.len());
    // A left row whose time is NULL comes first, and so finds nothing.
    let sorted = vec![
        column(time).sort(matches!(order, Gt | GtEq), true),
        column(0).sort(matches!(order, Gt | Lt), true),
    ];
    let carry = |at: usize| {
        let call = carried().call(vec![column(at), column(0)]);
        Ok(call
            .partition_by((1..time).map(column).collect())
            .order_by(sorted.clone())
            .build()?
            .alias(name(at) + "#"))
    };
    let (first_right, found) =
        (time + 1 + left.schema().fields().len(), |at| ident(name(at) + "#"));
    let carried = [0].into_iter().chain(first_right..both.schema().fields().len()).map(carry);
    let mut rows = LogicalPlanBuilder::new(both.clone())
        .window(carried.collect::<Result<Vec<_>>>()?)?
        .filter(!column(0))?;
    if !is_outer {
        rows = rows.filter(found(0).is_not_null())?;
    }
    let values = (time + 1..first_right).map(column).chain((first_right..).map(found));
    let names = [left.schema().columns(), right.schema().columns()].concat();
    project(rows.build()?, values.zip(names).map(|(value, name)| named_like(value, name)))
}
