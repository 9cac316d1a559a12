//! One `SELECT`, spelt out until DataFusion cannot misread it.

use std::collections::{BTreeSet, HashSet};

use datafusion::common::{internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, GroupByExpr, Ident, OrderBy, OrderByExpr, OrderByKind, Query,
    Select, SelectItem, SetExpr, WindowSpec, WindowType,
};

use super::from::Scope;
use super::names::Names;
use super::stars::{self, Output};
use super::{Binder, columns_of, project};
use crate::parse::syntax::{
    alone, and, arguments_of, binary, call, is_mark, last_name, mark, number, plain_values,
};
use crate::plan::calls::is_volatile;
use crate::plan::walk::{for_each_expression, for_own_expressions};

impl Binder<'_> {
    pub(super) fn select(&mut self, mut query: Query) -> Result<LogicalPlan> {
        let SetExpr::Select(select) = &mut *query.body else {
            return internal_err!("not a SELECT");
        };
        let mut scope = self.from(std::mem::take(&mut select.from))?;
        if let Some(SelectItem::UnnamedExpr(Expr::Identifier(kind))) = select.projection.first()
            && is_mark(kind)
        {
            let reshaped = match kind.value.as_str() {
                "#pivot" => self.pivot(select, scope)?,
                "#unpivot" => self.unpivot(select, scope)?,
                "#describe" => self.describe(scope.plan)?,
                _ => self.summarize(scope.plan)?,
            };
            (scope, select.projection) =
                (Scope::new(reshaped), vec![SelectItem::Wildcard(Default::default())]);
        }
        let shown = self.spell_out(select, &mut query.order_by, &mut scope)?;
        select.from.extend(
            (!scope.plan.schema().fields().is_empty()).then(|| alone(self.planned(scope.plan))),
        );
        let plan = self.query(query)?;
        match columns_of(&plan) {
            all if all.len() > shown => project(plan, all.into_iter().take(shown)),
            _ => Ok(plan),
        }
    }

    /// Returns how many columns are the query's own. Any others are only for its `ORDER BY`.
    fn spell_out(
        &mut self,
        select: &mut Select,
        order: &mut Option<OrderBy>,
        scope: &mut Scope,
    ) -> Result<usize> {
        let (mut names, mut outputs) = (Names::new(scope), Vec::new());
        for item in std::mem::take(&mut select.projection) {
            for mut output in stars::outputs(item, scope)? {
                self.lend_aliases(&mut output.value, &names, scope)?;
                names.resolve(&mut output.value, None)?;
                let functions = self.context.context_provider();
                let volatility =
                    |name: &str| Some(functions.get_function_meta(name)?.signature().volatility);
                names.define(&output, |value| is_volatile(value, volatility))?;
                outputs.extend(self.unnested_fields(&output.value, scope).unwrap_or(vec![output]));
            }
        }
        if let Some(mut condition) = select.selection.take() {
            self.lend_aliases(&mut condition, &names, scope)?;
            let each = stars::spread(Output { value: condition, name: mark("") }, scope)?;
            select.selection = each.into_iter().fold(None, |all, one| Some(and(all, one.value)));
        }
        select.selection.iter_mut().try_for_each(|condition| names.resolve(condition, None))?;

        let groups = match &mut select.group_by {
            GroupByExpr::All(_) => self.ungrouped(&mut outputs)?,
            GroupByExpr::Expressions(keys, _) => std::mem::take(keys),
        };
        let groups = groups.into_iter().map(|mut key| {
            names.resolve(&mut key, None)?;
            Ok(position(&key, &outputs).cloned().unwrap_or(key))
        });
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let mut keys = HashSet::new();
        for key in &groups {
            keys.extend(match key {
                Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => sets.concat(),
                plain => vec![plain.clone()],
            });
        }
        let is_grouped = !groups.is_empty()
            || outputs.iter_mut().any(|output| self.has_aggregate(&mut output.value));
        select.group_by = GroupByExpr::Expressions(groups, Vec::new());

        let is_aggregate = |call: &_| self.is_aggregate(call);
        let grouped = is_grouped.then_some((&keys, &is_aggregate as _));
        let mut later = select.having.iter_mut().chain(&mut select.qualify);
        later.try_for_each(|condition| names.resolve(condition, grouped))?;
        let mut sort_keys = match order.take().map(|order| order.kind) {
            Some(OrderByKind::Expressions(keys)) => keys,
            Some(OrderByKind::All(options)) => (1..=outputs.len())
                .map(|at| OrderByExpr { expr: number(at), options, with_fill: None })
                .collect(),
            None => Vec::new(),
        };
        let distinct_on = select.distinct.take_if(|distinct| matches!(distinct, Distinct::On(_)));
        let mut distinct_on =
            if let Some(Distinct::On(keys)) = distinct_on { keys } else { Vec::new() };
        for key in sort_keys.iter_mut().map(|key| &mut key.expr).chain(&mut distinct_on) {
            match output_named(key, &outputs) {
                Some(at) => *key = number(at + 1),
                None => names.resolve(key, grouped)?,
            }
        }
        if !distinct_on.is_empty() {
            first_of_each(select, distinct_on, &sort_keys, &outputs)?;
        }
        let shown = outputs.len();
        for key in sort_keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Value(_))) {
            let same = outputs.iter().position(|output| output.value == key.expr);
            if same.is_some() || select.distinct != Some(Distinct::Distinct) {
                let value =
                    std::mem::replace(&mut key.expr, number(same.unwrap_or(outputs.len()) + 1));
                outputs.extend(same.is_none().then(|| Output { value, name: mark("#order") }));
            }
        }
        *order = (!sort_keys.is_empty())
            .then_some(OrderBy { kind: OrderByKind::Expressions(sort_keys), interpolate: None });
        select.projection = self.numbered(outputs);
        Ok(shown)
    }

    /// Makes a column of each alias that a subquery in `value` may use. The subquery's own columns
    /// then come first, as they do before any outer one.
    fn lend_aliases(&mut self, value: &mut Expr, names: &Names, scope: &mut Scope) -> Result<()> {
        let mut mentioned = BTreeSet::new();
        for_own_expressions(value, |part| match part {
            Expr::Subquery(subquery)
            | Expr::Exists { subquery, .. }
            | Expr::InSubquery { subquery, .. } => for_each_expression(subquery, |inner| {
                if let Expr::Identifier(name) = inner {
                    mentioned.insert(name.value.clone());
                }
            }),
            _ => Ok(()),
        })?;
        for name in mentioned {
            let columns = scope.plan.schema();
            let Some(mut value) = names.steady_alias(&name).cloned() else { continue };
            // A chain of aliases that each hold a subquery would double the plan at every link.
            let is_unfit = |part: &Expr| match part {
                Expr::Function(call) => {
                    call.over.is_some()
                        || self.is_aggregate(call)
                        || last_name(&call.name) == "unnest"
                }
                _ => matches!(
                    part,
                    Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }
                ),
            };
            if columns.has_column_with_unqualified_name(&name) || holds(&mut value, is_unfit) {
                continue;
            }
            let value = self.context.sql_to_expr(value, columns)?;
            let lent = [value.alias_qualified(Some("#aliases"), name)];
            let all = columns_of(&scope.plan).into_iter().chain(lent);
            scope.plan = project(std::mem::take(&mut scope.plan), all)?;
        }
        Ok(())
    }

    /// The outputs of `unnest(a struct)`.
    fn unnested_fields(&mut self, value: &Expr, scope: &Scope) -> Option<Vec<Output>> {
        let Expr::Function(unnest) = value else { return None };
        let [inner] =
            plain_values(arguments_of(unnest)).filter(|_| last_name(&unnest.name) == "unnest")?[..]
        else {
            return None;
        };
        let planned = self.context.sql_to_expr(inner.clone(), scope.plan.schema()).ok()?;
        stars::fields(inner, &planned.get_type(scope.plan.schema()).ok()?)
    }

    pub(super) fn has_aggregate(&self, value: &mut Expr) -> bool {
        holds(value, |part| matches!(part, Expr::Function(call) if self.is_aggregate(call)))
    }

    /// The keys of `GROUP BY ALL`.
    fn ungrouped(&self, outputs: &mut [Output]) -> Result<Vec<Expr>> {
        let mut keys = Vec::new();
        for Output { value, .. } in outputs {
            let is_window =
                holds(value, |part| matches!(part, Expr::Function(call) if call.over.is_some()));
            let has_column = holds(value, |part| {
                matches!(part, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
            });
            keys.extend(
                (has_column && !is_window && !self.has_aggregate(value)).then(|| value.clone()),
            );
        }
        Ok(keys)
    }

    /// A repeated name gets `_1`, then `_2`.
    fn numbered(&self, outputs: Vec<Output>) -> Vec<SelectItem> {
        let mut taken = HashSet::new();
        let item = |Output { value, name }| {
            let choices = (1..).map(|copy| self.spelt(&format!("{}_{copy}", name.value)));
            let mut choices = [self.spelt(&name.value)].into_iter().chain(choices);
            let free = choices.find(|choice| taken.insert(choice.clone())).unwrap_or_default();
            SelectItem::ExprWithAlias { expr: value, alias: Ident::new(free) }
        };
        outputs.into_iter().map(item).collect()
    }
}

