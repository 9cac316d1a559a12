//! `unnest`, `range` and `generate_series` as tables, which may use the columns of those before them.

use datafusion::common::{Column, NullHandling, UnnestOptions, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, TableAlias, TableFactor, Value};

use super::{Binder, columns_of, named_like, project};
use crate::parse::syntax::{call, last_name, number, plain_values};
use crate::plan::walk::for_each_expression;

pub(in crate::plan) const SERIES: [&str; 3] = ["unnest", "range", "generate_series"];

pub(super) struct Series {
    function: String,
    arguments: Vec<FunctionArg>,
    alias: Option<TableAlias>,
    with_ordinality: bool,
}

impl Series {
    pub fn of(factor: &TableFactor) -> Option<Self> {
        let (name, arguments, alias, &with_ordinality) = match factor {
            TableFactor::Table {
                name,
                args: Some(given),
                alias,
                with_ordinality,
                sample: None,
                ..
            } => (name, &given.args, alias, with_ordinality),
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                (name, args, alias, with_ordinality)
            }
            _ => return None,
        };
        let function = last_name(name);
        SERIES.contains(&function.as_str()).then(|| Self {
            function,
            arguments: arguments.clone(),
            alias: alias.clone(),
            with_ordinality,
        })
    }

    pub fn uses_columns(&self) -> bool {
        let mut found = false;
        let looked = for_each_expression(&mut self.arguments.clone(), |part| {
            found |= matches!(part, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        });
        found && looked.is_ok()
    }

    fn values(&self) -> Result<Vec<Expr>> {
        match plain_values(&self.arguments) {
            Some(values) if self.function != "unnest" || values.len() == 1 => {
                Ok(values.into_iter().cloned().collect())
            }
            _ => plan_err!(
                "{} takes {}",
                self.function,
                if self.function == "unnest" { "one list" } else { "plain values" }
            ),
        }
    }
}

impl Binder<'_> {
    /// The names of its column, and of its positions.
    fn series_columns(&self, series: &Series) -> Result<Vec<Column>> {
        let mut names = vec![self.spelt(&series.function)];
        names.extend(series.with_ordinality.then(|| self.spelt("ordinality")));
        let table =
            series.alias.as_ref().map_or(names[0].clone(), |alias| alias.name.value.clone());
        let given = series.alias.iter().flat_map(|alias| &alias.columns);
        if given.clone().count() > names.len() {
            return plan_err!("{} has fewer columns than {table} names", series.function);
        }
        names.iter_mut().zip(given).for_each(|(name, given)| name.clone_from(&given.name.value));
        let table = datafusion::common::TableReference::bare(table);
        Ok(names.into_iter().map(|name| Column::new(Some(table.clone()), name)).collect())
    }

    pub(super) fn lone_series(&mut self, series: Series) -> Result<Option<LogicalPlan>> {
        let one_row = LogicalPlanBuilder::empty(true).build()?;
        let values = series
            .values()?
            .into_iter()
            .map(|value| self.context.sql_to_expr(value, one_row.schema()));
        let values = values.collect::<Result<Vec<_>>>()?;
        let is_count = |value: &datafusion::logical_expr::Expr| {
            value.get_type(one_row.schema()).is_ok_and(|own| own.is_integer())
                && matches!(
                    datafusion::common::tree_node::TreeNode::exists(value, |part| Ok(part
                        .contains_outer()
                        || matches!(part, datafusion::logical_expr::Expr::ScalarSubquery(_)))),
                    Ok(false)
                )
        };
        if series.function == "unnest" || series.with_ordinality || !values.iter().all(is_count) {
            return self.joined_series(one_row, series, false, None).map(Some);
        }
        // DataFusion's own streams its rows, where a list would be held whole.
        let source =
            self.context.context_provider().get_table_function_source(&series.function, values)?;
        let rows = LogicalPlanBuilder::scan("series", source, None)?.build()?;
        let values = columns_of(&rows).into_iter().zip(self.series_columns(&series)?);
        project(rows, values.map(|(value, name)| named_like(value, name))).map(Some)
    }

    /// Each of `rows` with each item of its own list. If it `is_outer`, one with none stays.
    pub(super) fn joined_series(
        &mut self,
        rows: LogicalPlan,
        series: Series,
        is_outer: bool,
        on: Option<Expr>,
    ) -> Result<LogicalPlan> {
        let on = on.filter(|on| *on != Expr::value(Value::Boolean(true)));
        if is_outer && on.is_some() {
            return not_impl_err!(
                "a LEFT JOIN of {} takes only ON true; filter its list instead",
                series.function
            );
        }
        let mut values = series.values()?;
        let list = if series.function == "unnest" {
            values.remove(0)
        } else {
            call(&series.function, values)
        };
        let positions = series
            .with_ordinality
            .then(|| call("generate_series", vec![number(1), call("length", vec![list.clone()])]));
        let (kept, mut lists, mut items) = (columns_of(&rows), Vec::new(), Vec::new());
        for (at, list) in [list].into_iter().chain(positions).enumerate() {
            let list = self.context.sql_to_expr(list, rows.schema())?;
            if !list.get_type(rows.schema())?.is_list() {
                return plan_err!("unnest in FROM takes a list");
            }
            items.push(Column::new_unqualified(format!("#item{at}")));
            lists.push(list.alias(&items[at].name));
        }
        let nulls =
            if is_outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        let options = UnnestOptions::new().with_null_handling(nulls);
        let rows = LogicalPlanBuilder::new(project(rows, kept.iter().cloned().chain(lists))?);
        let rows = rows.unnest_columns_with_options(items.clone(), options)?.build()?;
        let named = items.into_iter().zip(self.series_columns(&series)?);
        let rows = project(
            rows,
            kept.into_iter().chain(named.map(|(item, name)| named_like(ident(item.name), name))),
        )?;
        match on.map(|on| self.context.sql_to_expr(on, rows.schema())).transpose()? {
            Some(on) => LogicalPlanBuilder::new(rows).filter(on)?.build(),
            None => Ok(rows),
        }
    }
}
