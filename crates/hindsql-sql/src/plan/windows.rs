//! Calls over a window, in the forms that DataFusion takes.
//!
//! It finds named windows only in the select list, and drops the name in `OVER (w ORDER BY x)`. It
//! takes no `ORDER BY` in a call's brackets, and only a constant as the default of `lag` or `lead`.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, NamedWindowDefinition, NamedWindowExpr, NullTreatment, Value,
    VisitMut, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};
use hindsql_store::same_name;

use super::walk::for_own_expressions;
use crate::parse::syntax::{call, last_name, nested, unnamed};

pub(super) fn spell_out(tree: &mut impl VisitMut, named: &[NamedWindowDefinition]) -> Result<()> {
    for_own_expressions(tree, |part| {
        if let Expr::Function(call) = part
            && let Some(window) = &mut call.over
        {
            *window = WindowType::WindowSpec(match window {
                WindowType::NamedWindow(name) => find(name, named)?,
                WindowType::WindowSpec(spec) => extend(spec.clone(), named)?,
            });
            order_whole_partition(call);
            if let Some(other) = with_default(call)? {
                *part = other;
            }
        }
        Ok(())
    })
}

/// Moves the `ORDER BY` in a call's brackets to its window, if that is the whole partition.
fn order_whole_partition(call: &mut Function) {
    if let (FunctionArguments::List(list), Some(WindowType::WindowSpec(window))) =
        (&mut call.args, &mut call.over)
        && window.order_by.is_empty()
        && window.window_frame.is_none()
        && list.duplicate_treatment != Some(DuplicateTreatment::Distinct)
        && let [FunctionArgumentClause::OrderBy(keys), ..] = &mut list.clauses[..]
    {
        window.order_by = std::mem::take(keys);
        list.clauses.remove(0);
        window.window_frame = Some(WindowFrame {
            units: WindowFrameUnits::Rows,
            start_bound: WindowFrameBound::Preceding(None),
            end_bound: Some(WindowFrameBound::Following(None)),
        });
    }
}

/// What replaces a `lag` or a `lead` whose default uses a column.
fn with_default(shift: &mut Function) -> Result<Option<Expr>> {
    let is_shift = ["lag", "lead"].contains(&last_name(&shift.name).as_str());
    let FunctionArguments::List(list) = &mut shift.args else { return Ok(None) };
    // To DataFusion a NULL distance is 0.
    if let [
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(rows))),
        ..,
    ] = &list.args[..]
        && is_shift
        && rows.value == Value::Null
    {
        let never = Expr::value(Value::Boolean(false));
        list.args = vec![unnamed(call("if", vec![never, value.clone(), Expr::value(Value::Null)]))];
    }
    let [_, _, FunctionArg::Unnamed(FunctionArgExpr::Expr(default))] = &mut list.args[..] else {
        return Ok(None);
    };
    let mut varies = false;
    for_own_expressions(default, |part| {
        varies |=
            matches!(part, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Subquery(_));
        Ok(())
    })?;
    if !(is_shift && varies) {
        return Ok(None);
    }
    let default = default.clone();
    list.args.pop();
    let skipping = FunctionArgumentClause::IgnoreOrRespectNulls(NullTreatment::IgnoreNulls);
    let skips_nulls = list.clauses.contains(&skipping)
        || shift.null_treatment == Some(NullTreatment::IgnoreNulls);
    // It is NULL only where there is no such row.
    let mut probe = shift.clone();
    if let (FunctionArguments::List(list), false) = (&mut probe.args, skips_nulls) {
        list.args[0] = unnamed(Expr::value(Value::Boolean(true)));
    }
    let has_row = Expr::IsNotNull(nested(Expr::Function(probe)));
    Ok(Some(call("if", vec![has_row, Expr::Function(shift.clone()), default])))
}

/// A window can build only on those before it.
fn find(name: &Ident, named: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(at) = named.iter().position(|window| same_name(&window.0.value, &name.value)) else {
        return plan_err!("there is no window {name}; define it in a WINDOW clause");
    };
    match &named[at].1 {
        NamedWindowExpr::NamedWindow(other) => find(other, &named[..at]),
        NamedWindowExpr::WindowSpec(spec) => extend(spec.clone(), &named[..at]),
    }
}

fn extend(mut spec: WindowSpec, named: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = spec.window_name.take() else { return Ok(spec) };
    let base = find(&name, named)?;
    let is_twice = [
        (base.partition_by.is_empty(), spec.partition_by.is_empty()),
        (base.order_by.is_empty(), spec.order_by.is_empty()),
        (base.window_frame.is_none(), spec.window_frame.is_none()),
    ];
    if is_twice.contains(&(false, false)) {
        return plan_err!("a window that builds on {name} cannot repeat one of its clauses");
    }
    spec.partition_by.extend(base.partition_by);
    spec.order_by.extend(base.order_by);
    Ok(WindowSpec { window_frame: spec.window_frame.take().or(base.window_frame), ..spec })
}
