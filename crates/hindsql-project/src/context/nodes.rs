//! Nodes as Jinja sees them: `model`, and those of `graph`.

use std::sync::Arc;

use hindsql_jinja::{Enumerator, Object, Value, dict, from_json};
use hindsql_selector::{Fields, Manifest, Node};
use serde_json::json;

/// A node, converted only as far as it is read.
#[derive(Debug)]
struct View(Arc<Node>);

pub(crate) fn node_value(node: Arc<Node>) -> Value {
    Value::from_object(View(node))
}

impl Object for View {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let node = &*self.0;
        Some(match key.as_str()? {
            "name" => node.name.as_str().into(),
            "resource_type" => node.resource_type.name().into(),
            "package_name" => node.package_name.as_str().into(),
            "config" => {
                dict(node.config.iter().map(|(name, value)| (name.as_str(), from_json(value))))
            }
            "identifier" => from_json(node.detail("alias")),
            "version" => from_json(node.detail("version")),
            name if let Some(detail) = node.details.get(name) => from_json(detail),
            name => from_json(json!(node).get(name)?),
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let fields = crate::data::fields(json!(&*self.0));
        Enumerator::Values(fields.into_iter().map(|(name, _)| name.into()).collect())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }
}

pub(crate) fn graph_value(manifest: &Manifest, groups: &Fields) -> Value {
    let sections = manifest.sections().map(|(name, nodes)| (name, from_json(&json!(nodes))));
    dict(sections.into_iter().chain([("groups", from_json(&json!(groups)))]))
}
