//! Sources: tables that the project reads, or files in their place.

use std::sync::Arc;

use hindsql_selector::{Fields, Node, ResourceType};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::generic_tests::Subject;
use super::nodes::{named, set};
use super::properties::{Entry, describe_columns, meta_of, tags_of, tests_of};
use super::{Body, Code, Parsed, config};
use crate::error::{Error, Result, refuse};
use crate::settings::Settings;
use crate::yaml::Yaml;
use crate::{data, sql};

/// The tables of a source, and their tests.
pub(super) fn parse(settings: &Arc<Settings>, entry: &Entry, all: &[Entry]) -> Result<Vec<Parsed>> {
    if entry.section != "sources" || entry.yaml.get("overrides").is_some() {
        return Ok(Vec::new());
    }
    let overrides = |other: &&Entry| {
        other.name == entry.name
            && other.yaml.text("overrides").as_ref() == Some(&entry.package.name)
    };
    let replacement =
        all.iter().filter(|_| entry.package.name != settings.root().name).find(overrides);
    let source = entry.yaml.overlaid(replacement.map(|other| &other.yaml));
    let mut parsed = Vec::new();
    for table in entry.yaml.list("tables")? {
        let name = table.name()?;
        let others = replacement.map_or(Ok(&[][..]), |other| other.yaml.list("tables"))?;
        let table =
            table.overlaid(others.iter().find(|other| other.text("name").as_ref() == Some(&name)));
        let node = table_node(settings, entry, &source, &table)
            .map_err(|cause| cause.or_at(&table.origin))?;
        let subject = Subject {
            entry,
            name: format!("{}_{name}", entry.name),
            reference: format!("source('{}', '{name}')", entry.name),
            tags: [&source, &table]
                .into_iter()
                .flat_map(|owner| data::texts(&owner.json("tags")))
                .collect(),
            quotes_columns: data::is_true(&node.detail("quoting")["column"]),
        };
        parsed.extend(subject.parse_all(
            settings,
            table.list("columns")?.iter().collect(),
            tests_of(&table)?,
        )?);
        parsed.push(Parsed {
            node,
            code: Code::new(Body::None, table.origin.clone()),
            references: Vec::new(),
        });
    }
    Ok(parsed)
}

/// Each place's rule over the one before; `freshness: null` takes the rule away.
fn freshness(places: &[&Yaml]) -> Option<Value> {
    let mut rule = None;
    for written in places.iter().filter_map(|place| place.written("freshness")) {
        let mut merged =
            data::fields(rule.filter(Value::is_object).unwrap_or_else(config::blank_freshness));
        merged.extend(data::fields(written.to_json()));
        rule = Some(if written.is_null() { Value::Null } else { merged.into() });
    }
    rule
}

