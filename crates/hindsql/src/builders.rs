//! Snapshots and replacing tables, described by values rather than by SQL.

use chrono::NaiveDateTime;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{Schema, UInt64Type};
use hindsql_snapshot::Counts;
use hindsql_sql::TableName;
use hindsql_store::types::sql_name;
use hindsql_store::{quoted_name, quoted_text};

use crate::{Database, Result, Value};

/// How a snapshot knows that a row has changed.
#[derive(Debug, Clone)]
pub enum Strategy<'a> {
    /// This column is later than it was.
    Timestamp(&'a str),
    /// One of these columns differs.
    Check(&'a [&'a str]),
    /// Any column differs, but for these.
    CheckAllBut(&'a [&'a str]),
}

/// What a snapshot does with a key that the source no longer has.
#[derive(Debug, Clone, Copy)]
pub enum HardDeletes {
    /// Nothing.
    Ignore,
    /// Closes its version.
    Invalidate,
    /// Also opens a tombstone.
    NewRecord,
}

/// Made by [`Database::snapshot`].
///
/// ```
/// use hindsql::{Database, HardDeletes, Strategy};
///
/// # #[tokio::main]
/// # async fn main() -> hindsql::Result<()> {
/// let db = Database::in_memory(Default::default())?;
/// db.snapshot("history", &["id"], Strategy::Check(&["plan"]))
///     .hard_deletes(HardDeletes::Invalidate)
///     .create("SELECT 1 AS id, 'free' AS plan")
///     .await?;
/// let counts = db.refresh("history").from("SELECT 1 AS id, 'pro' AS plan").run().await?;
/// assert_eq!(counts.updated, 1);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct SnapshotBuilder {
    target: Target,
    options: Vec<String>,
    with_data: bool,
}

/// Made by [`Database::refresh`].
#[derive(Debug)]
#[must_use]
pub struct Refresh {
    target: Target,
    clauses: Vec<String>,
    values: Vec<Value>,
}

/// Made by [`Database::replacing_table`].
///
/// ```
/// use hindsql::arrow::datatypes::{DataType, Field, Schema};
///
/// # #[tokio::main]
/// # async fn main() -> hindsql::Result<()> {
/// let db = hindsql::Database::in_memory(Default::default())?;
/// let columns = ["id", "version"].map(|name| Field::new(name, DataType::Int64, false));
/// db.replacing_table("orders", &["id"]).version("version").create(&Schema::new(columns.to_vec())).await?;
/// let rows = db.sql("INSERT INTO orders VALUES (1, 1), (1, 2); FROM orders").await?;
/// assert_eq!(rows[0].num_rows(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct ReplacingBuilder {
    target: Target,
    key: String,
    /// The version's column, and then the marker's.
    arguments: Vec<String>,
}

#[derive(Debug)]
struct Target {
    database: Database,
    name: String,
    keeps_existing: bool,
}

impl Target {
    fn new(database: &Database, name: &str) -> Self {
        Self { database: database.clone(), name: name.to_owned(), keeps_existing: false }
    }

    fn sql(&self) -> Result<String> {
        let name = TableName::parse(&self.name)?.to_sql();
        Ok(if self.keeps_existing { format!("IF NOT EXISTS {name}") } else { name })
    }
}

fn listed(columns: &[&str], quote: fn(&str) -> String) -> String {
    columns.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ")
}

impl Database {
    /// Describes a snapshot. `name` is as in SQL, and each part of `key` is a column or an expression.
    pub fn snapshot(&self, name: &str, key: &[&str], strategy: Strategy) -> SnapshotBuilder {
        let list = |columns| format!("[{}]", listed(columns, quoted_text));
        let strategy = match strategy {
            Strategy::Timestamp(column) => {
                format!("'timestamp', updated_at = {}", quoted_text(column))
            }
            Strategy::Check(columns) => format!("'check', check_cols = {}", list(columns)),
            Strategy::CheckAllBut([]) => "'check', check_cols = 'all'".to_owned(),
            Strategy::CheckAllBut(columns) => {
                format!("'check', check_cols = 'all', exclude_cols = {}", list(columns))
            }
        };
        let options = vec![format!("unique_key = {}, strategy = {strategy}", list(key))];
        SnapshotBuilder { target: Target::new(self, name), options, with_data: true }
    }

    /// Describes a run of a snapshot: by default, of its stored query, now.
    pub fn refresh(&self, name: &str) -> Refresh {
        Refresh { target: Target::new(self, name), clauses: Vec::new(), values: Vec::new() }
    }

    /// Describes a table that keeps one row for each value of the columns in `key`.
    pub fn replacing_table(&self, name: &str, key: &[&str]) -> ReplacingBuilder {
        ReplacingBuilder {
            target: Target::new(self, name),
            key: listed(key, quoted_name),
            arguments: Vec::new(),
        }
    }
}

impl SnapshotBuilder {
    fn with(mut self, name: &str, value: &str) -> Self {
        self.options.push(format!("{name} = {value}"));
        self
    }

