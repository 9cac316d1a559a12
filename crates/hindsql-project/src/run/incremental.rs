//! Models that add to their table: `incremental` and `replacing`.
//!
//! The query runs once, into a temporary table. One statement then applies those rows, so that even
//! `delete+insert` is one commit.

use hindsql::{Built, ColumnType, Kind, TableName};
use hindsql_jinja::{dict, from_json};
use hindsql_selector::Node;

use super::columns::{OnSchemaChange, is_same};
use super::job::Job;
use super::staleness::Recipe;
use crate::connection::Connection;
use crate::context::{Relation, columns_value};
use crate::data;
use crate::error::{Result, refuse};
use crate::settings::Defined;
use crate::sql::{joined, quoted};

const NEW_ROWS: &str = "temp.main.\"#new rows\"";

fn new_rows() -> TableName {
    let [database, schema] = [TableName::TEMPORARY, "main"].map(|part| Some(part.to_owned()));
    TableName { database, schema, table: "#new rows".to_owned() }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Strategy {
    Append,
    DeleteInsert,
    Merge,
    Replace,
    Macro,
}

/// An accumulating model's config, checked.
pub(super) struct Rules {
    strategy: Strategy,
    /// Columns or expressions.
    key: Vec<String>,
    predicates: Vec<String>,
    on_schema_change: OnSchemaChange,
}

impl Rules {
    pub fn of(node: &Node) -> Result<Self> {
        let either = |names: [&str; 2]| {
            names
                .map(|name| data::texts(node.setting(name)))
                .into_iter()
                .find(|found| !found.is_empty())
        };
        let is_replacing = node.setting("materialized") == "replacing";
        let mut key =
            either(["unique_key", if is_replacing { "order_by" } else { "" }]).unwrap_or_default();
        // 'a, b' is a common way to write a list.
        if let [lone] = &key[..]
            && !lone.contains(['(', '\'', '['])
        {
            key = lone
                .split(',')
                .map(|part| part.trim().to_owned())
                .filter(|part| !part.is_empty())
                .collect();
        }
        let strategy = match node.setting("incremental_strategy").as_str().unwrap_or("default") {
            _ if is_replacing && key.is_empty() => {
                refuse!("a replacing model needs unique_key: the columns that identify a row")
            }
            _ if is_replacing => Strategy::Replace,
            "append" => Strategy::Append,
            "default" | "delete+insert" | "merge" if key.is_empty() => Strategy::Append,
            "default" | "delete+insert" => Strategy::DeleteInsert,
            "merge" => Strategy::Merge,
            _ => Strategy::Macro,
        };
        let on_schema_change = OnSchemaChange::of(node)?;
        let unknown = [
            "merge_clauses",
            "merge_update_set_expressions",
            "merge_on_using_columns",
            "merge_returning_columns",
        ];
        if let Some(name) = unknown.into_iter().find(|name| data::is_true(node.setting(name))) {
            refuse!("{name} is not supported");
        }
        if data::is_true(node.setting("merge_update_columns"))
            && data::is_true(node.setting("merge_exclude_columns"))
        {
            refuse!("there are both merge_update_columns and merge_exclude_columns; keep one");
        }
        let predicates = either(["predicates", "incremental_predicates"]).unwrap_or_default();
        Ok(Self { strategy, key, predicates, on_schema_change })
    }

    fn conditions(&self, on_keys: impl Iterator<Item = String>) -> String {
        on_keys
            .chain(self.predicates.iter().map(|predicate| format!("({predicate})")))
            .collect::<Vec<_>>()
            .join(" and ")
    }
}

impl Job<'_> {
    pub fn accumulate(&self, mut recipe: Recipe) -> Result<Built> {
        let (rules, contract, target) = (Rules::of(self.node)?, self.contract()?, self.target());
        if rules.strategy == Strategy::Macro {
            self.strategy_macro()?;
        }
        let existing = self.existing.as_ref().filter(|_| self.adds);
        let Some(existing) = existing else {
            let (definition, engine) = match rules.strategy {
                Strategy::Replace => ("", format!(" engine = {}", self.engine(&rules)?)),
                _ => (contract.definition.as_str(), String::new()),
            };
            recipe.is_first = true;
            return self.commit(
                &format!(
                    "create or replace table {target}{definition}{engine} as\n{}",
                    contract.query
                ),
                &recipe,
            );
        };
        self.check_kind(&rules, existing)?;
        let count = self
            .execute(&format!("create or replace temp table \"#new rows\" as\n{}", contract.query))?
            .rows;
        let changes = rules.on_schema_change.changes(
            existing.columns(),
            self.connection.relation(&new_rows())?.map(|found| found.columns()).unwrap_or_default(),
        )?;
        let alter = |changes: &[String]| match changes {
            [] => Ok(()),
            _ => self.execute(&format!("alter table {target} {}", changes.join(", "))).map(drop),
        };
        let repeats = self.repeats(&rules, (count > 0).then_some(NEW_ROWS), &self.connection)?;
        let converts =
            (changes.converts && count > 0).then_some("its columns' types are not its table's");
        recipe.repeats = repeats.or(converts).map(str::to_owned);
        let columns: Vec<_> = changes.written.iter().map(|column| column.name.clone()).collect();
        let names = joined(&columns, |name| quoted(name));
        let statement = match rules.strategy {
            Strategy::Macro => self.by_macro(&rules, changes.written)?,
            Strategy::DeleteInsert if count > 0 => self.delete_insert(&rules, &columns),
            Strategy::Merge if count > 0 => self.merge(&rules, &columns),
            _ => format!("insert into {target} ({names}) select {names} from {NEW_ROWS}"),
        };
        alter(&changes.before)?;
        let changed = match rules.strategy {
            Strategy::Macro => self.execute(&statement).map(|_| true)?,
            _ => self.commit(&statement, &recipe)?.changed,
        };
        alter(&changes.after)?;
        Ok(Built { rows: count, changed })
    }

    fn strategy_macro(&self) -> Result<&Defined> {
        let name = data::text(self.node.setting("incremental_strategy"));
        match self
            .run
            .settings()
            .macros
            .anywhere(&self.node.package_name, &format!("get_incremental_{name}_sql"))
        {
            Some(found) => Ok(found),
            None => refuse!(
                "incremental_strategy must be append, merge, delete+insert or one with a macro, not {name}"
            ),
        }
    }

    /// The statements of a strategy that is the project's own.
    fn by_macro(&self, rules: &Rules, columns: Vec<ColumnType>) -> Result<String> {
        let arguments = dict([
            ("target_relation", Relation::new(self.name.clone()).into()),
            ("temp_relation", Relation::new(new_rows()).into()),
            ("unique_key", from_json(self.node.setting("unique_key"))),
            ("dest_columns", columns_value(columns)),
            ("incremental_predicates", from_json(&rules.predicates.clone().into())),
        ]);
        Ok(hindsql_jinja::text(&self.scope.call(self.strategy_macro()?, &[arguments])?))
    }

    fn engine(&self, rules: &Rules) -> Result<String> {
        let [version, marker] =
            ["version", "is_deleted"].map(|name| self.node.setting(name).as_str());
        if version.is_none() && marker.is_some() {
            refuse!("is_deleted needs a version column too");
        }
        Ok(format!(
            "ReplacingMergeTree({}) order by ({})",
            joined(version.into_iter().chain(marker), quoted),
            rules.key.join(", ")
        ))
    }

    /// Rows kept under one rule must not be merged under another.
    fn check_kind(&self, rules: &Rules, existing: &hindsql::Relation) -> Result<()> {
        let is_replacing = rules.strategy == Strategy::Replace;
        let is_alike = existing.replacing.as_ref().map_or(!is_replacing, |engine| {
            let bare = |parts: &[String]| parts.concat().replace([' ', '"'], "").to_lowercase();
            let same_column = |stored: &Option<String>, name| {
                is_same(
                    stored.as_deref().unwrap_or(""),
                    self.node.setting(name).as_str().unwrap_or(""),
                )
            };
            is_replacing
                && bare(&engine.key) == bare(&rules.key)
                && same_column(&engine.version, "version")
                && same_column(&engine.marker, "is_deleted")
        });
        if !is_alike {
            let was = if existing.kind == Kind::Replacing {
                "a replacing table with other rules"
            } else {
                "a plain table"
            };
            refuse!("{} is {was}; --full-refresh rebuilds it", self.name);
        }
        Ok(())
    }

    /// Why applying the rows of the table `rows` a second time would add some, or fail.
    pub fn repeats(
        &self,
        rules: &Rules,
        rows: Option<&str>,
        connection: &Connection,
    ) -> Result<Option<&'static str>> {
        let has_condition = data::is_true(self.node.setting("merge_update_condition"));
        Ok(match (rules.strategy, rows) {
            (Strategy::Append, _) if rules.key.is_empty() => {
                Some("it is incremental, with no unique_key")
            }
            (Strategy::Append, _) => Some("it appends"),
            (Strategy::Macro, _) => Some("its strategy is a macro"),
            (Strategy::Replace, _) | (_, None) => None,
            _ if !rules.predicates.is_empty() || has_condition => {
                Some("its merge has conditions of its own")
            }
            (strategy, Some(rows)) => {
                let finds_rows = |query: String| {
                    Ok::<_, crate::Error>(connection.run(&format!("{query} limit 1"))?.rows > 0)
                };
                let is_null = rules
                    .key
                    .iter()
                    .map(|part| format!("({part}) is null"))
                    .collect::<Vec<_>>()
                    .join(" or ");
                if finds_rows(format!("select 1 from {rows} where {is_null}"))? {
                    return Ok(Some("its unique_key has NULLs, which match nothing"));
                }
                let is_twice = format!(
                    "select 1 from {rows} group by {} having count(*) > 1",
                    rules.key.join(", ")
                );
                (strategy == Strategy::Merge && finds_rows(is_twice)?)
                    .then_some("its unique_key is not unique")
            }
        })
    }

    /// The source has a row for each key, which deletes, and the new rows, which match nothing.
    /// Its columns are renamed so that the names in a key or a predicate mean the table's.
    fn delete_insert(&self, rules: &Rules, columns: &[String]) -> String {
        let keys =
            joined(rules.key.iter().enumerate(), |(at, part)| format!("({part}) as \"#key {at}\""));
        let values = joined(columns.iter().enumerate(), |(at, name)| {
            format!("{} as \"#{at}\"", quoted(name))
        });
        let on = rules.conditions(
            rules.key.iter().enumerate().map(|(at, part)| format!("({part}) = \"#key {at}\"")),
        );
        format!(
            "merge into {} as DBT_INCREMENTAL_TARGET using (select distinct {keys}, false as \"#is new\" from {NEW_ROWS} \
             union all by name select {values}, true as \"#is new\" from {NEW_ROWS}) as changes on {on} \
             when matched then delete when not matched and \"#is new\" then insert ({}) values ({})",
            self.target(),
            joined(columns, |name| quoted(name)),
            joined(0..columns.len(), |at| format!("\"#{at}\"")),
        )
    }

    fn merge(&self, rules: &Rules, columns: &[String]) -> String {
        let [only, except] = ["merge_update_columns", "merge_exclude_columns"]
            .map(|name| data::texts(self.node.setting(name)));
        let is_among =
            |names: &[String], name: &str| names.iter().any(|other| is_same(other, name));
        let updated: Vec<_> = match only.is_empty() {
            true => columns
                .iter()
                .filter(|name| !is_among(&except, name))
                .map(|name| quoted(name))
                .collect(),
            false => only.iter().map(|name| quoted(name.trim_matches('"'))).collect(),
        };
        let when = |name| {
            self.node
                .setting(name)
                .as_str()
                .map(|condition| format!(" and ({condition})"))
                .unwrap_or_default()
        };
        let on = rules.conditions(
            rules
                .key
                .iter()
                .map(|part| format!("DBT_INTERNAL_SOURCE.{part} = DBT_INTERNAL_DEST.{part}")),
        );
        format!(
            "merge into {} as DBT_INTERNAL_DEST using {NEW_ROWS} as DBT_INTERNAL_SOURCE on {on} \
             when matched{} then update set {} when not matched{} then insert ({}) values ({})",
            self.target(),
            when("merge_update_condition"),
            joined(&updated, |name| format!("{name} = DBT_INTERNAL_SOURCE.{name}")),
            when("merge_insert_condition"),
            joined(columns, |name| quoted(name)),
            joined(columns, |name| format!("DBT_INTERNAL_SOURCE.{}", quoted(name))),
        )
    }
}