fn table_node(settings: &Settings, entry: &Entry, source: &Yaml, table: &Yaml) -> Result<Node> {
    let (name, file) = (table.name()?, entry.file);
    let mut node =
        named(entry.package, &file.original, ResourceType::Source, &file.relative, &entry.name);
    node.unique_id = format!("{}.{name}", node.unique_id);
    node.fqn.push(name.clone());
    (node.name, node.path) = (name, file.original.clone());

    let places: Vec<_> = [Some(source), source.get("config"), Some(table), table.get("config")]
        .into_iter()
        .flatten()
        .collect();
    let mut own: Fields =
        [source, table].into_iter().flat_map(|owner| data::fields(owner.json("config"))).collect();
    own.extend(freshness(&places).map(|rule| ("freshness".to_owned(), rule)));
    // The nearest place that says how to find the time decides, whichever way it says.
    const WAYS: [&str; 2] = ["loaded_at_field", "loaded_at_query"];
    let nearest = places.iter().rev().find(|place| {
        WAYS.iter().any(|way| {
            place.get(way).is_some()
                || (std::ptr::eq(**place, table) && place.written(way).is_some())
        })
    });
    own.extend(
        nearest.into_iter().flat_map(|place| WAYS.map(|way| (way.to_owned(), place.json(way)))),
    );
    let mut tags = [tags_of(source), tags_of(table)].concat();
    tags.sort();
    tags.dedup();
    own.extend(data::fields(json!({"tags": tags, "meta": Fields::from_iter(meta_of(source).into_iter().chain(meta_of(table)))})));
    config::begin(&mut node, entry.package);
    config::add(&mut node, own.clone(), own);
    config::end(&mut node, settings);

    let quoting: Fields =
        [source, table].into_iter().flat_map(|owner| data::fields(owner.json("quoting"))).collect();
    let details = json!({
        "database": source.text("database").unwrap_or_else(|| settings.target.database.clone()),
        "schema": source.text("schema").unwrap_or_else(|| entry.name.clone()),
        "identifier": table.text("identifier").unwrap_or_else(|| node.name.clone()),
        "unrendered_database": entry.written().text("database"), "unrendered_schema": entry.written().text("schema"),
        "source_name": entry.name, "source_description": source.text("description").unwrap_or_default(),
        "description": table.text("description").unwrap_or_default(), "loader": source.text("loader").unwrap_or_default(),
        "quoting": quoting, "external": table.json("external"), "source_meta": meta_of(source),
        "columns": describe_columns(table.list("columns")?)?, "freshness": node.setting("freshness"),
        "loaded_at_field": node.setting("loaded_at_field"), "loaded_at_query": node.setting("loaded_at_query"),
    });
    set(&mut node, details);
    let relation = if reads_files(&node) { files(&node)? } else { sql::name_of(&node).to_sql() };
    node.details.insert("relation_name".into(), relation.into());
    Ok(node)
}

/// dbt-duckdb takes a source's options from its config or its `meta`.
fn option<'a>(source: &'a Node, name: &str) -> Option<&'a Value> {
    [source.setting(name), &source.setting("meta")[name]].into_iter().find(|value| !value.is_null())
}

/// Whether the source's `relation_name` is SQL that reads files.
pub(crate) fn reads_files(source: &Node) -> bool {
    option(source, "external_location").is_some()
}

/// `external_location` with its blanks filled in: a path, or a call such as `read_csv(...)`.
fn files(source: &Node) -> Result<String> {
    let text_of = |name| option(source, name).map(data::text);
    let blank = match text_of("formatter").as_deref() {
        None | Some("newstyle") => r"\{(\{)|\}(\})|\{(\w+)\}",
        Some("oldstyle") => r"%(%)|%\((\w+)\)s",
        Some("template") => r"\$(\$)|\$\{(\w+)\}|\$(\w+)",
        Some(other) => refuse!("formatter must be newstyle, oldstyle or template, not {other}"),
    };
    let mut unknown = None;
    let fill = |found: &Captures| {
        let name = found.iter().skip(1).flatten().next().map_or("", |name| name.as_str());
        let value = match name {
            "{" | "}" | "%" | "$" => Some(name.to_owned()),
            _ if let Some(value) = option(source, name) => Some(data::text(value)),
            "name" => Some(source.name.clone()),
            _ => source.text(name).map(str::to_owned),
        };
        unknown = unknown.take().or(value.is_none().then(|| name.to_owned()));
        value.unwrap_or_default()
    };
    let (blank, template) = (
        Regex::new(blank).map_err(|cause| Error::new(cause.to_string()))?,
        text_of("external_location").unwrap_or_default(),
    );
    let location = blank.replace_all(&template, fill);
    if let Some(name) = unknown {
        refuse!(
            "external_location has a blank for {name}, which is not the table's name, identifier or schema, nor in its meta"
        );
    }
    // A file's name may hold brackets too.
    let is_sql = template.starts_with('\'')
        || (template.contains('(') && template.trim_end().ends_with(')'));
    Ok(if is_sql { location.into_owned() } else { sql::literal(&location) })
}
