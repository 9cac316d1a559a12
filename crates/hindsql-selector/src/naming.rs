//! The names of nodes and of their kinds.

use std::borrow::Cow;
use std::str::FromStr;

use crate::error::look_up;
use crate::values::plain;
use crate::{Error, Node, ResourceType};

impl ResourceType {
    const ALL: [Self; 13] = [
        Self::Model,
        Self::Seed,
        Self::Snapshot,
        Self::Test,
        Self::UnitTest,
        Self::Analysis,
        Self::Operation,
        Self::Source,
        Self::Exposure,
        Self::Metric,
        Self::SemanticModel,
        Self::SavedQuery,
        Self::Function,
    ];

    /// Whether it is a data test or a unit test.
    pub(crate) fn is_test(self) -> bool {
        matches!(self, Self::Test | Self::UnitTest)
    }

    /// Whether it belongs in [`Manifest::nodes`](crate::Manifest::nodes). Several rules cover only those.
    pub(crate) fn is_in_nodes(self) -> bool {
        use ResourceType::*;
        matches!(self, Model | Seed | Snapshot | Test | Analysis | Operation)
    }
}

impl FromStr for ResourceType {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self, Error> {
        look_up("resource type", word, &Self::ALL.map(|kind| (kind.name(), kind)))
    }
}

impl Node {
    /// Its name as `dbt ls --output selector` prints it.
    pub fn selector_name(&self) -> String {
        use ResourceType::*;
        let (kind, package, name) = (self.resource_type.name(), &self.package_name, &self.name);
        match (self.resource_type, self.version()) {
            (Source, _) => format!("{kind}:{package}.{}", self.search_name()),
            (UnitTest, Some(version)) => format!("{kind}:{package}.{name}_v{version}"),
            (UnitTest | Exposure | Metric | SemanticModel | SavedQuery, _) => {
                format!("{kind}:{package}.{name}")
            }
            _ => self.fqn.join("."),
        }
    }

    /// Its name as `dbt ls --output name` prints it.
    pub fn search_name(&self) -> String {
        match self.resource_type {
            ResourceType::Source => format!("{}.{}", self.source_name(), self.name),
            ResourceType::Model if let Some(version) = self.version() => {
                format!("{}.v{version}", self.name)
            }
            _ => self.name.clone(),
        }
    }

    pub(crate) fn source_name(&self) -> &str {
        self.text("source_name").unwrap_or_default()
    }

    pub(crate) fn version(&self) -> Option<Cow<'_, str>> {
        plain(self.detail("version"))
    }

    pub(crate) fn is_versioned(&self) -> bool {
        self.resource_type == ResourceType::Model && !self.detail("version").is_null()
    }

    /// A model's access, with dbt's default.
    pub(crate) fn access(&self) -> &str {
        self.text("access").or_else(|| self.setting("access").as_str()).unwrap_or("protected")
    }

    /// Whether it is a Python model.
    pub fn is_python(&self) -> bool {
        self.text("language") == Some("python")
    }

    pub(crate) fn is_generic_test(&self) -> bool {
        self.resource_type == ResourceType::Test && !self.detail("test_metadata").is_null()
    }
}
