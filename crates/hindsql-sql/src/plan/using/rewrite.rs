//! Spelling out the joins, names and `*` of a `SELECT` whose tables' columns are known.

use std::collections::HashMap;

use datafusion::common::{Column, not_impl_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, FunctionArg, FunctionArguments, Ident, JoinConstraint,
    OrderByKind, Query, ReplaceSelectElement, ReplaceSelectItem, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableFactor, TableWithJoins, VisitMut, VisitorMut,
    WildcardAdditionalOptions,
};

use super::probe::marked;
use super::{Keeps, constraint, tables};
use crate::parse::parse_expression;
use crate::plan::walk::{Step, step, walk};

/// A column of one of a `FROM`'s tables.
struct Visible {
    column: Column,
    /// What its name means, if a join shares it.
    shared: Option<Expr>,
    /// Whether a column to its left stands for it.
    hidden: bool,
}

impl Visible {
    fn table(&self) -> Vec<Ident> {
        self.column.relation.iter().flat_map(|table| table.to_vec()).map(Ident::new).collect()
    }

    fn own_value(&self) -> Expr {
        Expr::CompoundIdentifier([self.table(), vec![Ident::new(&self.column.name)]].concat())
    }

    fn value(&self) -> Expr {
        self.shared.clone().unwrap_or_else(|| self.own_value())
    }
}

/// Unmarks and rewrites the `SELECT` whose tables' columns are known.
pub(super) struct Rewriter {
    pub columns: HashMap<String, Vec<Column>>,
}

impl VisitorMut for Rewriter {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Step {
        step(self.ordered_select(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Step {
        step(self.select(select).map(drop))
    }
}

impl Rewriter {
    /// As `select`, for one whose `ORDER BY` can name its tables' columns.
    fn ordered_select(&self, query: &mut Query) -> Result<()> {
        let (SetExpr::Select(select), Some(order)) = (&mut *query.body, &mut query.order_by) else {
            return Ok(());
        };
        let outputs = select.projection.clone();
        let visible = self.select(select)?;
        let is_output = |name: &Ident| {
            outputs.iter().any(|item| match item {
                SelectItem::ExprWithAlias { alias, .. } => alias == name,
                SelectItem::UnnamedExpr(Expr::Identifier(column)) => column == name,
                other => matches!(other, SelectItem::Wildcard(_)),
            })
        };
        let OrderByKind::Expressions(keys) = &mut order.kind else { return Ok(()) };
        let mut keys = keys
            .iter_mut()
            .filter(|key| !matches!(&key.expr, Expr::Identifier(name) if is_output(name)));
        keys.try_for_each(|key| resolve(key, &visible))
    }

    /// Rewrites `select` if it is marked, and returns the columns of its `FROM`.
    fn select(&self, select: &mut Select) -> Result<Vec<Visible>> {
        let last = tables(&mut select.from).pop().and_then(|table| marked(table));
        if !last.is_some_and(|(mark, _)| self.columns.contains_key(mark)) {
            return Ok(Vec::new());
        }
        let mut from = std::mem::take(&mut select.from);
        let tables = from.iter_mut().map(|table| self.joins(table)).collect::<Result<Vec<_>>>()?;
        let visible: Vec<_> = tables.into_iter().flatten().collect();
        let mut items = Vec::new();
        for mut item in std::mem::take(&mut select.projection) {
            let name = if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = &item {
                Some(name.clone())
            } else {
                None
            };
            resolve(&mut item, &visible)?;
            match (item, name) {
                (SelectItem::Wildcard(options), _) => {
                    items.extend(expand_star(&visible, &options)?)
                }
                (SelectItem::UnnamedExpr(expr @ Expr::Function(_)), Some(alias)) => {
                    items.push(SelectItem::ExprWithAlias { expr, alias })
                }
                (item, _) => items.push(item),
            }
        }
        resolve(select, &visible)?;
        (select.from, select.projection) = (from, items);
        Ok(visible)
    }

    fn factor(&self, factor: &mut TableFactor) -> Result<Vec<Visible>> {
        if let Some((mark, table)) = marked(factor) {
            let columns = self.columns.get(mark).into_iter().flatten().cloned();
            *factor = table.clone();
            return Ok(columns
                .map(|column| Visible { column, shared: None, hidden: false })
                .collect());
        }
        match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => self.joins(table_with_joins),
            _ => Ok(Vec::new()),
        }
    }

    fn joins(&self, table: &mut TableWithJoins) -> Result<Vec<Visible>> {
        let mut left = self.factor(&mut table.relation)?;
        for join in &mut table.joins {
            let mut right = self.factor(&mut join.relation)?;
            let Some((constraint, keeps)) = constraint(&mut join.join_operator) else {
                left.extend(right);
                continue;
            };
            let names: Vec<_> = match constraint {
                JoinConstraint::Using(names) => names
                    .iter()
                    .filter_map(|name| Some(name.0.last()?.as_ident()?.value.clone()))
                    .collect(),
                JoinConstraint::Natural => {
                    let is_common = |each: &&Visible| {
                        !each.hidden
                            && left.iter().any(|other| other.column.name == each.column.name)
                    };
                    right.iter().filter(is_common).map(|each| each.column.name.clone()).collect()
                }
                _ => Vec::new(),
            };
            let tests = names
                .iter()
                .map(|name| share(find(&mut left, name)?, find(&mut right, name)?, keeps));
            let tests = tests.collect::<Result<Vec<_>>>()?.into_iter();
            match (tests.reduce(|a, b| binary(a, BinaryOperator::And, b)), &mut *constraint) {
                (Some(test), _) => *constraint = JoinConstraint::On(test),
                (None, JoinConstraint::Natural) => {
                    return plan_err!("a NATURAL JOIN's tables have no column in common");
                }
                (None, on) => [&left, &right].into_iter().try_for_each(|side| resolve(on, side))?,
            }
            match keeps {
                Keeps::OnlyLeft => {}
                Keeps::OnlyRight => left = right,
                _ => left.extend(right),
            }
        }
        Ok(left)
    }
}

fn find<'a>(side: &'a mut [Visible], name: &str) -> Result<&'a mut Visible> {
    let mut found = side.iter_mut().filter(|each| !each.hidden && each.column.name == name);
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only),
        _ => plan_err!(
            "each side of a join must have exactly one column {name} to be joined on it; use ON"
        ),
    }
}