    /// By default they are ignored.
    pub fn hard_deletes(self, mode: HardDeletes) -> Self {
        let mode = match mode {
            HardDeletes::Ignore => "'ignore'",
            HardDeletes::Invalidate => "'invalidate'",
            HardDeletes::NewRecord => "'new_record'",
        };
        self.with("hard_deletes", mode)
    }

    /// Under a checking strategy, dates versions by this column rather than by the run.
    pub fn updated_at(self, column: &str) -> Self {
        self.with("updated_at", &quoted_text(column))
    }

    /// Keeps these columns current on the open version.
    pub fn overwrite(self, columns: &[&str]) -> Self {
        self.with("overwrite_cols", &format!("[{}]", listed(columns, quoted_text)))
    }

    /// Ends open versions at this time, rather than at NULL.
    pub fn valid_to_current(self, end: NaiveDateTime) -> Self {
        self.with("dbt_valid_to_current", &format!("'{end}'"))
    }

    /// Refuses a run that would delete more than this share of the keys.
    pub fn max_deleted_fraction(self, share: f64) -> Self {
        self.with("max_deleted_fraction", &share.to_string())
    }

    /// Leaves the first run for later.
    pub fn with_no_data(self) -> Self {
        Self { with_data: false, ..self }
    }

    /// Does nothing if the name is taken.
    pub fn if_not_exists(mut self) -> Self {
        self.target.keeps_existing = true;
        self
    }

    /// Creates it, with `query` as its source.
    pub async fn create(self, query: &str) -> Result<()> {
        let (name, options) = (self.target.sql()?, self.options.join(", "));
        let end = if self.with_data { "" } else { "WITH NO DATA" };
        self.target
            .database
            .sql(&format!("CREATE SNAPSHOT {name} WITH ({options}) AS {query}\n{end}"))
            .await
            .map(drop)
    }
}

impl Refresh {
    fn with(mut self, clause: String) -> Self {
        self.clauses.push(clause);
        self
    }

    /// Takes the rows of this query.
    pub fn from(self, query: &str) -> Self {
        self.with(format!("FROM ({query}\n)"))
    }

    /// Takes the rows of this query as events, of which those that meet `delete_when` are deletes.
    pub fn from_changes(self, query: &str, delete_when: Option<&str>) -> Self {
        let deletes = delete_when.map(|condition| format!("DELETE WHEN ({condition}\n)"));
        self.with(format!("FROM CHANGES ({query}\n) {}", deletes.unwrap_or_default()))
    }

    /// Gives the query's next parameter its value.
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// The run's time, in UTC.
    pub fn at(self, time: NaiveDateTime) -> Self {
        self.with(format!("AT '{time}'"))
    }

    /// Counts, and writes nothing.
    pub fn dry_run(self) -> Self {
        self.with("DRY RUN".to_owned())
    }

    /// Takes the run.
    pub async fn run(self) -> Result<Counts> {
        let sql = format!("REFRESH SNAPSHOT {} {}", self.target.sql()?, self.clauses.join(" "));
        let row = self.target.database.sql(&sql).bind_all(self.values).await?;
        let count = |name| {
            Some(row.first()?.column_by_name(name)?.as_primitive_opt::<UInt64Type>()?.value(0))
        };
        let [inserted, updated, deleted, unchanged] =
            ["inserted", "updated", "deleted", "unchanged"].map(|name| count(name).unwrap_or(0));
        Ok(Counts { inserted, updated, deleted, unchanged })
    }
}

impl ReplacingBuilder {
    /// The row in which this column is highest wins. Without one, the last written does.
    pub fn version(self, column: &str) -> Self {
        Self { arguments: vec![quoted_name(column)], ..self }
    }

    /// The same, and a row in which `is_deleted` is 1 deletes its key.
    pub fn version_and_marker(self, version: &str, is_deleted: &str) -> Self {
        Self { arguments: [version, is_deleted].map(quoted_name).into(), ..self }
    }

    /// Does nothing if the name is taken.
    pub fn if_not_exists(mut self) -> Self {
        self.target.keeps_existing = true;
        self
    }

    /// Creates it, empty.
    pub async fn create(self, columns: &Schema) -> Result<()> {
        let column = |field: &datafusion::arrow::datatypes::FieldRef| {
            let (name, null) =
                (quoted_name(field.name()), if field.is_nullable() { "NULL" } else { "NOT NULL" });
            Ok(format!(
                "{name} {} {null}",
                sql_name(&hindsql_store::types::logical(field.data_type())?)
            ))
        };
        let columns = columns.fields().iter().map(column).collect::<Result<Vec<_>>>()?.join(", ");
        let (name, arguments, key) = (self.target.sql()?, self.arguments.join(", "), self.key);
        let sql = format!(
            "CREATE TABLE {name} ({columns}) ENGINE = ReplacingMergeTree({arguments}) ORDER BY ({key})"
        );
        self.target.database.sql(&sql).await.map(drop)
    }
}
