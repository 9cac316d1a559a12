//! The schema `system`: the database's own state, in tables named as ClickHouse's are. A *part* is
//! a data file.

mod information_schema;
mod query_log;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::plan_err;
use datafusion::error::Result;
use hindsql_sql::Engine;
use hindsql_store::{DataFile, FileChanges, Index, Kind, OPTIMIZE, same_name, suggest};
pub use query_log::Progress;
pub(crate) use query_log::{Meter, QueryLog, Recording};

use crate::catalog::{Catalog, Entry};
use crate::engine;
use crate::report::Report;

const SCHEMA: &str = "system";
const TABLES: [&str; 5] = ["merge_tree_settings", "part_log", "parts", "query_log", "tables"];

/// Whether `schema` is one of the database's own, which can only be queried.
pub(crate) fn is_own(schema: &str) -> bool {
    same_name(schema, SCHEMA) || same_name(schema, information_schema::SCHEMA)
}

/// The rows of a table in such a schema as they are now.
pub(crate) async fn table(catalog: &Catalog, schema: &str, name: &str) -> Result<RecordBatch> {
    if same_name(schema, information_schema::SCHEMA) {
        return information_schema::table(catalog, name).await;
    }
    match name.to_lowercase().as_str() {
        "tables" => tables(catalog).await,
        "parts" => parts(catalog).await,
        "part_log" => part_log(catalog).await,
        "query_log" => catalog.query_log().report(),
        "merge_tree_settings" => Report::of(&engine::SETTINGS)
            .text("name", |[name, ..]| name)
            .text("value", |[_, value, _]| value)
            .text("description", |[.., description]| description)
            .finish(),
        _ => plan_err!("there is no table {SCHEMA}.{name}; {}", suggest(name, TABLES)),
    }
}

/// Starts a report on things that each belong to a table, with that table's names.
fn by_table<'a, T>(
    catalog: &Catalog,
    items: &'a [(&'a (String, Entry), T)],
    table_column: &'static str,
) -> Report<'a, (&'a (String, Entry), T)> {
    Report::of(items)
        .text("database", |_| catalog.name())
        .text("schema", |((schema, _), _)| schema)
        .text(table_column, |((_, entry), _)| &entry.state.name)
}

async fn tables(catalog: &Catalog) -> Result<RecordBatch> {
    let all = catalog.everything().await?;
    let tables = all.iter().map(|table| Ok((table, engine::of(&table.1.state)?)));
    let tables = tables.collect::<Result<Vec<_>>>()?;
    type Row<'a> = (&'a (String, Entry), Option<Engine>);
    let clause = |text: fn(&Engine) -> String| {
        move |(_, engine): &Row| engine.as_ref().map(text).unwrap_or_default()
    };
    let total = |count: fn(&DataFile) -> u64| {
        move |((_, entry), _): &Row| {
            (entry.state.kind != Kind::View)
                .then(|| entry.state.files.iter().map(|file| count(file)).sum())
        }
    };
    by_table(catalog, &tables, "name")
        .text("engine", |((_, entry), engine)| match (entry.state.kind, engine) {
            (_, Some(engine)) => engine::name(engine),
            (Kind::Replacing, _) => "ReplacingMergeTree",
            (Kind::Snapshot, _) => "Snapshot",
            (Kind::View, _) => "View",
            (Kind::Table | Kind::Dropped, _) => "Table",
        })
        .text("sorting_key", clause(|engine| engine.order_by.join(", ")))
        .text("primary_key", |((_, entry), engine)| match engine {
            Some(engine) if engine.primary_key.is_empty() => engine.order_by.join(", "),
            Some(engine) => engine.primary_key.join(", "),
            None => {
                let key = entry.state.indexes().into_iter().flatten().find(Index::is_primary);
                key.map(|key| key.columns.join(", ")).unwrap_or_default()
            }
        })
        .text("partition_key", clause(|engine| engine.partition_by.join(", ")))
        .text("version_column", clause(|engine| engine.version.clone().unwrap_or_default()))
        .text("marker_column", clause(|engine| engine.marker.clone().unwrap_or_default()))
        .text(
            "settings",
            clause(|engine| {
                engine
                    .settings
                    .iter()
                    .map(|(name, value)| format!("{name} = {value}"))
                    .collect::<Vec<_>>()
                    .join(", ")
            }),
        )
        .text("comment", clause(|engine| engine.comment.clone().unwrap_or_default()))
        .count("total_rows", total(|file| if file.is_private() { 0 } else { file.live_rows() }))
        .count("dead_rows", total(DataFile::dead_rows))
        .count("tombstones", total(|file| if file.is_private() { file.live_rows() } else { 0 }))
        .count("total_bytes", total(DataFile::bytes))
        .count("active_parts", total(|_| 1))
        .count("version", |((_, entry), _)| entry.state.version)
        .finish()
}

