//! `PIVOT`, as an aggregate with a `FILTER` for each value, and `UNPIVOT`, as lists unnested.
//!
//! Both come here as a `SELECT` whose list is a mark, the `ON` items, `#using` and the rest.

use std::collections::HashSet;

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Distinct, Expr, ExprWithAlias, GroupByExpr, Ident, LimitClause,
    NullInclusion, PivotValueSource, Select, SelectItem, SetExpr, TableFactor,
};

use super::Binder;
use super::from::Scope;
use super::stars::{self, Output};
use crate::parse::syntax::{
    alone, and, binary, call, cast_in_place, derived, is_mark, mark, named_table, nested, number,
    query_of, select_of, text,
};
use crate::plan::walk::for_own_expressions;

const MAX_COLUMNS: usize = 10_000;

fn marker(name: &str) -> SelectItem {
    SelectItem::UnnamedExpr(Expr::Identifier(mark(name)))
}

fn item(ExprWithAlias { expr, alias }: ExprWithAlias) -> SelectItem {
    match alias {
        Some(alias) => SelectItem::ExprWithAlias { expr, alias },
        None => SelectItem::UnnamedExpr(expr),
    }
}

/// Rewrites the standard `t PIVOT (...)` and `t UNPIVOT (...)` as the same kind of `SELECT`.
pub(in crate::plan) fn as_select(factor: &mut TableFactor) -> Result<()> {
    if !matches!(factor, TableFactor::Pivot { .. } | TableFactor::Unpivot { .. }) {
        return Ok(());
    }
    let (table, alias, items) = match std::mem::replace(factor, named_table(mark(""), None)) {
        TableFactor::Pivot {
            table,
            aggregate_functions,
            mut value_column,
            value_source,
            default_on_null: None,
            alias,
        } if value_column.len() == 1 && !matches!(value_source, PivotValueSource::Subquery(_)) => {
            let mut on = value_column.remove(0);
            if let PivotValueSource::List(values) = value_source {
                let named = |ExprWithAlias { expr, alias }| match alias {
                    Some(name) => Expr::Named { expr: Box::new(expr), name },
                    None => expr,
                };
                on = Expr::InList {
                    expr: Box::new(on),
                    list: values.into_iter().map(named).collect(),
                    negated: false,
                };
            }
            let head = [marker("#pivot"), SelectItem::UnnamedExpr(on), marker("#using")];
            (
                table,
                alias,
                head.into_iter().chain(aggregate_functions.into_iter().map(item)).collect(),
            )
        }
        TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
            let mut items = vec![marker("#unpivot")];
            items.extend(columns.into_iter().map(item));
            items.extend([marker("#using"), SelectItem::UnnamedExpr(Expr::Identifier(name))]);
            items.extend(parts_of(value).into_iter().map(SelectItem::UnnamedExpr));
            items.extend(
                (null_inclusion == Some(NullInclusion::IncludeNulls)).then(|| marker("#nulls")),
            );
            (table, alias, items)
        }
        _ => {
            return not_impl_err!("PIVOT takes one column and a list of values");
        }
    };
    *factor = derived(query_of(SetExpr::Select(select_of(items, vec![alone(*table)]))), alias);
    Ok(())
}

/// The parts of `(a, b)`; of anything else, itself.
fn parts_of(value: Expr) -> Vec<Expr> {
    match value {
        Expr::Tuple(parts) => parts,
        Expr::Nested(inner) => vec![*inner],
        other => vec![other],
    }
}

fn column_name(value: &Expr) -> String {
    if let Expr::Identifier(name) = value { name.value.clone() } else { value.to_string() }
}

/// The items before and after `#using`.
fn parts(select: &mut Select, scope: &Scope) -> Result<[Vec<Output>; 2]> {
    let (mut parts, mut at) = ([Vec::new(), Vec::new()], 0);
    for item in select.projection.drain(..).skip(1) {
        match item {
            using if using == marker("#using") => at = 1,
            other => parts[at].extend(stars::outputs(other, scope)?),
        }
    }
    Ok(parts)
}

/// The columns that none of `outputs` uses.
fn unused(scope: &Scope, outputs: &mut [Vec<Output>]) -> Result<Vec<Output>> {
    let mut used = HashSet::new();
    for output in outputs.iter_mut().flatten() {
        for_own_expressions(&mut output.value, |part| {
            match part {
                Expr::Identifier(name) => used.extend([name.value.clone()]),
                Expr::CompoundIdentifier(path) => {
                    used.extend(path.last().map(|name| name.value.clone()))
                }
                _ => {}
            }
            Ok(())
        })?;
    }
    let others = scope.shown().filter(|each| !used.contains(&each.column.name));
    Ok(others.map(|each| Output { value: each.value(), name: mark(&each.column.name) }).collect())
}

