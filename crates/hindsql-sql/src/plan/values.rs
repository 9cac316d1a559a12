//! `VALUES`, whose columns DataFusion types as it plans, before `coercion` can have its say.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::ExprSchemable;
use datafusion::sql::sqlparser::ast::{
    DataType as Sql, ExactNumberInfo, Expr, Query, SetExpr, TimezoneInfo, Value, Values, VisitorMut,
};
use hindsql_store::Planner;

use super::meeting::{meeting_type, needs_cast};
use super::walk::{Step, step, walk};
use crate::parse::syntax::cast_in_place;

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
        let mut bodies = vec![&mut *query.body];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => {
                    bodies.extend([&mut **left, &mut **right])
                }
                SetExpr::Values(values) => step(self.align(values))?,
                _ => {}
            }
        }
        Step::Continue(())
    }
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
            if cells.iter().all(|cell| matches!(cell, Expr::Value(_))) {
                continue;
            }
            let types: Vec<_> = cells.iter().map(|cell| self.type_of(cell)).collect();
            let Some(to) = meeting_type(&types) else { continue };
            let name = match &to {
                DataType::Timestamp(_, zone) => Sql::Timestamp(
                    None,
                    if zone.is_some() { TimezoneInfo::Tz } else { TimezoneInfo::None },
                ),
                DataType::Boolean => Sql::Boolean,
                DataType::Float32 => Sql::Real,
                _ => Sql::Double(ExactNumberInfo::None),
            };
            cells
                .iter_mut()
                .zip(&types)
                .filter(|(_, from)| needs_cast(from, &to))
                .for_each(|(cell, _)| cast_in_place(cell, name.clone()));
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

struct NoSubquery;

impl VisitorMut for NoSubquery {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> Step {
        step(not_impl_err!("VALUES cannot hold a subquery; write that row as a SELECT"))
    }
}
