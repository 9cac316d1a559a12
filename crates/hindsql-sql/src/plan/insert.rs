//! Columns, and the rows that `INSERT` gives them: each value fitted to its column, and defaults
//! for the rest.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Values, ident, lit,
};
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{self, SetExpr};
use futures::future::BoxFuture;
use hindsql_store::{Column, Planner, TableSchema};

use super::FrontEnd;
use super::domains::domain_at;
use crate::functions::Fit;
use crate::functions::casts::prepare_cast;
use crate::parse::{TypeNames, ZERO, describe_target, parse_expression};
use crate::{ColumnDefinition, Insert};

impl FrontEnd<'_> {
    /// The column that `definition` makes. In a table that `has_engine` it is not nullable unless
    /// it says so, and its default is its type's zero.
    pub fn column(&self, definition: &ColumnDefinition, has_engine: bool) -> Result<Column> {
        let names = TypeNames { has_engine, standard: &super::data_type };
        let declared = names.read(&definition.data_type);
        let declared =
            declared.map_err(|cause| cause.context(format!("column {}", definition.name)))?;
        if declared.is_nullable && definition.nullable == Some(false) {
            return plan_err!("column {} cannot be both Nullable and NOT NULL", definition.name);
        }
        let mut column = Column::new(&definition.name, &declared.data_type)?;
        column.nullable = definition.nullable.unwrap_or(declared.is_nullable || !has_engine);
        let zero = (has_engine && !column.nullable).then(|| format!("{ZERO}{}", declared.zero));
        column.default = definition.default.clone().or(zero);
        (column.domain, column.comment) = (declared.domain, definition.comment.clone());
        Ok(column)
    }

    /// A nullable column for each of a query's, which stays a UUID or an Enum if it is one.
    pub fn columns_of(&self, rows: &LogicalPlan) -> Result<Vec<Column>> {
        let mut columns = TableSchema::for_rows(rows.schema().as_arrow())?.columns().to_vec();
        columns.iter_mut().enumerate().for_each(|(at, column)| column.domain = domain_at(rows, at));
        Ok(columns)
    }

    /// Checks that every default of `table` can be worked out.
    pub fn check_defaults(&self, table: &TableSchema) -> Result<()> {
        self.with_defaults(table, &[], LogicalPlanBuilder::empty(true).build()?).map(drop)
    }

    /// `value`, over the columns of `table`, as `column` stores it.
    pub fn fitted(&self, value: Expr, column: &Column, table: &TableSchema) -> Result<Expr> {
        fitted(value, column, &DFSchema::try_from(Arc::clone(table.arrow()))?)
    }

    /// The default of `column`, in its type, as an expression over the columns of `table`.
    pub fn default_of(&self, column: &Column, table: &TableSchema) -> Result<Expr> {
        let columns = DFSchema::try_from(Arc::clone(table.arrow()))?;
        let value = column
            .default
            .as_ref()
            .map_or(Ok(lit(ScalarValue::Null)), |sql| self.expression(sql, &columns));
        let value = value.and_then(|value| fitted(value, column, &columns));
        value.map_err(|cause| cause.context(format!("the DEFAULT of {}", column.name)))
    }

    /// The rows to insert into `table`, with its columns in its order, and which of those were given.
    pub fn insert_rows<'a, 't: 'a>(
        &'a self,
        table: &'t TableSchema,
        insert: Insert,
    ) -> BoxFuture<'a, Result<(LogicalPlan, Vec<&'t Column>)>> {
        Box::pin(async move {
            let Insert { columns, by_name, mut query } = insert;
            let mut filled = if columns.is_empty() {
                table.columns().iter().collect()
            } else {
                find_all(table, &columns)?
            };
            describe_target(&mut query, &filled);
            let mut context = PlannerContext::new();
            if let SetExpr::Values(values) = &mut *query.body
                && query.with.is_none()
                && !by_name
            {
                values.rows.iter().try_for_each(|row| check_width(&filled, row.content.len()))?;
                // As if it were not named, so that its default can use the other columns.
                for at in (0..filled.len()).rev() {
                    if filled.len() > 1
                        && values.rows.iter().all(|row| is_default(&row.content[at]))
                    {
                        values.rows.iter_mut().for_each(|row| drop(row.content.remove(at)));
                        filled.remove(at);
                    }
                }
                for row in &mut values.rows {
                    row.content
                        .iter_mut()
                        .zip(&filled)
                        .try_for_each(|(value, column)| replace_default(value, column))?;
                }
                // Each value is cast to its column, rather than to a type that it shares with the rest.
                let fields = filled
                    .iter()
                    .map(|column| Field::new(&column.name, column.data_type().clone(), true));
                context.set_table_schema(Some(Arc::new(DFSchema::try_from(Schema::new(
                    fields.collect::<Vec<_>>(),
                ))?)));
            }
            let is_typed = context.table_schema().is_some();
            let rows = match self.bind(query, &[], context).await? {
                LogicalPlan::Values(values) if is_typed => fitted_values(values, &filled)?,
                other => other,
            };
            let rows = self.finish(rows)?;
            if by_name {
                let names: Vec<_> =
                    rows.schema().fields().iter().map(|field| field.name().clone()).collect();
                filled = find_all(table, &names)?;
            }
            check_width(&filled, rows.schema().fields().len())?;
            Ok((self.with_defaults(table, &filled, rows)?, filled))
        })
    }

    /// `rows`, which hold the `filled` columns, with every column of `table` in its type.
    pub(super) fn with_defaults(
        &self,
        table: &TableSchema,
        filled: &[&Column],
        rows: LogicalPlan,
    ) -> Result<LogicalPlan> {
        let given = rows.schema().columns().into_iter().zip(filled);
        let given = given.map(|(value, column)| {
            Ok((&column.name, fitted(Expr::Column(value), column, rows.schema())?))
        });
        let mut ready = given.collect::<Result<HashMap<_, _>>>()?;
        let omitted = table.columns().iter().filter(|column| !ready.contains_key(&column.name));
        let waiting = omitted.map(|column| Ok((&column.name, self.default_of(column, table)?)));
        let mut waiting = waiting.collect::<Result<Vec<_>>>()?;
        ready.extend(waiting.extract_if(.., |(_, default)| !default.any_column_refs()));

        // A default may use other columns, so each round adds those whose columns are there.
        let mut rows = LogicalPlanBuilder::new(rows);
        loop {
            let names = table.columns().iter().map(|column| &column.name);
            let values = names.filter_map(|name| Some(ready.get(name)?.clone().alias(name)));
            rows = rows.project(values.collect::<Vec<_>>())?;
            let Some(&(first, _)) = waiting.first() else { return self.finish(rows.build()?) };
            ready.iter_mut().for_each(|(name, value)| *value = ident(*name));
            let can_run = |default: &Expr| {
                default.column_refs().iter().all(|used| ready.contains_key(&used.name))
            };
            let next: Vec<_> = waiting.extract_if(.., |(_, default)| can_run(default)).collect();
            if next.is_empty() {
                return plan_err!("the DEFAULT of {first} depends on itself");
            }
            ready.extend(next);
        }
    }
}

