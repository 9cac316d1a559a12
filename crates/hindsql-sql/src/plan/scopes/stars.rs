//! `*` and `COLUMNS(...)`, as the columns that they stand for.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, RenameSelectItem,
    SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};
use hindsql_store::{same_name, suggest};
use regex::Regex;

use super::from::{Scope, Visible};
use crate::parse::syntax::{arguments_of, call, is_mark, last_name, mark, plain_values, text};
use crate::plan::walk::for_own_expressions;

/// One column of a query's result.
#[derive(Clone)]
pub(super) struct Output {
    pub value: Expr,
    /// A [mark] unless the query gave it as an alias.
    pub name: Ident,
}

/// The name of an item that is one column.
pub(super) fn given_name(item: &SelectItem) -> Option<&Ident> {
    fn of_column(value: &Expr) -> Option<&Ident> {
        match value {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(path) => path.last(),
            Expr::Nested(inner) => of_column(inner),
            _ => None,
        }
    }
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias),
        SelectItem::UnnamedExpr(value) => of_column(value),
        _ => None,
    }
}

pub(super) fn outputs(item: SelectItem, scope: &Scope) -> Result<Vec<Output>> {
    let name = given_name(&item).map(|name| mark(&name.value));
    match item {
        SelectItem::Wildcard(_) if scope.visible.is_empty() => plan_err!("* needs a FROM clause"),
        SelectItem::Wildcard(options) => {
            star(scope.shown().map(|each| (each, each.value())), &options)
        }
        SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(table),
            options,
        ) => table_star(&table, &options, scope),
        SelectItem::ExprWithAlias { expr, alias } => {
            spread(Output { value: expr, name: alias }, scope)
        }
        SelectItem::UnnamedExpr(value) => {
            spread(Output { name: name.unwrap_or_else(|| mark(value.to_string())), value }, scope)
        }
        other => plan_err!("{other} is not supported"),
    }
}

/// An output for each field of the struct `value`.
pub(super) fn fields(value: &Expr, data_type: &DataType) -> Option<Vec<Output>> {
    let DataType::Struct(fields) = data_type else { return None };
    let field = |name: &String| Output {
        value: call("list_extract", vec![value.clone(), text(name)]),
        name: mark(name),
    };
    Some(fields.iter().map(|each| field(each.name())).collect())
}

fn parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect()
}

/// Whether one path ends with the other, as `t` and `main.t` do.
fn agree(a: &[String], b: &[String]) -> bool {
    a.iter().rev().zip(b.iter().rev()).all(|(a, b)| same_name(a, b))
}

fn table_of(column: &Column) -> Vec<String> {
    column.relation.as_ref().map(|table| table.to_vec()).unwrap_or_default()
}

fn table_star(
    table: &ObjectName,
    options: &WildcardAdditionalOptions,
    scope: &Scope,
) -> Result<Vec<Output>> {
    let path = parts(table);
    let is_own = |each: &&Visible| {
        !each.is_implicit && each.column.relation.is_some() && agree(&table_of(&each.column), &path)
    };
    if scope.visible.iter().any(|each| is_own(&each)) {
        return star(
            scope.visible.iter().filter(is_own).map(|each| (each, each.own_value())),
            options,
        );
    }
    let named = scope.shown().find(|each| {
        agree(&[table_of(&each.column), vec![each.column.name.clone()]].concat(), &path)
    });
    let named = named.filter(|_| *options == WildcardAdditionalOptions::default());
    named
        .and_then(|each| fields(&each.value(), &each.data_type))
        .ok_or_else(|| plan_datafusion_err!("there is no table {table} in this query's FROM"))
}

