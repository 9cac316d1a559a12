//! The schema `information_schema`: the standard's lists of schemas, tables and columns.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use hindsql_sql::text::type_name;
use hindsql_sql::{TableName, is_zero};
use hindsql_store::{Kind, suggest};

use crate::catalog::{Catalog, DEFAULT_SCHEMA, Entry, is_temporary};
use crate::report::Report;

pub(super) const SCHEMA: &str = "information_schema";
const TABLES: [&str; 3] = ["columns", "schemata", "tables"];

/// The rows of `information_schema.name` as they are now.
pub(super) async fn table(catalog: &Catalog, name: &str) -> Result<RecordBatch> {
    match name.to_lowercase().as_str() {
        "columns" => columns(catalog).await,
        "schemata" => Report::of(&catalog.home().schemas().await?)
            .text("catalog_name", |_| catalog.name())
            .text("schema_name", |name| name)
            .finish(),
        "tables" => tables(catalog).await,
        _ => plan_err!("there is no table {SCHEMA}.{name}; {}", suggest(name, TABLES)),
    }
}

/// Starts a report on things that each belong to a table. A temporary one is in `temp.main`.
fn by_table<'a, T>(
    catalog: &Catalog,
    items: &'a [(&'a (String, Entry), T)],
) -> Report<'a, (&'a (String, Entry), T)> {
    Report::of(items)
        .text("table_catalog", |((_, entry), _)| match is_temporary(&entry.table) {
            true => TableName::TEMPORARY,
            false => catalog.name(),
        })
        .text("table_schema", |((schema, entry), _)| match is_temporary(&entry.table) {
            true => DEFAULT_SCHEMA,
            false => schema,
        })
        .text("table_name", |((_, entry), _)| &entry.state.name)
}

async fn tables(catalog: &Catalog) -> Result<RecordBatch> {
    let all = catalog.everything().await?;
    let tables: Vec<_> = all.iter().map(|table| (table, table.1.state.kind)).collect();
    by_table(catalog, &tables)
        .text("table_type", |((_, entry), kind)| match kind {
            Kind::View => "VIEW",
            _ if is_temporary(&entry.table) => "LOCAL TEMPORARY",
            _ => "BASE TABLE",
        })
        .text("is_insertable_into", |(_, kind)| {
            yes_or_no(matches!(kind, Kind::Table | Kind::Replacing))
        })
        .finish()
}

async fn columns(catalog: &Catalog) -> Result<RecordBatch> {
    let all = catalog.everything().await?;
    let columns = all.iter().flat_map(|table| {
        table.1.state.schema.columns().iter().zip(1..).map(move |column| (table, column))
    });
    let columns: Vec<_> = columns.collect();
    by_table(catalog, &columns)
        .text("column_name", |(_, (column, _))| &column.name)
        .integer("ordinal_position", |(_, (_, position))| Some(*position))
        .text_or_null("column_default", |(_, (column, _))| {
            column.default.as_deref().filter(|default| !is_zero(default))
        })
        .text("is_nullable", |(_, (column, _))| yes_or_no(column.nullable))
        .text("data_type", |(_, (column, _))| type_name(column.data_type()))
        .integer("character_maximum_length", |_| None)
        .integer("numeric_precision", |(_, (column, _))| Some(digits(column.data_type())?.0))
        .integer("numeric_scale", |(_, (column, _))| Some(digits(column.data_type())?.1))
        .text_or_null("column_comment", |(_, (column, _))| column.comment.as_deref())
        .finish()
}

fn yes_or_no(holds: bool) -> &'static str {
    if holds { "YES" } else { "NO" }
}

/// A number's precision, which is in bits unless it is a decimal, and its scale.
fn digits(data_type: &DataType) -> Option<(i32, i32)> {
    match *data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            Some((precision.into(), scale.into()))
        }
        DataType::Float32 => Some((24, 0)),
        DataType::Float64 => Some((53, 0)),
        _ if data_type.is_integer() => Some((data_type.primitive_width()? as i32 * 8, 0)),
        _ => None,
    }
}