/// `value` as `column` stores it. One that does not fit is an error that names both.
pub(super) fn fitted(mut value: Expr, column: &Column, columns: &DFSchema) -> Result<Expr> {
    if value.get_type(columns)? == *column.data_type() && column.domain.is_none() {
        return Ok(value);
    }
    // A number becomes a time in the cast itself, whose error names the column.
    if !column.data_type().is_temporal() && !Fit::new(column).encodes(&value.get_type(columns)?) {
        let is_possible = value.clone().cast_to(column.data_type(), columns);
        is_possible.map_err(|cause| cause.context(format!("column {}", column.name)))?;
        prepare_cast(&mut value, column.data_type(), columns);
    }
    Ok(Fit::new(column).call(value))
}

/// `values` with DataFusion's casts replaced by ours. If all are plain literals, as in most large
/// inserts, they are converted a column at a time rather than planned one by one.
fn fitted_values(
    Values { schema, mut values }: Values,
    columns: &[&Column],
) -> Result<LogicalPlan> {
    let none = DFSchema::empty();
    let is_literal = |value: &Expr| matches!(value, Expr::Literal(..));
    let mut are_literals = true;
    for (value, column) in values.iter_mut().flat_map(|row| row.iter_mut().zip(columns)) {
        if let Expr::Cast(cast) = value
            && cast.field.data_type() == column.data_type()
        {
            *value = std::mem::take(&mut cast.expr);
        }
        if is_literal(value) && !column.data_type().is_temporal() {
            prepare_cast(value, column.data_type(), &none);
        }
        are_literals &= is_literal(value);
    }
    if !are_literals {
        for (value, column) in values.iter_mut().flat_map(|row| row.iter_mut().zip(columns)) {
            *value = fitted(
                super::coercion::rewrite_expression(std::mem::take(value), &none)?.data,
                column,
                &none,
            )?;
        }
        return Ok(LogicalPlan::Values(Values { schema, values }));
    }
    let array = |(at, column): (usize, &&Column)| {
        literal_column(values.iter().filter_map(|row| row[at].as_literal()), &Fit::new(column))
    };
    let arrays = columns.iter().enumerate().map(array).collect::<Result<_>>()?;
    let rows = RecordBatch::try_new(Arc::clone(schema.inner()), arrays)?;
    let rows = MemTable::try_new(rows.schema(), vec![vec![rows]])?;
    LogicalPlanBuilder::scan("values", provider_as_source(Arc::new(rows)), None)?.build()
}

fn literal_column<'a>(
    literals: impl Iterator<Item = &'a ScalarValue>,
    fit: &Fit,
) -> Result<ArrayRef> {
    let (mut by_type, mut places) = (Vec::<Vec<ScalarValue>>::new(), Vec::new());
    for literal in literals {
        let known = by_type.iter().position(|same| same[0].data_type() == literal.data_type());
        let group = known.unwrap_or(by_type.len());
        by_type.resize_with(by_type.len().max(group + 1), Vec::new);
        places.push((group, by_type[group].len()));
        by_type[group].push(literal.clone());
    }
    let arrays = by_type.into_iter().map(|same| fit.apply(&ScalarValue::iter_to_array(same)?));
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    Ok(interleave(&arrays.iter().map(|array| array as &dyn Array).collect::<Vec<_>>(), &places)?)
}

pub(super) fn find_all<'a>(table: &'a TableSchema, names: &[String]) -> Result<Vec<&'a Column>> {
    let mut found: Vec<&Column> = Vec::new();
    for name in names {
        let column = table.require(name)?;
        if found.iter().any(|earlier| earlier.name == column.name) {
            return plan_err!("the column {name} is given twice");
        }
        found.push(column);
    }
    Ok(found)
}

pub(super) fn check_width(columns: &[&Column], values: usize) -> Result<()> {
    if columns.len() == values {
        return Ok(());
    }
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    plan_err!(
        "each row needs {} values ({}), but {values} are given",
        names.len(),
        names.join(", ")
    )
}

pub(super) fn is_default(value: &ast::Expr) -> bool {
    matches!(value, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// Replaces the word `DEFAULT` with the column's default.
pub(super) fn replace_default(value: &mut ast::Expr, column: &Column) -> Result<()> {
    if is_default(value) {
        *value = parse_expression(column.default.as_deref().unwrap_or("NULL"))?;
    }
    Ok(())
}
