//! The nodes that are declared and never run: exposures, unit tests, and the semantic layer's.
//! They load so that selectors, and `graph`, see them as in dbt.

use std::sync::Arc;

use foldhash::HashMap;
use hindsql_selector::{Fields, ResourceType};
use serde_json::json;

use super::nodes::{named, set};
use super::properties::Entry;
use super::{Body, Code, Parsed, config};
use crate::context::{Reference, Scope};
use crate::data;
use crate::error::Result;
use crate::settings::Settings;
use crate::yaml::Yaml;

pub(super) fn groups(entries: &[Entry]) -> Result<Fields> {
    let describe = |entry: &Entry| {
        let id = format!("group.{}.{}", entry.package.name, entry.name);
        let group = json!({
            "name": entry.name, "resource_type": "group", "package_name": entry.package.name, "unique_id": id,
            "path": entry.file.relative, "original_file_path": entry.file.original,
            "owner": data::fields(entry.yaml.json("owner")),
        });
        Ok((id, group))
    };
    entries.iter().filter(|entry| entry.section == "groups").map(describe).collect()
}

fn declare(
    settings: &Settings,
    entry: &Entry,
    kind: ResourceType,
    name: &str,
    yaml: &Yaml,
) -> Parsed {
    let mut node = named(entry.package, &entry.file.original, kind, &entry.file.relative, name);
    let mut written = data::fields(yaml.to_json());
    let own = data::fields(written.shift_remove("config").unwrap_or_default());
    node.tags = written.shift_remove("tags").map(|tags| data::texts(&tags)).unwrap_or_default();
    written.retain(|key, _| !["name", "depends_on"].contains(&key.as_str()));
    set(&mut node, json!({"description": ""}));
    node.details.extend(written);
    config::begin(&mut node, entry.package);
    config::merge(
        &mut node.config,
        yaml.get("meta").map(|meta| ("meta".to_owned(), meta.to_json())),
    );
    config::add(&mut node, own.clone(), own);
    config::end(&mut node, settings);
    Parsed { node, code: Code::new(Body::None, yaml.origin.clone()), references: Vec::new() }
}

/// Evaluates calls such as `ref('orders')`. Gives the names passed to `metric`.
fn follow(settings: &Arc<Settings>, parsed: &mut Parsed, calls: &[Yaml]) -> Result<Vec<String>> {
    let scope = Scope::new(settings, Arc::new(parsed.node.clone()), None);
    scope.give(
        "metric",
        hindsql_jinja::function(|args| Ok(args.last().cloned().unwrap_or_default())),
    );
    let mut metrics = Vec::new();
    for call in calls {
        let text = data::text(&call.to_json());
        let result = scope.render(&format!("{{{{ {text} }}}}"), &call.origin)?;
        metrics.extend(text.trim_start().starts_with("metric").then_some(result));
    }
    parsed.references = scope.take_found().references;
    Ok(metrics)
}

fn of_model(name: String, version: serde_json::Value) -> Vec<Reference> {
    vec![Reference::Node { package: None, name, version }]
}

/// One for each version of the model that it tests.
fn unit_tests(settings: &Settings, entry: &Entry, entries: &[Entry]) -> Result<Vec<Parsed>> {
    let model = entry
        .yaml
        .text("model")
        .ok_or_else(|| entry.yaml.error("a unit test needs its `model`"))?;
    let described = entries.iter().find(|other| other.section == "models" && other.name == model);
    let mut versions: Vec<_> = described
        .map_or(Ok(&[][..]), |model| model.yaml.list("versions"))?
        .iter()
        .map(|version| version.json("v"))
        .collect();
    let rule = entry.yaml.json("versions");
    let is_listed = |key: &str, version| data::texts(&rule[key]).contains(&data::text(version));
    versions = versions
        .iter()
        .filter(|version| {
            (rule["include"].is_null() || is_listed("include", version))
                && !is_listed("exclude", version)
        })
        .cloned()
        .collect();
    if versions.is_empty() {
        versions.push(serde_json::Value::Null);
    }
    let test = |version: serde_json::Value| {
        let mut parsed = declare(settings, entry, ResourceType::UnitTest, &entry.name, &entry.yaml);
        let suffix =
            if version.is_null() { String::new() } else { format!("_v{}", data::text(&version)) };
        parsed.node.unique_id =
            format!("unit_test.{}.{model}.{}{suffix}", entry.package.name, entry.name);
        parsed.node.fqn.insert(parsed.node.fqn.len() - 1, model.clone());
        parsed.node.details.shift_remove("checksum");
        set(&mut parsed.node, json!({"version": version}));
        Parsed { references: of_model(model.clone(), version), ..parsed }
    };
    Ok(versions.into_iter().map(test).collect())
}