/// Makes `left` stand for both columns, and returns the test that they are equal.
fn share(left: &mut Visible, right: &mut Visible, keeps: Keeps) -> Result<Expr> {
    let (a, b) = (left.value(), right.value());
    left.shared = Some(match keeps {
        Keeps::Left | Keeps::OnlyLeft | Keeps::OnlyRight => a.clone(),
        Keeps::Right => b.clone(),
        Keeps::Both => {
            let mut either = parse_expression("coalesce()")?;
            if let Expr::Function(call) = &mut either
                && let FunctionArguments::List(list) = &mut call.args
            {
                list.args = [&a, &b].map(|value| FunctionArg::Unnamed(value.clone().into())).into();
            }
            either
        }
    });
    right.hidden = keeps != Keeps::OnlyRight;
    Ok(binary(a, BinaryOperator::Eq, b))
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

/// Replaces the bare names of shared columns in `tree`, but not inside its subqueries.
fn resolve(tree: &mut impl VisitMut, visible: &[Visible]) -> Result<()> {
    struct Resolver<'a> {
        visible: &'a [Visible],
        depth: usize,
    }
    impl VisitorMut for Resolver<'_> {
        type Break = DataFusionError;

        fn pre_visit_query(&mut self, _: &mut Query) -> Step {
            self.depth += 1;
            Step::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> Step {
            self.depth -= 1;
            Step::Continue(())
        }

        fn post_visit_expr(&mut self, expression: &mut Expr) -> Step {
            if let (Expr::Identifier(name), 0) = (&expression, self.depth) {
                // A name that another table also has stays, for DataFusion to call ambiguous.
                let mut named = self
                    .visible
                    .iter()
                    .filter(|each| !each.hidden && each.column.name == name.value);
                if let (Some(Visible { shared: Some(value), .. }), None) =
                    (named.next(), named.next())
                {
                    expression.clone_from(value);
                }
            }
            Step::Continue(())
        }
    }
    walk(tree, &mut Resolver { visible, depth: 0 })
}

/// `*` as a `table.*` for each table, with the user's `EXCLUDE` and `REPLACE` shared out among them.
fn expand_star(
    visible: &[Visible],
    options: &WildcardAdditionalOptions,
) -> Result<Vec<SelectItem>> {
    let mut excluded: Vec<_> = options
        .opt_except
        .iter()
        .flat_map(|e| [&e.first_element].into_iter().chain(&e.additional_elements))
        .collect();
    let listed = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    if listed.iter().any(|name| name.0.len() > 1) {
        return not_impl_err!(
            "after a join with USING, EXCLUDE takes column names without their tables"
        );
    }
    excluded.extend(listed.iter().filter_map(|name| name.0[0].as_ident()));
    let replaced: Vec<_> = options.opt_replace.iter().flat_map(|replace| &replace.items).collect();

    let mut items = Vec::new();
    for table in visible.chunk_by(|a, b| a.column.relation == b.column.relation) {
        let (gone, kept): (Vec<_>, Vec<_>) = table.iter().partition(|each| {
            each.hidden || excluded.iter().any(|name| name.value == each.column.name)
        });
        let replacement = |each: &&Visible| {
            let given = replaced
                .iter()
                .find(|given| given.column_name.value == each.column.name)
                .map(|given| given.expr.clone());
            let expr = given
                .or_else(|| each.shared.clone().filter(|shared| *shared != each.own_value()))?;
            Some(Box::new(ReplaceSelectElement {
                expr,
                column_name: Ident::new(&each.column.name),
                as_keyword: true,
            }))
        };
        let replacements: Vec<_> = kept.iter().filter_map(replacement).collect();
        let options = WildcardAdditionalOptions {
            opt_exclude: (!gone.is_empty()).then(|| {
                ExcludeSelectItem::Multiple(
                    gone.iter().map(|each| vec![Ident::new(&each.column.name)].into()).collect(),
                )
            }),
            opt_replace: (!replacements.is_empty())
                .then_some(ReplaceSelectItem { items: replacements }),
            ..WildcardAdditionalOptions::default()
        };
        items.extend(kept.first().map(|first| {
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(first.table().into()),
                options,
            )
        }));
    }
    Ok(items)
}
