//! `adapter` and `api`: how macros reach the database.

use std::sync::Arc;

use hindsql::TableName;
use hindsql_jinja::{Error, Value, arguments, dict, function, list, text};

use super::column::{self, columns_value};
use super::{Relation, Scope, namespace, required, rows};
use crate::connection::{Answer, Connection};
use crate::error::{Result, refuse};
use crate::sql::quoted;

type Method = fn(&Scope, &Connection, &[Value]) -> Result<Value>;

/// What each gives while the project loads, when there is no database.
#[derive(Clone, Copy)]
enum Loading {
    None,
    NoItems,
    NoRows,
}

/// There are no transactions to end, no cache to keep, and no lengths of text to widen.
const NEEDLESS: [&str; 6] = [
    "commit",
    "commit_if_has_connection",
    "cache_added",
    "cache_dropped",
    "cache_renamed",
    "expand_target_column_types",
];

const METHODS: [(&str, Loading, Method); 14] = [
    ("execute", Loading::NoRows, execute),
    ("add_query", Loading::NoRows, execute),
    ("get_relation", Loading::None, |_, connection, args| {
        let [database, schema, table] =
            arguments("get_relation", args, ["database", "schema", "identifier"])?;
        let [database, schema] = [database, schema].map(|part| part.as_ref().map(text));
        let name = TableName { database, schema, table: text(&table.unwrap_or_default()) };
        Ok(connection
            .relation(&name)?
            .map_or(Value::from(()), |found| Relation::stored(name, found.kind).into()))
    }),
    ("get_columns_in_relation", Loading::NoItems, |_, connection, args| {
        let [relation] = required("get_columns_in_relation", args, ["relation"])?;
        Ok(columns_value(columns_in(connection, &relation)?))
    }),
    ("get_missing_columns", Loading::NoItems, |_, connection, args| {
        let [from, to] = required("get_missing_columns", args, ["from_relation", "to_relation"])?;
        let (mut columns, present) = (columns_in(connection, &from)?, columns_in(connection, &to)?);
        columns.retain(|column| {
            !present.iter().any(|other| other.name.eq_ignore_ascii_case(&column.name))
        });
        Ok(columns_value(columns))
    }),
    ("get_column_schema_from_query", Loading::NoItems, |_, connection, args| {
        let [query] = required("get_column_schema_from_query", args, ["sql"])?;
        Ok(columns_value(connection.wait(connection.database.columns_of(&text(&query)))?))
    }),
    ("list_relations_without_caching", Loading::NoItems, |scope, connection, args| {
        let (database, schema) = schema_in(scope, args)?;
        let found = connection.wait(connection.database.relations(&database, &schema))?;
        let name = |table| TableName {
            database: Some(database.clone()),
            schema: Some(schema.clone()),
            table,
        };
        Ok(list(
            found
                .into_iter()
                .map(|found| Relation::stored(name(found.name), found.kind).into())
                .collect(),
        ))
    }),
    ("list_schemas", Loading::NoItems, |_, connection, args| {
        let [database] = required("list_schemas", args, ["database"])?;
        let schemas =
            connection.wait(connection.database.schemas(text(&database).trim_matches('"')))?;
        Ok(list(schemas.into_iter().map(Value::from).collect()))
    }),
    ("check_schema_exists", Loading::None, |_, connection, args| {
        let [database, schema] =
            required("check_schema_exists", args, ["database", "schema"])?.map(|name| text(&name));
        let schemas = connection.wait(connection.database.schemas(&database))?;
        Ok(schemas.iter().any(|name| name.to_lowercase() == schema.to_lowercase()).into())
    }),
    ("create_schema", Loading::None, |_, connection, args| {
        connection.make_room_for(&relation_in(args)?).map(|()| "".into())
    }),
    ("drop_schema", Loading::None, |scope, connection, args| {
        let (database, schema) = schema_in(scope, args)?;
        run(
            connection,
            &format!("drop schema if exists {}.{} cascade", quoted(&database), quoted(&schema)),
        )
    }),
    ("drop_relation", Loading::None, |_, connection, args| {
        connection.drop_relation(&relation_in(args)?).map(|()| "".into())
    }),
    ("truncate_relation", Loading::None, |_, connection, args| {
        run(connection, &format!("truncate table {}", relation_in(args)?.to_sql()))
    }),
    ("rename_relation", Loading::None, |_, connection, args| {
        let [from, to] = required("rename_relation", args, ["from_relation", "to_relation"])?;
        let (from, to) = (Relation::of(&from)?.name(), Relation::of(&to)?.name());
        run(connection, &format!("alter table {} rename to {}", from.to_sql(), to.to_sql()))
    }),
];