impl Binder<'_> {
    /// `SELECT outputs FROM rows`, with whatever `complete` adds.
    fn select_from(
        &mut self,
        rows: LogicalPlan,
        outputs: Vec<Output>,
        complete: impl FnOnce(&mut Select),
    ) -> Result<LogicalPlan> {
        let items = outputs.into_iter().map(|each| SelectItem::ExprWithAlias {
            expr: each.value,
            alias: mark(each.name.value),
        });
        let mut select = select_of(items.collect(), vec![alone(self.planned(rows))]);
        complete(&mut select);
        self.select(query_of(SetExpr::Select(select)))
    }

    /// For each of the values of `on`, its name and the test for it.
    fn choices(&mut self, on: Expr, rows: &LogicalPlan) -> Result<Vec<(String, Expr)>> {
        if let Expr::InList { expr, list, negated: false } = on {
            let choice = |value: Expr| {
                let (name, value) = match value {
                    Expr::Named { expr, name } => (name.value, *expr),
                    Expr::Identifier(word) => (word.value.clone(), text(word.value)),
                    Expr::Value(literal) => (
                        literal.value.clone().into_string().unwrap_or(literal.to_string()),
                        Expr::Value(literal),
                    ),
                    other => (other.to_string(), other),
                };
                (name, Expr::IsNotDistinctFrom(expr.clone(), nested(value)))
            };
            return Ok(list.into_iter().map(choice).collect());
        }
        let mut label = on;
        cast_in_place(&mut label, DataType::Varchar(None));
        let mut distinct = select_of(
            vec![SelectItem::UnnamedExpr(label.clone())],
            vec![alone(self.planned(rows.clone()))],
        );
        distinct.distinct = Some(Distinct::Distinct);
        let mut distinct = query_of(SetExpr::Select(distinct));
        distinct.limit_clause = Some(LimitClause::LimitOffset {
            limit: Some(number(MAX_COLUMNS + 2)),
            offset: None,
            limit_by: Vec::new(),
        });
        let choice =
            |value: String| (value.clone(), binary(label.clone(), BinaryOperator::Eq, text(value)));
        Ok(self.pivot_values(distinct)?.into_iter().map(choice).collect())
    }

    pub(super) fn pivot(&mut self, select: &mut Select, scope: Scope) -> Result<LogicalPlan> {
        let mut parts = parts(select, &scope)?;
        let mut outputs = match std::mem::replace(
            &mut select.group_by,
            GroupByExpr::Expressions(Vec::new(), Vec::new()),
        ) {
            GroupByExpr::Expressions(keys, _) if !keys.is_empty() => {
                let keys = keys
                    .into_iter()
                    .map(|key| stars::outputs(SelectItem::UnnamedExpr(key), &scope));
                keys.collect::<Result<Vec<_>>>()?.concat()
            }
            _ => unused(&scope, &mut parts)?,
        };
        let (keys, [on, mut using]) =
            (outputs.iter().map(|key| key.value.clone()).collect(), parts);
        if using.is_empty() {
            using.push(Output { value: call("count", vec![number(1)]), name: mark("count") });
        }
        let mut cells: Vec<(Vec<String>, Option<Expr>)> = vec![(Vec::new(), None)];
        for column in on {
            let choices = self.choices(column.value, &scope.plan)?;
            if cells.len() * choices.len() * using.len() > MAX_COLUMNS {
                return plan_err!(
                    "this PIVOT would have over {MAX_COLUMNS} columns; list the values to keep with IN (...)"
                );
            }
            let pairs = cells
                .iter()
                .flat_map(|cell| choices.iter().map(move |choice| (cell.clone(), choice.clone())));
            cells = pairs
                .map(|((names, all), (name, test))| {
                    ([names, vec![name]].concat(), Some(and(all, test)))
                })
                .collect();
        }
        for ((names, test), Output { value, name }) in
            cells.iter().flat_map(|cell| using.iter().map(move |each| (cell, each.clone())))
        {
            let (mut value, has_suffix) =
                (value, using.len() > 1 || !is_mark(&name) || names.is_empty());
            if !self.has_aggregate(&mut value) {
                return plan_err!("USING takes aggregates, such as sum({value})");
            }
            for_own_expressions(&mut value, |part| {
                if let (Expr::Function(call), Some(test)) = (part, test)
                    && self.is_aggregate(call)
                {
                    call.filter =
                        Some(Box::new(and(call.filter.take().map(|own| *own), test.clone())));
                }
                Ok(())
            })?;
            let name = names
                .iter()
                .cloned()
                .chain(has_suffix.then_some(name.value))
                .collect::<Vec<_>>()
                .join("_");
            outputs.push(Output { value, name: mark(name) });
        }
        if outputs.is_empty() {
            return plan_err!("this PIVOT has no values to make columns of");
        }
        self.select_from(scope.plan, outputs, |select| {
            select.group_by = GroupByExpr::Expressions(keys, Vec::new())
        })
    }

    pub(super) fn unpivot(&mut self, select: &mut Select, scope: Scope) -> Result<LogicalPlan> {
        let keeps_nulls = select.projection.pop_if(|last| *last == marker("#nulls")).is_some();
        let mut parts = parts(select, &scope)?;
        let mut outputs = unused(&scope, &mut parts[..1])?;
        let [on, names] = parts;
        let given = |at: usize, default: &str| {
            names.get(at).map_or(default.to_owned(), |given| given.name.value.clone())
        };
        let width = names.len().max(2) - 1;
        let mut lists = vec![Vec::new(); width + 1];
        for Output { value, name } in on {
            let values = parts_of(value);
            if values.len() != width {
                return plan_err!(
                    "UNPIVOT names {width} value columns, so each item needs as many, not {}",
                    values.len()
                );
            }
            let label = match width > 1 && is_mark(&name) {
                true => values.iter().map(column_name).collect::<Vec<_>>().join("_"),
                false => name.value,
            };
            let cells = [text(label)].into_iter().chain(values);
            lists.iter_mut().zip(cells).for_each(|(list, cell)| list.push(cell));
        }
        outputs.extend(lists.into_iter().enumerate().map(|(at, list)| Output {
            value: call("unnest", vec![call("make_array", list)]),
            name: mark(given(at, if at == 0 { "name" } else { "value" })),
        }));
        let rows = self.select_from(scope.plan, outputs, |_| {})?;
        for value in rows.schema().fields().iter().rev().take(width).filter(|_| !keeps_nulls) {
            let known = Expr::IsNotNull(Box::new(Expr::Identifier(Ident::new(value.name()))));
            select.selection = Some(and(select.selection.take(), known));
        }
        Ok(rows)
    }
}
