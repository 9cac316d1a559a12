//! Named windows, spelt out. DataFusion finds them only in the select list, and drops the name in
//! `OVER (w ORDER BY x)`.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, NamedWindowDefinition, NamedWindowExpr, VisitMut, WindowSpec, WindowType,
};
use hindsql_store::same_name;

use super::walk::for_own_expressions;

pub(super) fn spell_out(tree: &mut impl VisitMut, named: &[NamedWindowDefinition]) -> Result<()> {
    for_own_expressions(tree, |part| {
        if let Expr::Function(call) = part
            && let Some(window) = &mut call.over
        {
            *window = WindowType::WindowSpec(match window {
                WindowType::NamedWindow(name) => find(name, named)?,
                WindowType::WindowSpec(spec) => extend(spec.clone(), named)?,
            });
        }
        Ok(())
    })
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