/// Every name under `yaml` at one of `keys`, written alone or as `{name: ...}`.
fn names_at(yaml: &Yaml, keys: &[&str]) -> Vec<String> {
    let under = |(key, value): (&String, &Yaml)| match keys.contains(&key.as_str()) {
        true => value
            .items()
            .iter()
            .filter_map(|item| item.as_text().map(str::to_owned).or(item.text("name")))
            .collect(),
        false => names_at(value, keys),
    };
    yaml.entries().flat_map(under).collect()
}

const MEASURE_KEYS: [&str; 3] = ["measure", "base_measure", "conversion_measure"];
const METRIC_KEYS: [&str; 7] = [
    "metrics",
    "input_metric",
    "input_metrics",
    "numerator",
    "denominator",
    "base_metric",
    "conversion_metric",
];

pub(super) fn parse_all(settings: &Arc<Settings>, entries: &[Entry]) -> Result<Vec<Parsed>> {
    // Each with the measures and the metrics that it names.
    let mut found: Vec<(Parsed, Vec<String>, Vec<String>)> = Vec::new();
    let mut measures = HashMap::default();
    for entry in entries {
        let (yaml, declare) = (&entry.yaml, |kind, name: &str, yaml: &Yaml| {
            declare(settings, entry, kind, name, yaml)
        });
        let metric = |name: &str, yaml: &Yaml, measures| {
            (declare(ResourceType::Metric, name, yaml), measures, names_at(yaml, &METRIC_KEYS))
        };
        match entry.section {
            "exposures" => {
                let mut parsed = declare(ResourceType::Exposure, &entry.name, yaml);
                let metrics = follow(settings, &mut parsed, yaml.list("depends_on")?)?;
                found.push((parsed, Vec::new(), metrics));
            }
            "unit_tests" => found.extend(
                unit_tests(settings, entry, entries)?
                    .into_iter()
                    .map(|test| (test, Vec::new(), Vec::new())),
            ),
            "metrics" => found.push(metric(&entry.name, yaml, names_at(yaml, &MEASURE_KEYS))),
            "saved_queries" => found.push((
                declare(ResourceType::SavedQuery, &entry.name, yaml),
                Vec::new(),
                names_at(yaml, &METRIC_KEYS),
            )),
            "semantic_models" => {
                let mut parsed = declare(ResourceType::SemanticModel, &entry.name, yaml);
                follow(settings, &mut parsed, yaml.get("model").map_or(&[], Yaml::items))?;
                for measure in yaml.list("measures")? {
                    let name = measure.name()?;
                    measures.insert(name.clone(), parsed.node.unique_id.clone());
                    let is_written = entries
                        .iter()
                        .any(|other| other.section == "metrics" && other.name == name);
                    if data::is_true(&measure.json("create_metric")) && !is_written {
                        found.push(metric(&name, measure, vec![name.clone()]));
                    }
                }
                found.push((parsed, Vec::new(), Vec::new()));
            }
            // The newer form, inside a model's entry.
            "models"
                if let Some(inner) = yaml
                    .get("semantic_model")
                    .filter(|inner| inner.to_json() != false && inner.json("enabled") != false) =>
            {
                let name = inner.text("name").unwrap_or_else(|| entry.name.clone());
                let parsed = Parsed {
                    references: of_model(entry.name.clone(), json!(null)),
                    ..declare(ResourceType::SemanticModel, &name, inner)
                };
                measures.insert(parsed.node.unique_id.clone(), parsed.node.unique_id.clone());
                for own in yaml.list("metrics")? {
                    let is_simple = own.text("type").is_none_or(|kind| kind == "simple");
                    found.push(metric(
                        &own.name()?,
                        own,
                        Vec::from_iter(is_simple.then(|| parsed.node.unique_id.clone())),
                    ));
                }
                found.push((parsed, Vec::new(), Vec::new()));
            }
            _ => {}
        }
    }
    let metrics = found
        .iter()
        .map(|(parsed, ..)| &parsed.node)
        .filter(|node| node.resource_type == ResourceType::Metric);
    let metrics: HashMap<_, _> =
        metrics.map(|node| (node.name.clone(), node.unique_id.clone())).collect();
    let link = |(mut parsed, own_measures, own_metrics): (Parsed, Vec<String>, Vec<String>)| {
        let parents = own_measures
            .iter()
            .filter_map(|name| measures.get(name))
            .chain(own_metrics.iter().filter_map(|name| metrics.get(name)));
        parsed.node.depends_on.nodes = parents.cloned().collect();
        parsed
    };
    Ok(found.into_iter().map(link).collect())
}
