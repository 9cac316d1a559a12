//! The types that one part of a plan copies from another: of outer columns, and of a recursive
//! query's own rows.
//!
//! DataFusion copies them as it plans, when a `CASE` or a `UNION` still has its first branch's type.
//! So the part that they come from is typed first, and they are copied again.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, RecursiveQuery};

use super::coercion::rewrite_plan;
use super::meeting::cast_columns;

/// Types the inputs of `node` in turn, if the second may copy from the first.
pub(super) fn dependent_inputs(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let typed = match node {
        LogicalPlan::Join(mut join) if is_lateral(&join.right) => {
            join.left = Arc::new(rewrite_plan(Arc::unwrap_or_clone(join.left))?);
            join.right = Arc::new(subquery(Arc::unwrap_or_clone(join.right), join.left.schema())?);
            LogicalPlan::Join(join)
        }
        LogicalPlan::RecursiveQuery(query) => LogicalPlan::RecursiveQuery(recursive(query)?),
        other => return Ok(Transformed::no(other)),
    };
    Ok(Transformed::new(typed, true, TreeNodeRecursion::Jump))
}

fn is_lateral(rows: &LogicalPlan) -> bool {
    match rows {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

/// Types `rows`, which may use the `outer` columns.
pub(super) fn subquery(rows: LogicalPlan, outer: &DFSchema) -> Result<LogicalPlan> {
    let copy = |part: Expr| {
        Ok(match &part {
            Expr::OuterReferenceColumn(own, column)
                if let Ok((_, field)) = outer.qualified_field_from_column(column)
                    && field.data_type() != own.data_type() =>
            {
                Transformed::yes(Expr::OuterReferenceColumn(Arc::clone(field), column.clone()))
            }
            _ => Transformed::no(part),
        })
    };
    let in_node = |node: LogicalPlan| node.map_expressions(|value| value.transform_up(copy));
    rewrite_plan(rows.transform_up_with_subqueries(in_node)?.data)
}

fn types_of(rows: &LogicalPlan) -> Vec<DataType> {
    rows.schema().fields().iter().map(|field| field.data_type().clone()).collect()
}

/// Every round has the types of the first.
fn recursive(query: RecursiveQuery) -> Result<RecursiveQuery> {
    let copied = types_of(&query.static_term);
    let first = rewrite_plan(Arc::unwrap_or_clone(query.static_term))?;
    let (types, mut next) = (types_of(&first), Arc::unwrap_or_clone(query.recursive_term));
    if types != copied {
        if let LogicalPlan::Projection(projection) = &mut next {
            let columns = projection.expr.iter_mut().zip(copied.iter().zip(&types));
            for (value, (stale, _)) in columns.filter(|(_, (stale, own))| stale != own) {
                drop_cast(value, stale);
            }
        }
        next =
            next.transform_up_with_subqueries(|node| last_round(node, &query.name, &types))?.data;
    }
    let types: Vec<_> = types.into_iter().map(Some).collect();
    let next = cast_columns(&Arc::new(rewrite_plan(next)?), &types)?;
    RecursiveQuery::try_new(query.name, Arc::new(first), next, query.is_distinct)
}

/// Takes away DataFusion's cast of `value` to a type that its column no longer has.
fn drop_cast(value: &mut Expr, stale: &DataType) {
    match value {
        Expr::Alias(alias) => drop_cast(&mut alias.expr, stale),
        Expr::Cast(cast) if cast.field.data_type() == stale => {
            *value = std::mem::take(&mut cast.expr);
        }
        _ => {}
    }
}

/// `node` with these types, if it reads the recursive query of this name.
fn last_round(
    node: LogicalPlan,
    name: &str,
    types: &[DataType],
) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
    let table = source_as_provider(&scan.source)?;
    if table.downcast_ref::<CteWorkTable>().is_none_or(|table| table.name() != name) {
        return Ok(Transformed::no(node));
    }
    let schema = table.schema();
    let fields = schema.fields().iter().zip(types);
    let fields = fields.map(|(field, to)| Field::clone(field).with_data_type(to.clone()));
    let table = CteWorkTable::new(name, Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    let source = provider_as_source(Arc::new(table));
    LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build().map(Transformed::yes)
}
