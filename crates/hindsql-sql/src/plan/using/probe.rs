//! Learning the columns of a `FROM`'s tables from a trial planning.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use datafusion::common::{Column, not_impl_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::{Select, TableFactor, TableWithJoins, VisitorMut};

use super::{shares_columns, tables};
use crate::plan::relations::table_alias;
use crate::plan::walk::{Step, step};

const MARK: &str = "#probed";
/// Ends the mark of a `FROM`'s last table.
pub(super) const LAST: &str = "!";

/// Wraps each table of each `SELECT` that has such a join in a numbered mark.
#[derive(Default)]
pub(super) struct Marker {
    tables: usize,
    pub selects: usize,
}

impl VisitorMut for Marker {
    type Break = DataFusionError;

    fn post_visit_select(&mut self, select: &mut Select) -> Step {
        if !select.from.iter_mut().any(shares_columns) {
            return Step::Continue(());
        }
        self.selects += 1;
        let mut tables = tables(&mut select.from).into_iter().peekable();
        while let Some(table) = tables.next() {
            self.tables += 1;
            match table {
                TableFactor::NestedJoin { table_with_joins, .. }
                    if shares_columns(&mut table_with_joins.clone()) =>
                {
                    return step(not_impl_err!(
                        "a join with USING cannot have an alias; make it a subquery"
                    ));
                }
                TableFactor::Derived { alias: name @ None, .. }
                | TableFactor::UNNEST { alias: name @ None, .. } => {
                    *name = Some(table_alias(format!("#{}", self.tables)));
                }
                _ => {}
            }
            let mark =
                format!("{MARK}{}{}", self.tables, if tables.peek().is_none() { LAST } else { "" });
            let table_with_joins =
                Box::new(TableWithJoins { relation: table.clone(), joins: Vec::new() });
            *table = TableFactor::NestedJoin { table_with_joins, alias: Some(table_alias(mark)) };
        }
        Step::Continue(())
    }
}

/// Turns each marked `FROM` into a plain list of its tables, which cannot fail to plan.
pub(super) struct Unjoiner;

impl VisitorMut for Unjoiner {
    type Break = DataFusionError;

    fn post_visit_select(&mut self, select: &mut Select) -> Step {
        if select.from.iter_mut().any(shares_columns) {
            let alone = |table: &mut TableFactor| TableWithJoins {
                relation: table.clone(),
                joins: Vec::new(),
            };
            select.from = tables(&mut select.from).into_iter().map(alone).collect();
        }
        Step::Continue(())
    }
}

/// A mark's name, and the table inside it.
pub(super) fn marked(factor: &TableFactor) -> Option<(&String, &TableFactor)> {
    let TableFactor::NestedJoin { table_with_joins, alias: Some(alias) } = factor else {
        return None;
    };
    alias.name.value.starts_with(MARK).then_some((&alias.name.value, &table_with_joins.relation))
}

/// Notes the columns of each marked table as DataFusion plans it.
#[derive(Debug, Default)]
pub(crate) struct Probe(Mutex<HashMap<String, Vec<Column>>>);

impl Probe {
    /// The columns noted since the last call, by mark.
    pub(super) fn take(&self) -> HashMap<String, Vec<Column>> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl RelationPlanner for Probe {
    fn plan_relation(
        &self,
        factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let Some((mark, table)) = marked(&factor) else {
            return Ok(RelationPlanning::Original(Box::new(factor)));
        };
        let plan = context.plan(table.clone())?;
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(mark.clone(), plan.schema().columns());
        if mark.ends_with(LAST) {
            return plan_err!("the trial has seen enough");
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}
