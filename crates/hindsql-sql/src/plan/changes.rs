//! The queries that feed `UPDATE` and `DELETE`, in the form of [`hindsql_store::Changes`].
//!
//! Each is a plain `SELECT` of row ids and new values, so any predicate that works in a query works
//! in them, and means the same.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::plan_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{
    self, Ident, Query, SelectItem, SetExpr, TableFactor, TableWithJoins,
};
use futures::future::BoxFuture;
use hindsql_store::{ROW_ID, TableScan, TableSchema};

use super::FrontEnd;
use super::insert::{find_all, fitted, replace_default};
use super::merge::choose_clause_after_join;
use crate::parse::syntax::{alone, named_table, query_of, select_of, table_alias};

pub(super) const TARGET: &str = "#target";

/// The table that a statement changes.
#[derive(Debug)]
pub struct Changed {
    /// Its rows.
    pub rows: TableScan,
    /// The name by which the statement knows it.
    pub alias: String,
    /// The statement's `WITH`.
    pub with: Option<ast::With>,
    /// The columns whose old values must follow the new ones.
    pub old_columns: Vec<String>,
}

/// Which rows a change is for.
#[derive(Clone)]
pub(super) struct Selection {
    pub tables: Vec<(&'static str, Arc<dyn TableProvider>)>,
    pub with: Option<ast::With>,
    pub from: Vec<TableWithJoins>,
    pub filter: Option<ast::Expr>,
}

pub(super) fn column_of(table: &str, name: &str) -> ast::Expr {
    ast::Expr::CompoundIdentifier([table, name].map(|part| Ident::with_quote('"', part)).into())
}

/// `SELECT values FROM from WHERE filter`; with no values, `*`.
pub(super) fn select(
    values: Vec<ast::Expr>,
    from: Vec<TableWithJoins>,
    filter: Option<ast::Expr>,
) -> Result<Box<Query>> {
    let mut select = select_of(vec![SelectItem::Wildcard(Default::default())], from);
    let named =
        |(at, expr)| SelectItem::ExprWithAlias { expr, alias: Ident::new(format!("#{at}")) };
    if !values.is_empty() {
        select.projection = values.into_iter().enumerate().map(named).collect();
    }
    select.selection = filter;
    Ok(Box::new(query_of(SetExpr::Select(select))))
}

/// One of a selection's own tables.
pub(super) fn table(name: &str, alias: &str) -> TableFactor {
    named_table(Ident::with_quote('"', name), Some(table_alias(alias)))
}

impl Changed {
    pub(super) fn schema(&self) -> &TableSchema {
        &self.rows.state().schema
    }

    pub(super) fn selection(
        &self,
        others: Vec<TableWithJoins>,
        filter: Option<Box<ast::Expr>>,
    ) -> Selection {
        Selection {
            tables: vec![(TARGET, Arc::new(self.rows.clone().with_row_ids()))],
            with: self.with.clone(),
            from: [vec![alone(table(TARGET, &self.alias))], others].concat(),
            filter: filter.map(|filter| *filter),
        }
    }
}

pub(super) fn columns(rows: &LogicalPlan) -> Vec<Expr> {
    rows.schema().columns().into_iter().map(Expr::Column).collect()
}

impl FrontEnd<'_> {
    /// The changes of `UPDATE target SET assignments FROM from WHERE filter`.
    pub fn updated_rows<'a>(
        &'a self,
        target: &'a Changed,
        assignments: Vec<(String, ast::Expr)>,
        from: Vec<TableWithJoins>,
        filter: Option<Box<ast::Expr>>,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(
            async move { self.updates(target, assignments, target.selection(from, filter)).await },
        )
    }

    /// The changes of `DELETE FROM target USING using WHERE filter`.
    pub fn deleted_rows<'a>(
        &'a self,
        target: &'a Changed,
        using: Vec<TableWithJoins>,
        filter: Option<Box<ast::Expr>>,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(
            async move { self.deletes(target, Vec::new(), target.selection(using, filter)).await },
        )
    }

    pub(super) async fn selected(
        &self,
        values: Vec<ast::Expr>,
        selection: Selection,
    ) -> Result<LogicalPlan> {
        let mut query = select(values, selection.from, selection.filter)?;
        query.with = selection.with;
        let rows = self.bind(query, &selection.tables, PlannerContext::new()).await?;
        let mut below = &rows;
        while let LogicalPlan::Projection(projection) = below {
            below = &projection.input;
        }
        if let LogicalPlan::Unnest(_) | LogicalPlan::Window(_) | LogicalPlan::Aggregate(_) = below {
            return plan_err!(
                "a new value cannot be an aggregate, a window function or unnest; put that in a subquery"
            );
        }
        self.finish(rows.transform_down(choose_clause_after_join)?.data)
    }

    pub(super) fn as_changes(
        &self,
        rows: LogicalPlan,
        (id, writes): (Expr, bool),
        values: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let all = [id, lit(writes)].into_iter().chain(values).enumerate();
        let all: Vec<_> = all.map(|(at, value)| value.alias(format!("#change{at}"))).collect();
        self.finish(LogicalPlanBuilder::new(rows).project(all)?.build()?)
    }

    pub(super) async fn updates(
        &self,
        target: &Changed,
        assignments: Vec<(String, ast::Expr)>,
        selection: Selection,
    ) -> Result<LogicalPlan> {
        let schema = target.schema();
        let (names, assigned): (Vec<_>, Vec<_>) = assignments.into_iter().unzip();
        let wanted = schema.columns().iter().map(|column| &column.name).chain(&target.old_columns);
        let wanted = wanted.map(String::as_str).chain([ROW_ID]);
        let mut values: Vec<_> = wanted.map(|name| column_of(&target.alias, name)).collect();
        for (column, mut value) in find_all(schema, &names)?.into_iter().zip(assigned) {
            replace_default(&mut value, column)?;
            values[schema.position(&column.name).unwrap_or_default()] = value;
        }
        let rows = self.selected(values, selection).await?;
        let mut values = columns(&rows);
        let id = values.pop().unwrap_or_default();
        for (value, column) in values.iter_mut().zip(schema.columns()) {
            *value = fitted(std::mem::take(value), column, rows.schema())?;
        }
        self.as_changes(rows, (id, true), values)
    }

    pub(super) async fn deletes(
        &self,
        target: &Changed,
        padding: Vec<Expr>,
        selection: Selection,
    ) -> Result<LogicalPlan> {
        let rows = self.selected(vec![column_of(&target.alias, ROW_ID)], selection).await?;
        let id = columns(&rows).remove(0);
        self.as_changes(rows, (id, false), padding)
    }
}
