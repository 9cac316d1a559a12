//! What counts as a change to each kind of node. Each comparison answers in words, or with None.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::values::{Moment, alike, equal, field, items, keys, truthy};
use crate::{Node, ResourceType};

const RELATION: [&str; 3] = ["database", "schema", "alias"];

/// The only config of a data test that counts.
const TEST_CONFIG: [&str; 9] = [
    "severity",
    "where",
    "limit",
    "fail_calc",
    "warn_if",
    "error_if",
    "store_failures",
    "store_failures_as",
    "sql_header",
];

/// A node then and now.
pub(super) struct Pair<'n> {
    pub(super) old: &'n Node,
    pub(super) new: &'n Node,
    /// Whether the old node's `unrendered_config` may hold rendered values.
    pub(super) rendered: bool,
}

impl Pair<'_> {
    pub(super) fn body(&self, warnings: &mut Vec<String>) -> Option<String> {
        if self.new.resource_type != ResourceType::Seed {
            return self
                .differs("raw_code")
                .then(|| changed(if self.new.is_python() { "code" } else { "SQL" }));
        }
        if self.new.checksum.as_ref().is_some_and(|checksum| checksum.name == "path") {
            let name = &self.new.name;
            warnings.push(format!("the seed {name} is too large to compare, so only its path is"));
        }
        (self.old.checksum != self.new.checksum).then(|| changed("file"))
    }

    pub(super) fn config(&self) -> Option<String> {
        let Self { old, new, .. } = self;
        let mut written = keys(&new.unrendered_config, &old.unrendered_config);
        let key = match new.resource_type {
            ResourceType::SemanticModel | ResourceType::SavedQuery => {
                keys(&new.config, &old.config)
                    .find(|key| !alike(old.setting(key), new.setting(key)))
            }
            ResourceType::Source => written.find(|key| self.source_setting_differs(key)),
            kind => written.find(|key| counts(kind, key) && self.setting_differs(key)),
        };
        key.map(|key| format!("its {key} config changed"))
    }

    /// Descriptions count only where `persist_docs` stores them in the database.
    pub(super) fn descriptions(&self) -> Option<String> {
        let persisted = self.new.setting("persist_docs");
        if truthy(&persisted["relation"]) && self.differs("description") {
            return Some(changed("description"));
        }
        let (old, new) = (self.old.detail("columns"), self.new.detail("columns"));
        let differs = |name: &String| {
            old[name].is_null() != new[name].is_null()
                || !alike(&old[name]["description"], &new[name]["description"])
        };
        let mut names = [old, new].into_iter().filter_map(Value::as_object).flat_map(|c| c.keys());
        (truthy(&persisted["columns"]) && names.any(differs))
            .then(|| changed("column descriptions"))
    }

    pub(super) fn relation(&self) -> Option<String> {
        if self.new.resource_type != ResourceType::Source {
            return RELATION.into_iter().find(|key| self.setting_differs(key)).map(changed);
        }
        let differs = |(rendered, written): &(&str, &str)| {
            // dbt has kept the written form only since 1.9.
            let is_kept = [self.old, self.new].iter().all(|n| n.details.contains_key(*written));
            self.differs(written) && (is_kept || self.differs(rendered))
        };
        let places = [("database", "unrendered_database"), ("schema", "unrendered_schema")];
        let place = places.into_iter().find(differs).map(|(name, _)| changed(name));
        place.or_else(|| self.first(&["identifier"]))
    }

    /// What `state:modified` sees and none of its sub-selectors does.
    pub(super) fn definition(&self) -> Option<String> {
        use ResourceType::*;
        let Self { old, new, .. } = self;
        let kind = new.resource_type;
        if !matches!(kind, UnitTest | Metric | SemanticModel | SavedQuery) && old.fqn != new.fqn {
            return Some("it moved".into());
        }
        match kind {
            Model if old.access() != new.access() => Some(changed("access")),
            Model if self.time_differs("deprecation_date") => Some(changed("deprecation_date")),
            Model => self.first(&["latest_version"]),
            Source => self.first(&["quoting", "freshness", "loaded_at_field", "external"]),
            Exposure if set(&old.depends_on.nodes) != set(&new.depends_on.nodes) => {
                Some(changed("dependencies"))
            }
            Exposure => self.first(&["type", "owner", "maturity", "url", "description", "label"]),
            Metric => self.first(&["type", "description", "label"]),
            SemanticModel => self
                .first(&["model", "description", "defaults", "primary_entity", "group"])
                .or_else(|| self.first(&["entities", "dimensions", "measures"])),
            SavedQuery => self.saved_query(),
            UnitTest => self.unit_test(),
            Function => self.first(&["arguments", "returns", "overloads"]),
            Seed | Snapshot | Test | Analysis | Operation => None,
        }
    }

    fn saved_query(&self) -> Option<String> {
        let (old, new) = (self.old.detail("query_params"), self.new.detail("query_params"));
        let same_export = |old: &Value, new: &Value| {
            let (before, now) = (&old["unrendered_config"], &new["unrendered_config"]);
            old["name"] == new["name"] && same_in(before, now, &["export_as", "schema", "alias"])
        };
        if !same_in(old, new, &["metrics", "group_by", "where"]) {
            Some(changed("query"))
        } else if !self.same_items("exports", same_export) {
            Some(changed("exports"))
        } else if self.old.tags != self.new.tags {
            Some(changed("tags"))
        } else {
            self.first(&["description", "label", "group"])
        }
    }

    fn unit_test(&self) -> Option<String> {
        if self.new.checksum.is_some() && self.new.checksum == self.old.checksum {
            return None;
        }
        let same_rows = |old: &Value, new: &Value| {
            let [before, now] = [old, new].map(|rows| rows["format"].as_str().unwrap_or("dict"));
            before == now && same_in(old, new, &["input", "rows", "fixture"])
        };
        if !self.same_items("given", same_rows) {
            Some(changed("given rows"))
        } else if !same_rows(self.old.detail("expect"), self.new.detail("expect")) {
            Some(changed("expected rows"))
        } else {
            self.first(&["model", "versions", "overrides"])
        }
    }

    fn setting_differs(&self, key: &str) -> bool {
        let Self { old, new, rendered } = self;
        if equal(field(&old.unrendered_config, key), field(&new.unrendered_config, key)) {
            return false;
        }
        // The same text with the same result was only recorded differently.
        let key = key.replace("_hook", "-hook");
        let same_result = || match (old.setting(&key), new.setting(&key)) {
            (Value::String(a), Value::String(b)) if key == "severity" => a.eq_ignore_ascii_case(b),
            (a, b) => alike(a, b),
        };
        !rendered || self.differs("raw_code") || !same_result()
    }

    /// dbt has moved some properties of a source into its config. Where one side lacks them there,
    /// the properties are compared.
    fn source_setting_differs(&self, key: &str) -> bool {
        let in_both = [self.old, self.new].iter().all(|n| n.unrendered_config.contains_key(key));
        match key {
            "tags" if !in_both => set(&self.old.tags) != set(&self.new.tags),
            // Before the move, a table's `meta` left out its source's.
            "meta" if !in_both => {
                let [old, new] = [self.old, self.new].map(|node| {
                    let layers = ["source_meta", "meta"].map(|name| node.detail(name).as_object());
                    Value::Object(layers.into_iter().flatten().flat_map(Clone::clone).collect())
                });
                !equal(&old, &new)
            }
            "freshness" | "loaded_at_field" | "loaded_at_query" if !in_both => self.differs(key),
            "freshness" => {
                !alike(&self.old.unrendered_config[key], &self.new.unrendered_config[key])
            }
            _ => self.setting_differs(key),
        }
    }

    fn time_differs(&self, name: &str) -> bool {
        match [self.old, self.new].map(|node| node.text(name).and_then(Moment::parse)) {
            [Some(old), Some(new)] => !old.same_as(new),
            _ => self.differs(name),
        }
    }

    fn differs(&self, name: &str) -> bool {
        !alike(self.old.detail(name), self.new.detail(name))
    }

    /// The first of these details that differs.
    fn first(&self, names: &[&str]) -> Option<String> {
        names.iter().copied().find(|name| self.differs(name)).map(changed)
    }

    fn same_items(&self, name: &str, same: impl Fn(&Value, &Value) -> bool) -> bool {
        let (old, new) = (items(self.old.detail(name)), items(self.new.detail(name)));
        old.len() == new.len() && old.iter().zip(new).all(|(old, new)| same(old, new))
    }
}

/// Whether a change to this key is a change of config.
fn counts(kind: ResourceType, key: &str) -> bool {
    match kind {
        ResourceType::Test => TEST_CONFIG.contains(&key),
        ResourceType::Exposure => true,
        ResourceType::Metric => key != "group",
        _ => !RELATION.contains(&key) && key != "tags" && key != "group",
    }
}

fn same_in(old: &Value, new: &Value, keys: &[&str]) -> bool {
    keys.iter().all(|key| alike(&old[key], &new[key]))
}

fn set(names: &[String]) -> BTreeSet<&String> {
    names.iter().collect()
}

fn changed(what: &str) -> String {
    format!("its {what} changed")
}
