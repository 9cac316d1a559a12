//! `on_schema_change`: a table's columns following its model's.
//!
//! Columns are added and retyped before the new rows are applied, and dropped only after, so that a
//! run that fails loses none.

use hindsql::ColumnType;
use hindsql_selector::Node;

use crate::error::{Result, refuse};
use crate::sql::{joined, quoted};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OnSchemaChange {
    Ignore,
    Fail,
    AppendNew,
    SyncAll,
}

/// What follows `ALTER TABLE`, and what to write in between.
#[derive(Default)]
pub(super) struct Changes {
    pub before: Vec<String>,
    pub written: Vec<ColumnType>,
    pub after: Vec<String>,
    /// Whether values are converted on their way in, and so may no longer equal the query's.
    pub converts: bool,
}

pub(super) fn is_same(name: &str, other: &str) -> bool {
    name.trim_matches('"').to_lowercase() == other.trim_matches('"').to_lowercase()
}

impl OnSchemaChange {
    pub fn of(node: &Node) -> Result<Self> {
        Ok(match node.setting("on_schema_change").as_str().unwrap_or("ignore") {
            "ignore" => Self::Ignore,
            "fail" => Self::Fail,
            "append_new_columns" => Self::AppendNew,
            "sync_all_columns" => Self::SyncAll,
            other => refuse!(
                "on_schema_change must be ignore, fail, append_new_columns or sync_all_columns, not {other}"
            ),
        })
    }

    /// How a table with the columns `stored` takes rows with those in `new`.
    pub fn changes(self, stored: Vec<ColumnType>, new: Vec<ColumnType>) -> Result<Changes> {
        let find = |among: &[ColumnType], column: &ColumnType| {
            among.iter().position(|other| is_same(&other.name, &column.name))
        };
        let added: Vec<_> = new.iter().filter(|column| find(&stored, column).is_none()).collect();
        let gone: Vec<_> = stored.iter().filter(|column| find(&new, column).is_none()).collect();
        let retyped: Vec<_> = new
            .iter()
            .filter(|column| {
                find(&stored, column).is_some_and(|at| stored[at].data_type != column.data_type)
            })
            .collect();
        let listed = |what, columns: &[&ColumnType]| {
            (!columns.is_empty())
                .then(|| format!("{what}: {}", joined(columns, |column| column.name.clone())))
        };
        let differences: Vec<_> =
            [listed("new", &added), listed("gone", &gone), listed("of another type", &retyped)]
                .into_iter()
                .flatten()
                .collect();
        let mut changes = Changes {
            converts: self != Self::SyncAll && !retyped.is_empty(),
            ..Changes::default()
        };
        match self {
            Self::Ignore if gone.is_empty() => return Ok(Changes { written: stored, ..changes }),
            Self::Ignore | Self::Fail if !differences.is_empty() => refuse!(
                "the query's columns are not the table's ({}); set on_schema_change to append_new_columns or sync_all_columns, or use --full-refresh",
                differences.join("; ")
            ),
            _ => {
                changes.before.extend(added.iter().map(|column| {
                    format!("add column {} {}", quoted(&column.name), column.data_type)
                }))
            }
        }
        if self == Self::SyncAll {
            changes.before.extend(retyped.iter().map(|column| {
                format!("alter column {} type {}", quoted(&column.name), column.data_type)
            }));
            changes
                .after
                .extend(gone.iter().map(|column| format!("drop column {}", quoted(&column.name))));
        }
        Ok(Changes { written: new, ..changes })
    }
}