fn holds(value: &mut Expr, test: impl Fn(&Expr) -> bool) -> bool {
    let mut found = false;
    let looked = for_own_expressions(value, |part| {
        found |= test(part);
        Ok(())
    });
    found && looked.is_ok()
}

/// The value of the output that `key` gives the number of, unless that is itself a number.
fn position<'a>(key: &Expr, outputs: &'a [Output]) -> Option<&'a Expr> {
    let Expr::Value(number) = key else { return None };
    let output = outputs.get(number.to_string().parse::<usize>().ok()?.checked_sub(1)?)?;
    Some(&output.value).filter(|value| !matches!(value, Expr::Value(_)))
}

/// The output that a sort key names, an alias before a column.
fn output_named(key: &Expr, outputs: &[Output]) -> Option<usize> {
    let Expr::Identifier(name) = key else { return None };
    let is_named = |output: &Output| output.name.value == name.value;
    let alias = outputs.iter().rposition(|output| is_named(output) && !is_mark(&output.name));
    alias.or_else(|| outputs.iter().position(is_named))
}

/// `DISTINCT ON`, as a `QUALIFY` that keeps each key's first row.
fn first_of_each(
    select: &mut Select,
    keys: Vec<Expr>,
    order: &[OrderByExpr],
    outputs: &[Output],
) -> Result<()> {
    let value = |key: &Expr| position(key, outputs).unwrap_or(key).clone();
    let window = WindowSpec {
        window_name: None,
        partition_by: keys.iter().map(value).collect(),
        order_by: order
            .iter()
            .map(|key| OrderByExpr { expr: value(&key.expr), ..key.clone() })
            .collect(),
        window_frame: None,
    };
    if select.qualify.is_some() {
        return plan_err!("DISTINCT ON cannot follow QUALIFY; put one of them in a subquery");
    }
    let mut rank = call("row_number", Vec::new());
    if let Expr::Function(rank) = &mut rank {
        rank.over = Some(WindowType::WindowSpec(window));
    }
    select.qualify = Some(binary(rank, BinaryOperator::Eq, number(1)));
    Ok(())
}
