//! Subqueries in `FROM` that use the tables before them, with or without the word `LATERAL`.

use std::collections::HashSet;

use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinConstraint, Query, SelectItem, SetExpr, TableAliasColumnDef, TableFactor,
    TableFunctionArgs, TableWithJoins, VisitorMut,
};

use super::scopes::{Keeps, constraint};
use super::walk::{Step, walk};
use crate::parse::syntax::{
    arguments_of, last_name, named_table, query_of, select_of, table_alias,
};

pub(super) fn prepare(tables: &mut [TableWithJoins]) -> Result<()> {
    let mut before = HashSet::new();
    for TableWithJoins { relation, joins } in tables {
        prepare_table(relation, true, &mut before)?;
        for join in joins {
            let may_be_lateral = matches!(
                constraint(&mut join.join_operator),
                Some((JoinConstraint::On(_) | JoinConstraint::None, Keeps::Left))
            );
            prepare_table(&mut join.relation, may_be_lateral && !join.global, &mut before)?;
        }
    }
    Ok(())
}

fn prepare_table(
    table: &mut TableFactor,
    may_be_lateral: bool,
    before: &mut HashSet<String>,
) -> Result<()> {
    if may_be_lateral
        && !before.is_empty()
        && let TableFactor::Derived { lateral, subquery, alias, sample: None } = table
    {
        let mut names = Names::default();
        walk(subquery, &mut names)?;
        let is_outer = |name| !names.tables.contains(name) && before.contains(name);
        *lateral |= names.qualifiers.iter().any(is_outer)
            || names.has_bare_column && names.tables.is_empty();
        if let Some((column, call)) = only_unnest(subquery).filter(|_| *lateral) {
            let mut alias = alias.take().unwrap_or_else(|| table_alias("unnamed_subquery"));
            if alias.columns.is_empty() {
                alias.columns.push(TableAliasColumnDef { name: column, data_type: None });
            }
            *table = named_table("unnest".into(), Some(alias));
            if let TableFactor::Table { args, .. } = table {
                *args = Some(call);
            }
        }
    }
    before.insert(name_of(table));
    Ok(())
}

/// The column and the arguments of a query that is just `SELECT unnest(...)`.
fn only_unnest(query: &Query) -> Option<(Ident, TableFunctionArgs)> {
    let [item] = &query.body.as_select()?.projection[..] else { return None };
    let (column, call) = match item {
        SelectItem::ExprWithAlias { expr: Expr::Function(call), alias } => (alias.clone(), call),
        SelectItem::UnnamedExpr(Expr::Function(call)) => (Ident::new(call.to_string()), call),
        _ => return None,
    };
    let bare = query_of(SetExpr::Select(select_of(vec![item.clone()], Vec::new())));
    let given = TableFunctionArgs { args: arguments_of(call).to_vec(), settings: None };
    (last_name(&call.name) == "unnest" && *query == bare).then_some((column, given))
}

/// In lower case; empty if it has none.
fn name_of(table: &TableFactor) -> String {
    match table {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::Function { alias: Some(alias), .. }
        | TableFactor::NestedJoin { alias: Some(alias), .. }
        | TableFactor::Pivot { alias: Some(alias), .. }
        | TableFactor::Unpivot { alias: Some(alias), .. } => alias.name.value.to_lowercase(),
        TableFactor::Table { name, .. } => last_name(name),
        _ => String::new(),
    }
}

/// What a subquery defines and uses, at any depth.
#[derive(Default)]
struct Names {
    tables: HashSet<String>,
    qualifiers: HashSet<String>,
    has_bare_column: bool,
}

impl VisitorMut for Names {
    type Break = DataFusionError;

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Step {
        self.tables.insert(name_of(table));
        Step::Continue(())
    }

    fn pre_visit_expr(&mut self, part: &mut Expr) -> Step {
        match part {
            Expr::Identifier(_) => self.has_bare_column = true,
            Expr::CompoundIdentifier(path) => {
                self.qualifiers.extend(path.first().map(|name| name.value.to_lowercase()))
            }
            _ => {}
        }
        Step::Continue(())
    }
}
