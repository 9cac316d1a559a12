//! What a script can say.

use std::fmt;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{DataType, Expr, Ident, ObjectName, Query};
use hindsql_snapshot::Setting;

use crate::CopyOptions;

/// `table`, `schema.table` or `database.schema.table`, as spelt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableName {
    /// The database, if given.
    pub database: Option<String>,
    /// The schema, if given.
    pub schema: Option<String>,
    /// The table.
    pub table: String,
}

impl TableName {
    pub(crate) fn new(name: &ObjectName) -> Result<Self> {
        let mut parts =
            name.0.iter().rev().map(|part| part.as_ident().map(|ident| ident.value.clone()));
        match (parts.next().flatten(), parts.next().flatten(), parts.next().flatten(), parts.next())
        {
            (Some(table), schema, database, None) => Ok(Self { database, schema, table }),
            _ => plan_err!(
                "{name} is not a table's name: write table, schema.table or database.schema.table"
            ),
        }
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &String> {
        self.database.iter().chain(&self.schema).chain([&self.table])
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().map(String::as_str).collect::<Vec<_>>().join("."))
    }
}

/// What `CREATE` does if the name is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    /// The default.
    Fail,
    /// `IF NOT EXISTS`.
    Keep,
    /// `OR REPLACE`.
    Replace,
}

/// The word after `DROP`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is its keyword")]
pub enum ObjectKind {
    Table,
    View,
    Snapshot,
    Schema,
}

/// A query that will be stored, so its text is kept beside its tree.
#[derive(Debug, Clone)]
pub struct SourceQuery {
    /// As typed.
    pub sql: String,
    /// As parsed.
    pub query: Box<Query>,
}

/// One column of `CREATE TABLE`.
#[derive(Debug, Clone)]
pub struct ColumnDefinition {
    /// Its name.
    pub name: String,
    /// Its type.
    pub data_type: DataType,
    /// False under `NOT NULL`.
    pub nullable: bool,
    /// The text of its `DEFAULT`.
    pub default: Option<String>,
}

/// One statement. The SQL reference describes each.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields are the statements' clauses")]
pub enum Statement {
    Query(Box<Query>),
    Explain {
        analyze: bool,
        verbose: bool,
        statement: Box<Statement>,
    },
    Describe(Box<Query>),
    ShowTables,
    Set {
        name: String,
        value: String,
    },
    Copy {
        query: Box<Query>,
        path: String,
        options: CopyOptions,
    },
    CreateSchema {
        name: TableName,
        existing: Existing,
    },
    CreateTable {
        name: TableName,
        existing: Existing,
        columns: Vec<ColumnDefinition>,
    },
    CreateTableAs {
        name: TableName,
        existing: Existing,
        query: Box<Query>,
        with_data: bool,
    },
    CreateView {
        name: TableName,
        existing: Existing,
        source: SourceQuery,
    },
    Drop {
        kind: ObjectKind,
        name: TableName,
        if_exists: bool,
        cascade: bool,
    },
    Insert {
        table: TableName,
        columns: Vec<String>,
        by_name: bool,
        query: Box<Query>,
    },
    Update {
        table: TableName,
        alias: Option<Ident>,
        assignments: Vec<(String, Expr)>,
        filter: Option<Box<Expr>>,
    },
    Delete {
        table: TableName,
        alias: Option<Ident>,
        filter: Option<Box<Expr>>,
    },
    CreateSnapshot {
        name: TableName,
        existing: Existing,
        settings: Vec<(String, Setting)>,
        source: SourceQuery,
        with_data: bool,
    },
    RefreshSnapshot {
        name: TableName,
        at: Option<String>,
        query: Option<Box<Query>>,
    },
    AlterSnapshot {
        name: TableName,
        settings: Vec<(String, Setting)>,
        source: Option<SourceQuery>,
    },
}
