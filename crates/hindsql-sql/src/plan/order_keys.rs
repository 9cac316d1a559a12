//! Ordering and partitioning by value, where Arrow would go by the bits: -0 is 0, every NaN is the
//! greatest number, and an interval is its length.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, WindowFrameBound, WindowFrameUnits,
};

use crate::functions::{arg_extreme, canonical_float, span_length};

pub(super) fn rewrite_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |mut node: LogicalPlan| {
        let names = NamePreserver::new(&node);
        let (calls, columns) = match &mut node {
            LogicalPlan::Sort(sort) => {
                sort.expr.iter_mut().for_each(|key| by_value(&mut key.expr, sort.input.schema()));
                return Ok(Transformed::yes(node));
            }
            LogicalPlan::Window(node) => (&mut node.window_expr, node.input.schema()),
            LogicalPlan::Aggregate(node) => (&mut node.aggr_expr, node.input.schema()),
            _ => return Ok(Transformed::no(node)),
        };
        for call in calls {
            let name = names.save(call);
            in_call(call, columns);
            *call = name.restore(std::mem::take(call));
        }
        Ok(Transformed::yes(node))
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

fn by_value(key: &mut Expr, columns: &DFSchema) {
    let is_done = matches!(key, Expr::ScalarFunction(call) if call.name() == "canonical_float");
    match key.get_type(columns) {
        Ok(float) if float.is_floating() && !is_done => {
            *key = canonical_float(std::mem::take(key), float)
        }
        Ok(DataType::Interval(_)) => *key = span_length(std::mem::take(key)),
        _ => {}
    }
}

fn in_call(call: &mut Expr, columns: &DFSchema) {
    match call {
        Expr::Alias(alias) => in_call(&mut alias.expr, columns),
        Expr::WindowFunction(call) => in_window(call, columns),
        Expr::AggregateFunction(call) => in_aggregate(call, columns),
        _ => {}
    }
}

fn in_window(call: &mut WindowFunction, columns: &DFSchema) {
    use DataType::{Binary, BinaryView, Duration, Struct, Time32, Time64};
    let (order, frame) = (&mut call.params.order_by, &mut call.params.window_frame);
    let has_no_distance =
        |bound: &WindowFrameBound| bound.is_unbounded() || *bound == WindowFrameBound::CurrentRow;
    let goes_by_peers = has_no_distance(&frame.start_bound) && has_no_distance(&frame.end_bound);
    call.params.partition_by.iter_mut().for_each(|key| by_value(key, columns));
    order.iter_mut().for_each(|key| by_value(&mut key.expr, columns));
    // DataFusion refuses a `RANGE` over these even when it has no distance to measure.
    let first = order.first().and_then(|key| key.expr.get_type(columns).ok());
    if frame.units == WindowFrameUnits::Range
        && goes_by_peers
        && matches!(
            first,
            Some(Time32(_) | Time64(_) | Duration(_) | Binary | BinaryView | Struct(_))
        )
    {
        frame.units = WindowFrameUnits::Groups;
    }
}

fn in_aggregate(call: &mut AggregateFunction, columns: &DFSchema) {
    // With `DISTINCT`, the order must be by the argument itself.
    if !call.params.distinct {
        call.params.order_by.iter_mut().for_each(|key| by_value(&mut key.expr, columns));
    }
    let is_interval = |value: &Expr| matches!(value.get_type(columns), Ok(DataType::Interval(_)));
    match (call.func.name(), &mut call.params.args[..]) {
        ("argmax" | "argmin", [_, by]) if is_interval(by) => by_value(by, columns),
        (name @ ("min" | "max"), [span]) if is_interval(span) => {
            let length = span_length(span.clone());
            call.func = arg_extreme(name == "max").into();
            call.params.args.push(length);
            call.params.distinct = false;
        }
        _ => {}
    }
}