fn star<'a>(
    columns: impl Iterator<Item = (&'a Visible, Expr)>,
    options: &WildcardAdditionalOptions,
) -> Result<Vec<Output>> {
    let mut all: Vec<_> = columns
        .map(|(each, value)| (&each.column, Output { value, name: mark(&each.column.name) }))
        .collect();
    let known: Vec<_> = all.iter().map(|(column, _)| *column).collect();
    let require = |name: &str| match known.iter().any(|column| same_name(&column.name, name)) {
        true => Ok(()),
        false => plan_err!(
            "there is no column {name}; {}",
            suggest(name, known.iter().map(|column| column.name()))
        ),
    };
    let mut excluded: Vec<_> = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => vec![parts(name)],
        Some(ExcludeSelectItem::Multiple(names)) => names.iter().map(parts).collect(),
        None => Vec::new(),
    };
    let excepted = options
        .opt_except
        .iter()
        .flat_map(|e| [&e.first_element].into_iter().chain(&e.additional_elements));
    excluded.extend(excepted.map(|name| vec![name.value.clone()]));
    for (name, table) in excluded.iter().filter_map(|path| path.split_last()) {
        require(name)?;
        all.retain(|(column, _)| {
            !(same_name(&column.name, name) && agree(&table_of(column), table))
        });
    }
    let mut change = |name: &Ident, change: &dyn Fn(&mut Output)| {
        let named = all.iter_mut().filter(|(column, _)| same_name(&column.name, &name.value));
        named.for_each(|(_, output)| change(output));
        require(&name.value)
    };
    for given in options.opt_replace.iter().flat_map(|replace| &replace.items) {
        change(&given.column_name, &|output| output.value = given.expr.clone())?;
    }
    let renamed = match &options.opt_rename {
        Some(RenameSelectItem::Single(one)) => std::slice::from_ref(one),
        Some(RenameSelectItem::Multiple(several)) => several,
        None => &[],
    };
    for given in renamed {
        change(&given.ident, &|output| output.name = given.alias.clone())?;
    }
    Ok(all.into_iter().map(|(_, output)| output).collect())
}

/// The columns that `COLUMNS(arguments)` chooses, and its pattern if it has one.
fn chosen(arguments: &[FunctionArg], scope: &Scope) -> Result<(Vec<Output>, Option<Regex>)> {
    let all = |options| star(scope.shown().map(|each| (each, each.value())), options);
    let quoted = |value: &Expr| {
        if let Expr::Value(literal) = value { literal.value.clone().into_string() } else { None }
    };
    let none = WildcardAdditionalOptions::default();
    Ok(match arguments {
        [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] => (all(&none)?, None),
        [FunctionArg::Unnamed(FunctionArgExpr::WildcardWithOptions(options))] => {
            (all(options)?, None)
        }
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(pattern))]
            if let Some(pattern) = quoted(pattern) =>
        {
            let regex = Regex::new(&pattern)
                .map_err(|_| plan_datafusion_err!("'{pattern}' is not a regular expression"))?;
            (
                all(&none)?.into_iter().filter(|each| regex.is_match(&each.name.value)).collect(),
                Some(regex),
            )
        }
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Function(list)))]
            if let Some(names) = plain_values(arguments_of(list))
                .and_then(|names| names.into_iter().map(quoted).collect::<Option<Vec<_>>>()) =>
        {
            let all = all(&none)?;
            if let Some(name) =
                names.iter().find(|name| !all.iter().any(|each| same_name(&each.name.value, name)))
            {
                return plan_err!("there is no column {name} for COLUMNS");
            }
            (
                all.into_iter()
                    .filter(|each| names.iter().any(|name| same_name(name, &each.name.value)))
                    .collect(),
                None,
            )
        }
        _ => return plan_err!("COLUMNS takes *, a pattern in quotes, or a list of names"),
    })
}

/// `output` once for each column that a `COLUMNS` in it chooses; or itself, if it has none.
pub(super) fn spread(mut output: Output, scope: &Scope) -> Result<Vec<Output>> {
    let is_columns =
        |part: &Expr| matches!(part, Expr::Function(call) if last_name(&call.name) == "columns");
    let mut found: Option<Expr> = None;
    for_own_expressions(&mut output.value, |part| match is_columns(part) {
        true if found.get_or_insert_with(|| part.clone()) != part => {
            plan_err!("one expression cannot have two different COLUMNS")
        }
        _ => Ok(()),
    })?;
    let Some(Expr::Function(choice)) = &found else { return Ok(vec![output]) };
    let (columns, pattern) = chosen(arguments_of(choice), scope)?;
    if columns.is_empty() {
        return plan_err!("{choice} matches no column");
    }
    let with_column = |column: Output| {
        let mut value = output.value.clone();
        for_own_expressions(&mut value, |part| {
            if is_columns(part) {
                part.clone_from(&column.value);
            }
            Ok(())
        })?;
        let groups = pattern.as_ref().and_then(|pattern| pattern.captures(&column.name.value));
        let group = |at| {
            groups.as_ref().and_then(|groups| groups.get(at)).map_or("", |found| found.as_str())
        };
        let name = (1..10)
            .fold(output.name.value.replace(r"\0", &column.name.value), |name, at| {
                name.replace(&format!("\\{at}"), group(at))
            });
        Ok(Output {
            value,
            name: if is_mark(&output.name) { column.name.clone() } else { Ident::new(name) },
        })
    };
    columns.into_iter().map(with_column).collect()
}