pub(super) fn class(name: &str) -> Option<Value> {
    match name {
        "Relation" => Some(Relation::class()),
        "Column" => Some(Value::from_object(column::Class)),
        _ => None,
    }
}

pub(super) fn adapter(scope: Arc<Scope>, is_node: bool) -> Value {
    namespace("adapter", move |name| {
        let scope = Arc::clone(&scope);
        Some(match name {
            "dispatch" => function(move |args| dispatch(&scope, args, is_node)),
            "type" => function(move |_| Ok(scope.settings.target.adapter.as_str().into())),
            "quote" | "quote_as_configured" | "quote_seed_column" => function(|args| {
                arguments("quote", args, ["identifier", "how"])
                    .map(|[name, _]| quoted(&text(&name.unwrap_or_default())).into())
            }),
            "date_function" => function(|_| Ok("now()".into())),
            _ if NEEDLESS.contains(&name) => function(|_| Ok("".into())),
            _ if let Some(&(_, loading, method)) =
                METHODS.iter().find(|(own, ..)| *own == name) =>
            {
                function(move |args| match (&scope.live, loading) {
                    (Some(live), _) => Ok(method(&scope, &live.connection, args)?),
                    (None, Loading::None) => Ok(Value::from(())),
                    (None, Loading::NoItems) => Ok(list(Vec::new())),
                    (None, Loading::NoRows) => Ok(response(&scope, &Answer::default())?),
                })
            }
            _ => return class(name),
        })
    })
}

fn dispatch(scope: &Arc<Scope>, args: &[Value], is_node: bool) -> Result<Value, Error> {
    let [name, namespace] = arguments("dispatch", args, ["macro_name", "macro_namespace"])?;
    let (name, namespace) = (text(&name.unwrap_or_default()), namespace.as_ref().map(text));
    let namespace = namespace.as_deref();
    match scope.settings.macros.dispatch(&scope.node.package_name, &name, namespace) {
        Some(found) if namespace == Some(crate::settings::BUILT_IN_PACKAGE) => {
            Ok(scope.built_in(found, &name, is_node))
        }
        Some(found) => Ok(scope.bind(found, is_node)),
        None => refuse!(
            "there is no macro hindsql__{name}, duckdb__{name} or default__{name}{}",
            namespace.map(|namespace| format!(" for {namespace}")).unwrap_or_default()
        ),
    }
}

fn execute(scope: &Scope, connection: &Connection, args: &[Value]) -> Result<Value> {
    let [sql, _, _, _] = arguments("execute", args, ["sql", "auto_begin", "fetch", "limit"])?;
    let sql = text(&sql.unwrap_or_default());
    let answer = connection.run_quoting(&sql)?;
    response(scope, &answer)
}

fn response(scope: &Scope, answer: &Answer) -> Result<Value> {
    let status = [
        ("_message", Value::from("OK")),
        ("code", "OK".into()),
        ("rows_affected", answer.rows.into()),
    ];
    Ok(list(vec![dict(status), rows::table(answer, &scope.settings.basics)?]))
}

fn run(connection: &Connection, sql: &str) -> Result<Value> {
    Ok(connection.run(sql).map(|_| "".into())?)
}

fn relation_in(args: &[Value]) -> Result<TableName> {
    let [relation] = required("the adapter's method", args, ["relation"])?;
    Ok(Relation::of(&relation)?.name())
}

fn schema_in(scope: &Scope, args: &[Value]) -> Result<(String, String)> {
    let (name, target) = (relation_in(args)?, &scope.settings.target);
    Ok((
        name.database.unwrap_or(target.database.clone()),
        name.schema.unwrap_or(target.schema.clone()),
    ))
}

/// None if there is no such relation.
fn columns_in(connection: &Connection, relation: &Value) -> Result<Vec<hindsql::ColumnType>> {
    let relation = Relation::of(relation)?;
    match &relation.external {
        Some(files) => Ok(connection
            .wait(connection.fresh().database.columns_of(&format!("select * from {files}")))?),
        None => Ok(connection
            .relation(&relation.name())?
            .map(|found| found.columns())
            .unwrap_or_default()),
    }
}
