//! A node's config: dbt's defaults under layers that each win over the one before.
//!
//! 1. Its package's `dbt_project.yml`, from the outermost folder inwards.
//! 2. Its entry in a properties file.
//! 3. Its own calls of `config()`.
//! 4. For a package's node, the project's `dbt_project.yml`.
//!
//! Tags and hooks add up, and `meta` and its like merge by key. The same layers as written, before
//! Jinja, are what `state:modified` compares, so that another target is no modification.

use std::sync::LazyLock;

use hindsql_selector::{Fields, Node, ResourceType};
use serde_json::{Value, json};

use crate::data;
use crate::settings::{Package, Settings};
use crate::yaml::Yaml;

const MERGED: [&str; 7] =
    ["meta", "quoting", "column_types", "docs", "contract", "grants", "snapshot_meta_column_names"];
/// Jinja in YAML gives them as text.
const FLAGS: [&str; 3] = ["enabled", "full_refresh", "store_failures"];

/// A freshness rule that sets no limit.
pub(super) fn blank_freshness() -> Value {
    let no_limit = json!({"count": null, "period": null});
    json!({"warn_after": no_limit, "error_after": no_limit, "filter": null})
}

fn defaults(kind: ResourceType) -> Fields {
    static DEFAULTS: LazyLock<[Fields; 7]> = LazyLock::new(|| {
        let any = json!({"enabled": true, "tags": [], "meta": {}});
        let placed = json!({"alias": null, "schema": null, "database": null, "group": null});
        let built = json!({
            "materialized": "view", "incremental_strategy": null, "persist_docs": {}, "post-hook": [],
            "pre-hook": [], "quoting": {}, "column_types": {}, "full_refresh": null, "unique_key": null,
            "on_schema_change": "ignore", "grants": {}, "docs": {"show": true, "node_color": null},
            "contract": {"enforced": false, "alias_types": true}, "event_time": null,
        });
        let test = json!({
            "materialized": "test", "schema": "dbt_test__audit", "severity": "ERROR", "store_failures": null,
            "store_failures_as": null, "where": null, "limit": null, "fail_calc": "count(*)",
            "warn_if": "!= 0", "error_if": "!= 0",
        });
        let source = json!({"event_time": null, "freshness": blank_freshness(), "loaded_at_field": null, "loaded_at_query": null});
        let [model, seed, snapshot] = [
            json!({"access": "protected"}),
            json!({"materialized": "seed", "delimiter": ","}),
            json!({"materialized": "snapshot", "strategy": null, "updated_at": null, "check_cols": null}),
        ];
        [
            &[&any, &placed, &built, &model][..],
            &[&any, &placed, &built, &seed],
            &[&any, &placed, &built, &snapshot],
            &[&any, &placed, &test],
            &[&any, &placed, &built],
            &[&any, &source],
            &[&any],
        ]
        .map(|parts| parts.iter().flat_map(|part| data::fields(Value::clone(part))).collect())
    });
    DEFAULTS[match kind {
        ResourceType::Model => 0,
        ResourceType::Seed => 1,
        ResourceType::Snapshot => 2,
        ResourceType::Test => 3,
        ResourceType::Analysis | ResourceType::Operation => 4,
        ResourceType::Source => 5,
        _ => 6,
    }]
    .clone()
}

/// What `project` says of `node`, outermost first.
fn levels(project: &Yaml, node: &Node) -> Vec<(String, Value)> {
    let section = match node.resource_type {
        ResourceType::Test => project.get("data_tests").or(project.get("tests")),
        ResourceType::Analysis | ResourceType::Operation => project.get("models"),
        ResourceType::SavedQuery => project.get("saved-queries"),
        ResourceType::SemanticModel => project.get("semantic-models"),
        kind => project.get(&format!("{}s", kind.name())),
    };
    let mut folders = node.fqn.iter();
    let levels = std::iter::successors(section, |level| {
        level.get(folders.next()?).filter(|inner| inner.is_mapping())
    });
    let setting = |(key, value): (&String, &Yaml)| match key.strip_prefix('+') {
        Some(name) => Some((name.trim().to_owned(), value.to_json())),
        None => (!value.is_mapping()).then(|| (key.clone(), value.to_json())),
    };
    levels.flat_map(Yaml::entries).filter_map(setting).collect()
}

