//! `config`: called, it sets a node's config while the project loads; its methods read it after.

use std::sync::Arc;

use hindsql_jinja::{
    Error, ErrorKind, Object, State, Value, arguments, from_json, split_keywords, text, to_json,
};

use super::Scope;
use crate::data;
use crate::error::refuse;

#[derive(Debug)]
pub(super) struct Config(pub Arc<Scope>);

impl Object for Config {
    fn is_true(self: &Arc<Self>) -> bool {
        true
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str()? {
            "model" => Some(self.0.model()),
            name => self.0.node.config.get(name).map(from_json),
        }
    }

    fn call(self: &Arc<Self>, _: &mut State<'_, '_>, args: &[Value]) -> Result<Value, Error> {
        if self.0.live.is_none() {
            let config = match split_keywords(args) {
                ([], keywords) => {
                    keywords.into_iter().map(|(name, value)| (name, to_json(&value))).collect()
                }
                ([mapping], keywords) if keywords.is_empty() && to_json(mapping).is_object() => {
                    data::fields(to_json(mapping))
                }
                _ => refuse!("config() takes name=value pairs, or one mapping"),
            };
            self.0.found.lock().configs.push(config);
        }
        Ok("".into())
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        let node = &self.0.node;
        if let Some(part) =
            method.strip_prefix("persist_").and_then(|rest| rest.strip_suffix("_docs"))
        {
            let part = if part == "column" { "columns" } else { part };
            return Ok(data::is_true(&node.setting("persist_docs")[part]).into());
        }
        if method == "set" {
            let [name, value] = super::required(method, args, ["name", "value"])?;
            self.0
                .found
                .lock()
                .configs
                .push([(text(&name), to_json(&value))].into_iter().collect());
            return Ok("".into());
        }
        if !["get", "require", "meta_get", "meta_require"].contains(&method) {
            return Err(ErrorKind::UnknownMethod.into());
        }
        let [name, default, _] = arguments(method, args, ["name", "default", "validator"])?;
        let name = text(&name.unwrap_or_default());
        let value = if method.starts_with("meta") {
            &node.setting("meta")[&name]
        } else {
            node.setting(&name)
        };
        match value {
            // As in dbt: the config is not whole until the node has been rendered.
            _ if self.0.live.is_none() => Ok("".into()),
            serde_json::Value::Null if method.ends_with("require") => {
                refuse!("{} needs the config {name}", node.name)
            }
            serde_json::Value::Null => Ok(default.unwrap_or(Value::from(()))),
            value => Ok(from_json(value)),
        }
    }
}
