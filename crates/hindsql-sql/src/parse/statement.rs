//! What a script can say.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, TableFactor, TableWithJoins, With};
use hindsql_snapshot::{RunOptions, Setting};
use hindsql_store::{Index, quoted_name};
use serde::{Deserialize, Serialize};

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
    /// The database of temporary tables and views.
    pub const TEMPORARY: &str = "temp";

    /// From its SQL, such as `sales."Order Lines"`.
    pub fn parse(sql: &str) -> Result<Self> {
        let mut script = super::Script::new(sql)?;
        let name = script.table_name()?;
        script.expect_end().map(|()| name)
    }

    /// As SQL, with every part in quotes.
    pub fn to_sql(&self) -> String {
        self.parts().map(|part| quoted_name(part)).collect::<Vec<_>>().join(".")
    }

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
    /// The text of its type.
    pub data_type: String,
    /// What `NULL` or `NOT NULL` says.
    pub nullable: Option<bool>,
    /// The text of its `DEFAULT`.
    pub default: Option<String>,
    /// Its `COMMENT`.
    pub comment: Option<String>,
}

/// ClickHouse's `ENGINE` and the clauses after it. Keys are the SQL of their parts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are the clauses")]
pub struct Engine {
    /// Whether it is a `ReplacingMergeTree` rather than a `MergeTree`.
    pub replaces: bool,
    pub version: Option<String>,
    pub marker: Option<String>,
    pub order_by: Vec<String>,
    pub primary_key: Vec<String>,
    pub partition_by: Vec<String>,
    /// By their names in lower case.
    pub settings: BTreeMap<String, String>,
    pub comment: Option<String>,
}

/// What `CREATE TABLE` says after the name.
#[derive(Debug, Clone, Default)]
pub struct TableDefinition {
    /// Empty if they are the query's.
    pub columns: Vec<ColumnDefinition>,
    /// The table whose columns it takes, and its engine unless it has its own.
    pub like: Option<TableName>,
    /// Its `PRIMARY KEY` and `UNIQUE` constraints.
    pub keys: Vec<Index>,
    /// Its `ENGINE`.
    pub engine: Option<Engine>,
    /// The query after `AS`, and false if `WITH NO DATA` follows.
    pub query: Option<(Box<Query>, bool)>,
}

/// Where `ADD COLUMN` puts it.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "each is its keyword")]
pub enum Placement {
    First,
    After(String),
    Last,
}

/// One action of `ALTER TABLE`.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields are the actions' clauses")]
pub enum Alteration {
    Add {
        column: ColumnDefinition,
        if_missing: bool,
        placement: Placement,
    },
    Drop {
        name: String,
        if_exists: bool,
    },
    Rename {
        name: String,
        new_name: String,
        if_exists: bool,
    },
    /// Gives the column of this name another type, and the default and comment if there are any.
    Modify(ColumnDefinition),
    /// On an index, of which there are none.
    Nothing,
    /// A name with no value is reset.
    Settings(Vec<(String, Option<String>)>),
}

/// The table that a statement changes.
#[derive(Debug, Clone)]
pub struct Target {
    /// Its name.
    pub table: TableName,
    /// Its alias.
    pub alias: Option<String>,
    /// The `WITH` before the statement.
    pub with: Option<With>,
}

impl Target {
    /// The name by which the statement knows it.
    pub fn name(&self) -> &str {
        self.alias.as_ref().unwrap_or(&self.table.table)
    }
}

/// The rows of an `INSERT`.
#[derive(Debug, Clone)]
pub struct Insert {
    /// The columns that `query` fills; by default all.
    pub columns: Vec<String>,
    /// Whether it fills those that it names itself instead.
    pub by_name: bool,
    /// The rows.
    pub query: Box<Query>,
}

/// What `MERGE` says after its target.
#[derive(Debug, Clone)]
pub struct Merge {
    pub(crate) source: Box<TableFactor>,
    pub(crate) on: Option<Box<Expr>>,
    pub(crate) using: Vec<String>,
    pub(crate) clauses: Vec<MergeClause>,
}

impl Merge {
    /// Whether it has clauses that do both.
    pub fn deletes_and_inserts(&self) -> bool {
        let actions = || self.clauses.iter().map(|clause| &clause.action);
        actions().any(|action| matches!(action, MergeAction::Delete))
            && actions().any(|action| matches!(action, MergeAction::Insert(_)))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct MergeClause {
    pub case: MergeCase,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MergeCase {
    Matched,
    OnlyInSource,
    OnlyInTarget,
}

#[derive(Debug, Clone)]
pub(crate) enum MergeAction {
    Update(Assigned),
    Insert(Assigned),
    Delete,
    Nothing,
}

/// The values that a `MERGE` gives a row.
#[derive(Debug, Clone)]
pub(crate) enum Assigned {
    Listed(Vec<(String, Expr)>),
    /// One for each of the target's columns.
    InOrder(Vec<Expr>),
    /// The source's columns, in order.
    ByPosition,
    /// Each of the source's columns, to its namesake.
    ByName,
    /// `*`: each of the target's columns, from its namesake.
    AllByName,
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
    DescribeHistory(TableName),
    ShowTables,
    /// Upkeep that is never due, such as `ANALYZE`. It does nothing, but its table must exist.
    Hint(Option<TableName>),
    /// With no value, `RESET`.
    Set {
        name: String,
        value: Option<String>,
    },
    CreateIndex {
        table: TableName,
        existing: Existing,
        index: Index,
    },
    DropIndex {
        name: TableName,
        if_exists: bool,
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
        table: TableDefinition,
    },
    CloneTable {
        name: TableName,
        existing: Existing,
        origin: TableName,
        version: Option<u64>,
    },
    AlterTable {
        name: TableName,
        alterations: Vec<Alteration>,
    },
    RenameTable {
        name: TableName,
        new_name: TableName,
    },
    /// The statement, unless there is no such table.
    IfExists(TableName, Box<Statement>),
    Truncate(TableName),
    Optimize {
        name: TableName,
        is_final: bool,
        cleanup: bool,
    },
    Restore {
        name: TableName,
        version: u64,
    },
    Attach {
        url: String,
        name: String,
        existing: Existing,
    },
    Detach {
        name: String,
        if_exists: bool,
    },
    Check {
        name: TableName,
        version: Option<u64>,
    },
    Vacuum {
        /// `None` for the whole database.
        name: Option<TableName>,
        hours: Option<f64>,
        purges: bool,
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
        rows: Insert,
        is_partial: bool,
    },
    Update {
        target: Target,
        assignments: Vec<(String, Expr)>,
        from: Vec<TableWithJoins>,
        filter: Option<Box<Expr>>,
    },
    Delete {
        target: Target,
        using: Vec<TableWithJoins>,
        filter: Option<Box<Expr>>,
    },
    Merge(Target, Merge),
    CreateSnapshot {
        name: TableName,
        existing: Existing,
        settings: Vec<(String, Setting)>,
        history: Option<Box<Query>>,
        source: SourceQuery,
        with_data: bool,
    },
    RefreshSnapshot {
        name: TableName,
        at: Option<String>,
        query: Option<Box<Query>>,
        /// Without its time, which `at` gives.
        run: RunOptions,
    },
    AlterSnapshot {
        name: TableName,
        settings: Vec<(String, Setting)>,
        source: Option<SourceQuery>,
    },
}