async fn parts(catalog: &Catalog) -> Result<RecordBatch> {
    let all = catalog.everything().await?;
    let parts: Vec<_> = all
        .iter()
        .flat_map(|table| table.1.state.files.iter().map(move |file| (table, file)))
        .collect();
    by_table(catalog, &parts, "table")
        .text("name", |(_, file)| file.path())
        .text("part_type", |(_, file)| file.group().name().unwrap_or("rows").to_owned())
        .text("run", |(_, file)| file.run().unwrap_or_default())
        .flag("active", |_| true)
        .count("rows", |(_, file)| file.stored_rows())
        .count("live_rows", |(_, file)| file.live_rows())
        .count("dead_rows", |(_, file)| file.dead_rows())
        .count("bytes_on_disk", |(_, file)| file.bytes())
        .time("modification_time", |(_, file)| file.written())
        .finish()
}

/// What one commit did to one part.
struct Event<'a> {
    kind: &'static str,
    changes: &'a FileChanges,
    part: &'a DataFile,
}

impl<'a> Event<'a> {
    const MERGE: &'static str = "MergeParts";

    fn all(changes: &'a FileChanges) -> impl Iterator<Item = Self> {
        let added = match changes.commit.operation.as_str() {
            OPTIMIZE => Self::MERGE,
            "UPDATE" | "ALTER TABLE" => "MutatePart",
            _ => "NewPart",
        };
        let events = |kind, parts: &'a [Arc<DataFile>]| {
            parts.iter().map(move |part| Self { kind, changes, part })
        };
        events(added, &changes.added).chain(events("RemovePart", &changes.removed))
    }

    fn merge(&self) -> Option<&'a FileChanges> {
        (self.kind == Self::MERGE).then_some(self.changes)
    }
}

async fn part_log(catalog: &Catalog) -> Result<RecordBatch> {
    let (all, mut logs) = (catalog.everything().await?, Vec::new());
    for (_, Entry { table, state }) in &all {
        logs.push(table.file_changes(state).await?);
    }
    let events = all
        .iter()
        .zip(&logs)
        .flat_map(|(table, log)| log.iter().flat_map(Event::all).map(move |event| (table, event)));
    let events: Vec<_> = events.collect();
    by_table(catalog, &events, "table")
        .time("event_time", |(_, event)| event.changes.commit.time)
        .text("event_type", |(_, event)| event.kind)
        .text("part_name", |(_, event)| event.part.path())
        .count("rows", |(_, event)| event.part.stored_rows())
        .count("size_in_bytes", |(_, event)| event.part.bytes())
        .text("merge_reason", |(_, event)| {
            event
                .merge()
                .and_then(|merge| merge.commit.parameters.get("reason"))
                .map_or("", String::as_str)
        })
        .texts("merged_from", |(_, event)| {
            let inputs = event.merge().into_iter().flat_map(|merge| &merge.removed);
            inputs
                .filter(|input| input.group() == event.part.group())
                .map(|input| input.path())
                .collect()
        })
        .count("version", |(_, event)| event.changes.commit.version)
        .finish()
}
