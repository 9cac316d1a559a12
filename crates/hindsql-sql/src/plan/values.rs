//! `VALUES`, whose columns DataFusion types as it plans, before `coercion` can have its say.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::ExprSchemable;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr, Value, Values, VisitorMut};
use hindsql_store::Planner;

use super::branches::type_for_text;
use super::meeting::{check_times, meeting_type, needs_cast};
use super::walk::{Step, step, walk};
use crate::parse::parse_type;
use crate::parse::syntax::cast_in_place;
use crate::text::type_name;

/// Casts cells to the type in which they meet, unless their table gives each its type.
pub(super) fn prepare(
    query: &mut Box<Query>,
    planner: &dyn Planner,
    is_typed_by_table: bool,
) -> Result<()> {
    walk(query, &mut Preparer { planner, is_typed_by_table })
}

struct Preparer<'a> {
    planner: &'a dyn Planner,
    is_typed_by_table: bool,
}

impl VisitorMut for Preparer<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Step {
        step(for_own_values(query, |values| self.align(values)))
    }
}

/// Visits each `VALUES` of `query` that is not in a query of its own.
pub(super) fn for_own_values(
    query: &mut Query,
    mut visit: impl FnMut(&mut Values) -> Result<()>,
) -> Result<()> {
    let mut bodies = vec![&mut *query.body];
    while let Some(body) = bodies.pop() {
        match body {
            SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, &mut **right]),
            SetExpr::Values(values) => visit(values)?,
            _ => {}
        }
    }
    Ok(())
}

impl Preparer<'_> {
    fn align(&self, values: &mut Values) -> Result<()> {
        values
            .rows
            .iter_mut()
            .flat_map(|row| &mut row.content)
            .try_for_each(|cell| walk(cell, &mut NoSubquery))?;
        let width = values.rows.first().map_or(0, |row| row.content.len());
        for column in (0..width).filter(|_| !self.is_typed_by_table) {
            let mut cells: Vec<_> =
                values.rows.iter_mut().filter_map(|row| row.content.get_mut(column)).collect();
            // Plain literals are never floats or timestamps.
            let is_text = |cell: &Expr| {
                literal(cell).is_some_and(|own| matches!(own, Value::SingleQuotedString(_)))
            };
            let is_plain = |cell: &Expr| literal(cell).is_some() && !is_text(cell);
            if cells.iter().all(|cell| is_text(cell) || literal(cell) == Some(&Value::Null))
                || cells.iter().all(|cell| is_plain(cell))
            {
                continue;
            }
            let types: Vec<_> = cells.iter().map(|cell| self.type_of(cell)).collect();
            check_times(&types)?;
            let others = cells.iter().zip(&types).filter(|(cell, _)| !is_text(cell));
            let others: Vec<_> = others.map(|(_, own)| own.clone()).collect();
            let (for_text, met) = (type_for_text(&others), meeting_type(&types));
            for (cell, from) in cells.iter_mut().zip(&types) {
                let to = met.as_ref().filter(|to| needs_cast(from, to));
                if let Some(to) = to.or(for_text.as_ref().filter(|_| is_text(cell))) {
                    cast_in_place(cell, parse_type(&type_name(to))?);
                }
            }
        }
        Ok(())
    }

    fn type_of(&self, cell: &Expr) -> DataType {
        match cell {
            Expr::Value(literal) if matches!(literal.value, Value::SingleQuotedString(_)) => {
                DataType::Utf8
            }
            other => {
                let planned = self.planner.expression(&other.to_string(), &DFSchema::empty());
                planned
                    .and_then(|value| value.get_type(&DFSchema::empty()))
                    .unwrap_or(DataType::Null)
            }
        }
    }
}

fn literal(cell: &Expr) -> Option<&Value> {
    if let Expr::Value(literal) = cell { Some(&literal.value) } else { None }
}

struct NoSubquery;

impl VisitorMut for NoSubquery {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> Step {
        step(not_impl_err!("VALUES cannot hold a subquery; write that row as a SELECT"))
    }
}
