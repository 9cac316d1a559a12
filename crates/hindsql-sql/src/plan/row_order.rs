//! Giving the order of a sorted subquery to the aggregates and windows that depend on it.
//!
//! DataFusion drops a sort that nothing above it asks for. So its keys are carried up as extra
//! columns, and `list(x) FROM (... ORDER BY k)` is planned as `list(x ORDER BY k)`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Aggregate, Expr, LogicalPlan, Projection, Sort, SortExpr, SubqueryAlias, Window,
    WindowFrameUnits, ident,
};

const AGGREGATES: [&str; 4] = ["any_value", "array_agg", "first_value", "last_value"];
const BY_POSITION: [&str; 5] = ["lag", "lead", "nth_value", "ntile", "row_number"];

pub(super) fn rewrite_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

fn rewrite(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (input, mut calls) = match &node {
        LogicalPlan::Aggregate(node) if is_sorted(&node.input) => {
            (&node.input, node.aggr_expr.clone())
        }
        LogicalPlan::Window(node) if is_sorted(&node.input) => {
            (&node.input, node.window_expr.clone())
        }
        _ => return Ok(Transformed::no(node)),
    };
    if !calls.iter_mut().any(|call| wanted_order(call).is_some()) {
        return Ok(Transformed::no(node));
    }
    // No node below has as many below it, so none has keys of these names.
    let mut below = 0;
    input.apply(|_| {
        below += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    let (mut rows, keys) = with_keys(input, &format!("#order{below}"))?;
    let (names, mut are_ordered) = (NamePreserver::new(&node), Vec::new());
    for call in &mut calls {
        let name = names.save(call);
        are_ordered.push(wanted_order(call).map(|order| order.extend(keys.clone())).is_some());
        *call = name.restore(std::mem::take(call));
    }
    if let LogicalPlan::Aggregate(Aggregate { group_expr, .. }) = node {
        let ordered = Aggregate::try_new(Arc::new(rows), group_expr, calls)?;
        return Ok(Transformed::yes(LogicalPlan::Aggregate(ordered)));
    }
    // The calls of one node must all sort alike.
    for wanted in [false, true] {
        let alike = calls.iter().zip(&are_ordered).filter(|(_, is_ordered)| **is_ordered == wanted);
        let alike: Vec<_> = alike.map(|(call, _)| call.clone()).collect();
        if !alike.is_empty() {
            rows = LogicalPlan::Window(Window::try_new(alike, Arc::new(rows))?);
        }
    }
    project(rows, columns_of(&node)).map(Transformed::yes)
}

/// The `ORDER BY` of a call whose answer depends on the order in which its rows come.
fn wanted_order(call: &mut Expr) -> Option<&mut Vec<SortExpr>> {
    match call {
        Expr::Alias(alias) => wanted_order(&mut alias.expr),
        Expr::AggregateFunction(call) => {
            let is_open = call.params.order_by.is_empty() && !call.params.distinct;
            (is_open && AGGREGATES.contains(&call.func.name())).then_some(&mut call.params.order_by)
        }
        Expr::WindowFunction(call) => {
            let (name, frame) = (call.fun.name(), &call.params.window_frame);
            let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
            let depends = AGGREGATES.contains(&name) || BY_POSITION.contains(&name) || !is_whole;
            let is_open = call.params.order_by.is_empty() && frame.units == WindowFrameUnits::Rows;
            let ranks = name.ends_with("rank") || name == "cume_dist";
            // It breaks the ties of `DISTINCT ON` too.
            let breaks_ties = name == "row_number" && frame.end_bound.to_string() == "CURRENT ROW";
            (depends && is_open && !ranks || breaks_ties).then_some(&mut call.params.order_by)
        }
        _ => None,
    }
}

fn is_sorted(mut rows: &LogicalPlan) -> bool {
    use LogicalPlan::*;
    loop {
        match (rows, &rows.inputs()[..]) {
            (Sort(_), _) => return true,
            (Projection(_) | SubqueryAlias(_) | Filter(_) | Limit(_) | Window(_), [input]) => {
                rows = input
            }
            _ => return false,
        }
    }
}

/// `rows`, which [are sorted](is_sorted), with a further column for each key.
fn with_keys(rows: &LogicalPlan, prefix: &str) -> Result<(LogicalPlan, Vec<SortExpr>)> {
    let mut path = vec![rows];
    while let Some(&last) = path.last().filter(|last| !matches!(last, LogicalPlan::Sort(_))) {
        path.extend(last.inputs());
    }
    let Some(LogicalPlan::Sort(sort)) = path.pop() else { return Ok((rows.clone(), Vec::new())) };
    let names: Vec<_> = (0..sort.expr.len()).map(|at| format!("{prefix}_{at}")).collect();
    let keys_of = |rows: &LogicalPlan| -> Result<Vec<SortExpr>> {
        let column = |name| rows.schema().qualified_field_with_unqualified_name(name);
        let keys = sort.expr.iter().zip(&names);
        keys.map(|(key, name)| Ok(key.with_expr(column(name)?.into()))).collect()
    };
    let values = sort.expr.iter().zip(&names).map(|(key, name)| key.expr.clone().alias(name));
    let input = project(LogicalPlan::clone(&sort.input), columns_of(&sort.input).chain(values))?;
    let expr = sort.expr.iter().zip(&names).map(|(key, name)| key.with_expr(ident(name))).collect();
    let mut rows = LogicalPlan::Sort(Sort { expr, input: Arc::new(input), fetch: sort.fetch });
    for node in path.into_iter().rev() {
        rows = match node {
            LogicalPlan::Projection(own) => {
                let keys = keys_of(&rows)?.into_iter().map(|key| key.expr);
                project(rows, own.expr.iter().cloned().chain(keys))?
            }
            LogicalPlan::SubqueryAlias(own) => LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(
                Arc::new(rows),
                own.alias.clone(),
            )?),
            other => other.with_new_exprs(other.expressions(), vec![rows])?,
        };
    }
    let keys = keys_of(&rows)?;
    Ok((rows, keys))
}

fn columns_of(rows: &LogicalPlan) -> impl Iterator<Item = Expr> {
    rows.schema().iter().map(Expr::from)
}

fn project(rows: LogicalPlan, values: impl Iterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(values.collect(), Arc::new(rows)).map(LogicalPlan::Projection)
}