pub(super) fn merge(config: &mut Fields, layer: impl IntoIterator<Item = (String, Value)>) {
    for (mut name, value) in layer {
        if name == "pre_hook" || name == "post_hook" {
            name = name.replace('_', "-");
        }
        let (is_merged, is_flag) =
            (MERGED.contains(&name.as_str()), FLAGS.contains(&name.as_str()));
        let added: Option<Vec<_>> = match name.as_str() {
            "tags" => Some(data::texts(&value).into_iter().map(Value::from).collect()),
            "pre-hook" | "post-hook" => Some(data::items(&value).iter().map(hook).collect()),
            _ => None,
        };
        match (config.entry(name).or_insert(Value::Null), added, value) {
            (Value::Array(items), Some(added), _) => items.extend(added),
            (place, Some(added), _) => *place = added.into(),
            (Value::Object(fields), _, Value::Object(more)) if is_merged => fields.extend(more),
            (Value::Object(_), _, Value::Null) if is_merged => {}
            (place, _, text @ Value::String(_)) if is_flag => *place = data::is_true(&text).into(),
            (place, _, value) => *place = value,
        }
    }
}

/// `before_begin()` and its like give a hook as JSON in text.
fn hook(written: &Value) -> Value {
    let from_text = written.as_str().and_then(|text| serde_json::from_str(text).ok());
    match from_text.as_ref().unwrap_or(written) {
        Value::Object(hook) => {
            let is_inside = hook.get("transaction").is_none_or(data::is_true);
            json!({"sql": hook.get("sql"), "transaction": is_inside, "index": null})
        }
        _ => json!({"sql": data::text(written), "transaction": true, "index": null}),
    }
}

fn apply(node: &mut Node, package: &Package) {
    let (rendered, written) = (levels(&package.rendered, node), levels(&package.written, node));
    merge(&mut node.config, rendered);
    node.unrendered_config.extend(written);
}

/// The defaults and layer 1.
pub(super) fn begin(node: &mut Node, package: &Package) {
    node.config = defaults(node.resource_type);
    apply(node, package);
}

/// Layer 2 or 3.
pub(super) fn add(node: &mut Node, rendered: Fields, written: Fields) {
    merge(&mut node.config, rendered);
    node.unrendered_config.extend(written);
}

/// The fields that macros which walk `graph` expect of a node, even if nothing sets them.
fn blanks(kind: ResourceType) -> Value {
    match kind {
        ResourceType::Model => {
            json!({"version": null, "latest_version": null, "deprecation_date": null, "time_spine": null, "constraints": [], "metrics": []})
        }
        ResourceType::Test => json!({"columns": {}, "patch_path": null, "metrics": []}),
        ResourceType::Seed => json!({"raw_code": ""}),
        ResourceType::Exposure => {
            json!({"label": null, "maturity": null, "url": null, "owner": {}})
        }
        ResourceType::Metric => json!({"label": "", "filter": null, "type_params": {}}),
        ResourceType::SemanticModel => json!({"node_relation": null}),
        _ => Value::Null,
    }
}

/// Layer 4; and the fields that repeat the config.
pub(super) fn end(node: &mut Node, settings: &Settings) {
    if node.package_name != settings.root().name {
        apply(node, settings.root());
    }
    for tag in data::texts(node.setting("tags")) {
        if !node.tags.contains(&tag) {
            node.tags.push(tag);
        }
    }
    for (name, blank) in data::fields(blanks(node.resource_type)) {
        node.details.entry(name).or_insert(blank);
    }
    for name in ["meta", "group", "docs", "contract", "access"] {
        if let Some(value) = node.config.get(name) {
            node.details.insert(name.to_owned(), value.clone());
        }
    }
}

pub(super) fn is_enabled(node: &Node) -> bool {
    node.setting("enabled").is_null() || data::is_true(node.setting("enabled"))
}
