//! `ref` and `source`.

use std::fmt;

use hindsql_jinja::{Error, Value, split_keywords, text, to_json};

use super::{Relation, Scope};
use crate::error::refuse;
use crate::sql::name_of;

/// A call of `ref` or `source`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Reference {
    Node { package: Option<String>, name: String, version: serde_json::Value },
    Source { source: String, name: String },
}

impl Reference {
    pub fn of_ref(args: &[Value]) -> Result<Self, Error> {
        let (positional, keywords) = split_keywords(args);
        let mut version = serde_json::Value::Null;
        for (keyword, value) in keywords {
            match keyword.as_str() {
                "v" | "version" if version.is_null() => version = to_json(&value),
                "v" | "version" => {}
                other => refuse!("ref() takes `version`, and no `{other}`"),
            }
        }
        match positional.iter().map(Value::as_str).collect::<Vec<_>>()[..] {
            [Some(name)] => Ok(Self::Node { package: None, name: name.into(), version }),
            [Some(package), Some(name)] => {
                Ok(Self::Node { package: Some(package.into()), name: name.into(), version })
            }
            _ => refuse!("ref() takes a name in quotes, or a package's and a name"),
        }
    }

    pub fn of_source(args: &[Value]) -> Result<Self, Error> {
        let [source, name] = super::required("source", args, ["source_name", "table_name"])?;
        Ok(Self::Source { source: text(&source), name: text(&name) })
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Node { name, .. } | Self::Source { name, .. } => name,
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source { source, name } => write!(f, "source('{source}', '{name}')"),
            Self::Node { package, name, version } => {
                let package =
                    package.as_ref().map(|package| format!("'{package}', ")).unwrap_or_default();
                let version =
                    if version.is_null() { String::new() } else { format!(", v={version}") };
                write!(f, "ref({package}'{name}'{version})")
            }
        }
    }
}

pub(super) fn follow(scope: &Scope, reference: Reference) -> Result<Value, Error> {
    let Some(live) = &scope.live else {
        scope.found.lock().references.push(reference);
        // Where it lands is not known yet.
        return Ok(Relation::new(name_of(&scope.node)).into());
    };
    Ok(live.links.relation(scope, &reference)?.into())
}
