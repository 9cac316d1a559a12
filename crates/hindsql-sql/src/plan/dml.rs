//! The queries that feed `INSERT`, `UPDATE` and `DELETE`.
//!
//! `UPDATE` and `DELETE` become a plain `SELECT` of row ids, so any predicate that works in a query
//! works in them, and means the same.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{self, Ident, Query, SelectItem, SetExpr};
use hindsql_store::{Column, Planner, ROW_ID, TableScan, TableSchema, suggest};

use super::FrontEnd;
use crate::parse::parse_expression;
use crate::parse_query;

/// The name under which the table being changed is read, with its row ids.
pub(super) const TARGET: &str = "#target";

impl FrontEnd<'_> {
    /// The rows to insert into `table`, with its columns in its order. `named` are the columns that
    /// `query` fills: by default all, or with `by_name` those that it names itself.
    pub async fn insert_rows(
        &self,
        table: &TableSchema,
        named: &[String],
        by_name: bool,
        mut query: Box<Query>,
    ) -> Result<LogicalPlan> {
        let mut filled = if named.is_empty() {
            table.columns().iter().collect()
        } else {
            find_all(table, named)?
        };
        let mut context = PlannerContext::new();
        if let SetExpr::Values(values) = &mut *query.body
            && query.with.is_none()
            && !by_name
        {
            for row in &mut values.rows {
                check_width(&filled, row.content.len())?;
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
        let rows = self.finish(self.bind(query, None, context).await?)?;
        if by_name {
            filled = find_all(
                table,
                &rows
                    .schema()
                    .fields()
                    .iter()
                    .map(|field| field.name().clone())
                    .collect::<Vec<_>>(),
            )?;
        }
        check_width(&filled, rows.schema().fields().len())?;

        let given = rows.schema().columns();
        let value =
            |column: &Column| match filled.iter().position(|filled| filled.name == column.name) {
                Some(position) => Ok(Expr::Column(given[position].clone())),
                None => self.default_of(column),
            };
        self.in_column_types(table.columns().iter().map(value).collect::<Result<_>>()?, table, rows)
    }

    /// The value that `column` gets when it is given none.
    pub fn default_of(&self, column: &Column) -> Result<Expr> {
        column
            .default
            .as_ref()
            .map_or(Ok(lit(ScalarValue::Null)), |sql| self.expression(sql, &DFSchema::empty()))
    }

    /// The new values of each row of `table` that passes `filter`, and then its id.
    pub async fn updated_rows(
        &self,
        table: TableScan,
        alias: Option<Ident>,
        assignments: Vec<(String, ast::Expr)>,
        filter: Option<Box<ast::Expr>>,
    ) -> Result<LogicalPlan> {
        let schema = Arc::clone(&table.state().schema);
        let (names, assigned): (Vec<_>, Vec<_>) = assignments.into_iter().unzip();
        let mut values: Vec<_> = schema
            .columns()
            .iter()
            .map(|c| ast::Expr::Identifier(Ident::with_quote('"', &c.name)))
            .collect();
        for (column, mut value) in find_all(&schema, &names)?.into_iter().zip(assigned) {
            replace_default(&mut value, column)?;
            values[schema.position(&column.name).unwrap_or_default()] = value;
        }
        let rows = self.select_with_ids(table, alias, values, filter).await?;
        self.in_column_types(
            rows.schema().columns().into_iter().map(Expr::Column).collect(),
            &schema,
            rows,
        )
    }

    /// The id of each row of `table` that passes `filter`.
    pub async fn deleted_rows(
        &self,
        table: TableScan,
        alias: Option<Ident>,
        filter: Option<Box<ast::Expr>>,
    ) -> Result<LogicalPlan> {
        self.select_with_ids(table, alias, Vec::new(), filter).await
    }

    async fn select_with_ids(
        &self,
        table: TableScan,
        alias: Option<Ident>,
        values: Vec<ast::Expr>,
        filter: Option<Box<ast::Expr>>,
    ) -> Result<LogicalPlan> {
        let alias = Ident::with_quote(
            '"',
            alias.map_or_else(|| table.state().name.clone(), |alias| alias.value),
        );
        let mut query = parse_query(&format!("SELECT {ROW_ID} FROM \"{TARGET}\" AS target"))?;
        if let SetExpr::Select(select) = &mut *query.body {
            let named = |(position, expr)| SelectItem::ExprWithAlias {
                expr,
                alias: Ident::new(format!("#{position}")),
            };
            select.projection.splice(..0, values.into_iter().enumerate().map(named));
            select.selection = filter.map(|filter| *filter);
            if let ast::TableFactor::Table { alias: Some(placeholder), .. } =
                &mut select.from[0].relation
            {
                placeholder.name = alias;
            }
        }
        let target: Arc<dyn TableProvider> = Arc::new(table.with_row_ids());
        self.finish(self.bind(query, Some(target), PlannerContext::new()).await?)
    }

    /// `values` over `rows`, the leading ones cast to the columns of `table`.
    fn in_column_types(
        &self,
        mut values: Vec<Expr>,
        table: &TableSchema,
        rows: LogicalPlan,
    ) -> Result<LogicalPlan> {
        for (value, column) in values.iter_mut().zip(table.columns()) {
            let cast = std::mem::take(value).cast_to(column.data_type(), rows.schema());
            *value = cast
                .map_err(|cause| cause.context(format!("column {}", column.name)))?
                .alias(&column.name);
        }
        self.finish(LogicalPlanBuilder::new(rows).project(values)?.build()?)
    }
}

fn find_all<'a>(table: &'a TableSchema, names: &[String]) -> Result<Vec<&'a Column>> {
    let mut found: Vec<&Column> = Vec::new();
    for name in names {
        let known = || table.columns().iter().map(|column| column.name.as_str());
        let column = table.column(name).ok_or_else(|| {
            plan_datafusion_err!("there is no column {name}; {}", suggest(name, known()))
        })?;
        if found.contains(&column) {
            return plan_err!("the column {name} is given twice");
        }
        found.push(column);
    }
    Ok(found)
}

fn check_width(columns: &[&Column], values: usize) -> Result<()> {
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

/// Replaces the word `DEFAULT` with the column's default.
fn replace_default(value: &mut ast::Expr, column: &Column) -> Result<()> {
    if matches!(value, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
    {
        *value = parse_expression(column.default.as_deref().unwrap_or("NULL"))?;
    }
    Ok(())
}
