//! A project's nodes and macros, in the shape of dbt's `manifest.json`.
//!
//! The project in hand and an earlier one given as state are the same type, so one that dbt wrote
//! compares with ours. Fields that every kind of node has are typed; the rest are in `details`.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::lenient::{self, or_default};

/// Named values, in the order written.
pub type Fields = serde_json::Map<String, Value>;

/// What a node is.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "they are dbt's names")]
pub enum ResourceType {
    #[default]
    Model,
    Seed,
    Snapshot,
    Test,
    UnitTest,
    Analysis,
    /// An `on-run-start` or `on-run-end` hook.
    Operation,
    Source,
    Exposure,
    Metric,
    SemanticModel,
    SavedQuery,
    Function,
}

impl ResourceType {
    /// dbt's word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Seed => "seed",
            Self::Snapshot => "snapshot",
            Self::Test => "test",
            Self::UnitTest => "unit_test",
            Self::Analysis => "analysis",
            Self::Operation => "operation",
            Self::Source => "source",
            Self::Exposure => "exposure",
            Self::Metric => "metric",
            Self::SemanticModel => "semantic_model",
            Self::SavedQuery => "saved_query",
            Self::Function => "function",
        }
    }
}

/// A digest of a node's file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "lenient::Digest", into = "lenient::Digest")]
pub struct Checksum {
    /// `sha256`; `path` for a file too large to digest; or `none`. Empty for a unit test, whose
    /// digest dbt writes as bare text.
    pub name: String,
    /// In hex.
    pub checksum: String,
}

/// The unique ids of what something uses directly.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DependsOn {
    /// Its macros.
    #[serde(deserialize_with = "lenient::names")]
    pub macros: Vec<String>,
    /// Its parents.
    #[serde(deserialize_with = "lenient::names")]
    pub nodes: Vec<String>,
}

/// A model, test, source or anything else that can be selected.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    /// Such as `model.shop.orders`.
    pub unique_id: String,
    /// The name that `ref` or `source` takes.
    pub name: String,
    /// What it is.
    pub resource_type: ResourceType,
    /// The project or package that defines it.
    pub package_name: String,
    /// Its file, from the folder of its kind.
    #[serde(deserialize_with = "or_default")]
    pub path: String,
    /// Its file, from its package's folder.
    #[serde(deserialize_with = "or_default")]
    pub original_file_path: String,
    /// Its package, folders and name.
    pub fqn: Vec<String>,
    /// Its config, with defaults.
    #[serde(deserialize_with = "or_default")]
    pub config: Fields,
    /// The config that was written for it, before Jinja.
    #[serde(deserialize_with = "or_default")]
    pub unrendered_config: Fields,
    /// Its own tags and those that it inherits.
    #[serde(deserialize_with = "lenient::names")]
    pub tags: Vec<String>,
    /// What it uses.
    #[serde(deserialize_with = "or_default")]
    pub depends_on: DependsOn,
    /// That of its file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<Checksum>,
    /// dbt's other fields: `database`, `schema`, `alias`, `raw_code`, `columns`, `version` and so on.
    #[serde(flatten)]
    pub details: Fields,
}

impl Node {
    /// One of its `details`; null if it has none of that name.
    pub fn detail(&self, name: &str) -> &Value {
        self.details.get(name).unwrap_or(&Value::Null)
    }

    /// One of its `details`, if that is text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.detail(name).as_str()
    }

    /// A value of its `config`; null if it is not set.
    pub fn setting(&self, name: &str) -> &Value {
        self.config.get(name).unwrap_or(&Value::Null)
    }

    /// Whether it is a model that its readers inline.
    pub fn is_ephemeral(&self) -> bool {
        self.setting("materialized") == "ephemeral"
    }
}

/// A macro or a generic test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Macro {
    /// Such as `macro.shop.cents`.
    pub unique_id: String,
    /// The name that calls it.
    pub name: String,
    /// The project or package that defines it.
    pub package_name: String,
    /// Its text, tags included.
    pub macro_sql: String,
    /// The macros that it calls.
    #[serde(deserialize_with = "or_default")]
    pub depends_on: DependsOn,
    /// dbt's other fields.
    #[serde(flatten)]
    pub details: Fields,
}

/// A whole project. Every map is by unique id.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// `project_name`, `adapter_type` and the like.
    pub metadata: Fields,
    /// Models, seeds, snapshots, data tests, analyses and operations.
    pub nodes: IndexMap<String, Node>,
    /// The tables that it reads and does not build.
    pub sources: IndexMap<String, Node>,
    /// Those of the project and its packages. One that dbt wrote also has dbt's own.
    pub macros: IndexMap<String, Macro>,
    /// What uses its models.
    pub exposures: IndexMap<String, Node>,
    /// Selectable, and never built.
    pub metrics: IndexMap<String, Node>,
    /// Selectable, and never built.
    pub semantic_models: IndexMap<String, Node>,
    /// Selectable, and never built.
    pub saved_queries: IndexMap<String, Node>,
    /// Tests of a model's SQL on rows that they give.
    pub unit_tests: IndexMap<String, Node>,
    /// User-defined functions.
    pub functions: IndexMap<String, Node>,
    /// Those with `enabled: false`.
    #[serde(deserialize_with = "or_default")]
    pub disabled: IndexMap<String, Vec<Node>>,
}

impl Manifest {
    /// Every enabled node, of every kind.
    pub fn all(&self) -> impl Iterator<Item = &Node> {
        self.sections().into_iter().flat_map(|(_, nodes)| nodes.values())
    }

    /// The enabled node with this unique id.
    pub fn get(&self, unique_id: &str) -> Option<&Node> {
        self.sections().into_iter().find_map(|(_, nodes)| nodes.get(unique_id))
    }

    pub(crate) fn project_name(&self) -> Option<&str> {
        self.metadata.get("project_name")?.as_str()
    }

    /// The maps of enabled nodes, by their names in the file.
    pub fn sections(&self) -> [(&'static str, &IndexMap<String, Node>); 8] {
        [
            ("nodes", &self.nodes),
            ("sources", &self.sources),
            ("exposures", &self.exposures),
            ("metrics", &self.metrics),
            ("semantic_models", &self.semantic_models),
            ("saved_queries", &self.saved_queries),
            ("unit_tests", &self.unit_tests),
            ("functions", &self.functions),
        ]
    }
}
