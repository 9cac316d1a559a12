//! The crate through its public interface.

mod blocks;
mod failures;
mod hosts;
mod recorded;

use std::sync::{Arc, OnceLock};

use hindsql_jinja::{Failure, Macro, Object, Origin, Template, Value, blocks, from_json, modules};

/// 2024-03-05 06:07:08 UTC.
const NOW: i64 = 1_709_618_828_000_000;

fn origin(file: &str) -> Origin {
    Origin { file: file.into(), line: 1 }
}

/// Globals that bind macros on demand, as a project does.
#[derive(Debug)]
struct Globals {
    macros: Vec<Arc<Macro>>,
    values: Value,
    modules: OnceLock<Value>,
}

impl Object for Globals {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match self.macros.iter().find(|known| key.as_str() == Some(known.name())) {
            Some(found) => Some(found.bind(Value::from_dyn_object(self.clone()))),
            None if key.as_str() == Some("modules") => {
                Some(self.modules.get_or_init(|| modules(Arc::new(|| NOW))).clone())
            }
            None => self.values.as_object()?.get_value(key),
        }
    }
}

fn globals(macros: &str, values: Value) -> Result<Value, Failure> {
    let macros = blocks(macros, &origin("macros.sql"))?;
    let macros = macros.iter().map(Macro::compile).collect::<Result<_, _>>()?;
    Ok(Value::from_object(Globals { macros, values, modules: OnceLock::new() }))
}

fn render(macros: &str, template: &str) -> Result<String, Failure> {
    let globals = globals(macros, from_json(&serde_json::json!({})))?;
    Template::compile(template, &origin("model.sql"))?.render(&globals)
}
