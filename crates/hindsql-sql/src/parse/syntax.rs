//! Building pieces of a syntax tree.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, GroupByExpr, Ident, ObjectName, Query, Select,
    SelectFlavor, SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins, Value,
};

use super::tokens::MARK_QUOTE;

/// A name that no text can give, by which one step of planning tells another something.
pub(crate) fn mark(name: impl Into<String>) -> Ident {
    Ident::with_quote(MARK_QUOTE, name)
}

pub(crate) fn is_mark(name: &Ident) -> bool {
    name.quote_style == Some(MARK_QUOTE)
}

pub(crate) fn number(number: usize) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

pub(crate) fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub(crate) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(crate) fn take(expression: &mut Expr) -> Expr {
    std::mem::replace(expression, null())
}

pub(crate) fn nested(value: Expr) -> Box<Expr> {
    Box::new(Expr::Nested(Box::new(value)))
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: nested(left), op, right: nested(right) }
}

pub(crate) fn and(left: Option<Expr>, right: Expr) -> Expr {
    match left {
        Some(left) => binary(left, BinaryOperator::And, right),
        None => right,
    }
}

pub(crate) fn cast_in_place(expression: &mut Expr, data_type: DataType) {
    let expr = Box::new(take(expression));
    *expression = Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None };
}

pub(crate) fn function_name(name: &str) -> ObjectName {
    let name = if name.starts_with('#') { Ident::with_quote('"', name) } else { Ident::new(name) };
    vec![name].into()
}

pub(crate) fn unnamed(value: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(value))
}

pub(crate) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    Expr::Function(Function {
        name: function_name(name),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: arguments.into_iter().map(unnamed).collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// The last part of a function's or a table's name, in lower case.
pub(crate) fn last_name(name: &ObjectName) -> String {
    let last = name.0.last().and_then(|part| part.as_ident());
    last.map(|name| name.value.to_lowercase()).unwrap_or_default()
}

pub(crate) fn arguments_of(call: &Function) -> &[FunctionArg] {
    if let FunctionArguments::List(list) = &call.args { &list.args } else { &[] }
}

/// The arguments, if all are plain values.
pub(crate) fn plain_values(arguments: &[FunctionArg]) -> Option<Vec<&Expr>> {
    let value = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref value)) => Some(value),
        _ => None,
    };
    arguments.iter().map(value).collect()
}

/// `items` joined two at a time, in order, so that the tree is as shallow as can be.
pub(crate) fn balanced<T>(mut items: Vec<T>, join: &impl Fn(T, T) -> T) -> Option<T> {
    if items.len() < 2 {
        return items.pop();
    }
    let right = items.split_off(items.len().div_ceil(2));
    Some(join(balanced(items, join)?, balanced(right, join)?))
}

pub(crate) fn table_alias(name: impl Into<Ident>) -> TableAlias {
    TableAlias { explicit: true, name: name.into(), columns: Vec::new(), at: None }
}

pub(crate) fn named_table(name: Ident, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Table {
        name: vec![name].into(),
        alias,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

pub(crate) fn derived(query: Query, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery: Box::new(query), alias, sample: None }
}

pub(crate) fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

pub(crate) fn query_of(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

pub(crate) fn select_of(projection: Vec<SelectItem>, from: Vec<TableWithJoins>) -> Box<Select> {
    Box::new(Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection,
        exclude: None,
        into: None,
        from,
        lateral_views: Vec::new(),
        prewhere: None,
        selection: None,
        connect_by: Vec::new(),
        group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: false,
        value_table_mode: None,
        flavor: SelectFlavor::Standard,
    })
}

/// `SELECT * FROM table`.
pub(crate) fn all_of(table: TableFactor) -> SetExpr {
    SetExpr::Select(select_of(vec![SelectItem::Wildcard(Default::default())], vec![alone(table)]))
}
