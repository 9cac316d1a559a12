//! dbt's `Relation`: a name that prints as SQL.

use std::fmt;
use std::sync::Arc;

use hindsql::{Kind, TableName};
use hindsql_jinja::{
    Enumerator, Error, ErrorKind, Object, State, Value, arguments, dict, function, split_keywords,
    text,
};

use hindsql_selector::{Node, ResourceType};

use super::{namespace, required};
use crate::error::refuse;
use crate::settings::Settings;
use crate::sql::quoted;

pub(crate) const EPHEMERAL_PREFIX: &str = "__dbt__cte__";
const PARTS: [&str; 3] = ["database", "schema", "identifier"];

#[derive(Debug, Clone, Default)]
pub(crate) struct Relation {
    /// Database, schema and identifier.
    parts: [Option<String>; 3],
    is_hidden: [bool; 3],
    is_bare: [bool; 3],
    /// `table`, `view` or `cte`, if known.
    kind: Option<String>,
    /// The files that stand in its place, as SQL.
    pub external: Option<String>,
    /// What follows it in a query of its own, under `--empty` or `--sample`.
    pub restriction: Option<String>,
}

impl Relation {
    pub fn new(TableName { database, schema, table }: TableName) -> Self {
        Self { parts: [database, schema, Some(table)], ..Self::default() }
    }

    /// That of `node`, at `name`, with quotes unless its `quoting` or the project's says otherwise.
    pub fn of_node(name: TableName, node: &Node, settings: &Settings) -> Self {
        let is_source = node.resource_type == ResourceType::Source;
        let own = if is_source { node.detail("quoting") } else { node.setting("quoting") };
        let shared = settings.root().rendered.get("quoting").filter(|_| !is_source);
        let is_quoted = |part| own[part].as_bool().or_else(|| shared?.json(part).as_bool());
        Self { is_bare: PARTS.map(|part| is_quoted(part) == Some(false)), ..Self::new(name) }
    }

    pub fn stored(name: TableName, kind: Kind) -> Self {
        let kind = if kind == Kind::View { "view" } else { "table" };
        Self { kind: Some(kind.into()), ..Self::new(name) }
    }

    /// The name under which an ephemeral model's readers have it.
    pub fn ephemeral(alias: &str) -> Self {
        let name = format!("{EPHEMERAL_PREFIX}{alias}");
        let is_plain = name.chars().all(|each| each.is_ascii_alphanumeric() || each == '_');
        let (parts, kind) = ([None, None, Some(name)], Some("cte".into()));
        Self { parts, kind, is_bare: [is_plain; 3], ..Self::default() }
    }

    pub fn of(value: &Value) -> Result<Self, Error> {
        match value.downcast_object_ref::<Self>() {
            Some(relation) => Ok(relation.clone()),
            None => {
                refuse!("a relation such as ref() gives is needed here, and not '{}'", text(value))
            }
        }
    }

    pub fn name(&self) -> TableName {
        let [database, schema, table] = self.parts.clone();
        TableName { database, schema, table: table.unwrap_or_default() }
    }

    /// Its name, or its files.
    pub fn place(&self) -> String {
        let shown = |at: usize| {
            let part = self.parts[at].as_ref().filter(|_| !self.is_hidden[at])?;
            Some(if self.is_bare[at] { part.clone() } else { quoted(part) })
        };
        self.external
            .clone()
            .unwrap_or_else(|| (0..3).filter_map(shown).collect::<Vec<_>>().join("."))
    }

    /// Takes in each of `database`, `schema`, `identifier`, `type` and the mappings of them.
    fn changed(&self, changes: impl IntoIterator<Item = (String, Value)>) -> Self {
        let mut relation = self.clone();
        let text_of =
            |value: &Value| (!value.is_none() && !value.is_undefined()).then(|| text(value));
        for (name, value) in changes {
            let by_part =
                PARTS.map(|part| value.get_attr(part).ok().filter(|value| !value.is_undefined()));
            let by_part =
                by_part.into_iter().enumerate().filter_map(|(at, value)| Some((at, value?)));
            match name.as_str() {
                "type" => relation.kind = text_of(&value),
                "path" => by_part.for_each(|(at, part)| relation.parts[at] = text_of(&part)),
                "include_policy" => {
                    by_part.for_each(|(at, is)| relation.is_hidden[at] = !is.is_true())
                }
                "quote_policy" => by_part.for_each(|(at, is)| relation.is_bare[at] = !is.is_true()),
                _ if let Some(at) = PARTS.iter().position(|part| *part == name) => {
                    relation.parts[at] = text_of(&value)
                }
                _ => {}
            }
        }
        relation
    }

    /// `api.Relation`.
    pub fn class() -> Value {
        namespace("Relation", |name| match name {
            "create" => Some(function(|args| {
                let (positional, keywords) = split_keywords(args);
                let names = PARTS.into_iter().chain(["type"]).map(str::to_owned);
                Ok(Self::default()
                    .changed(names.zip(positional.iter().cloned()).chain(keywords))
                    .into())
            })),
            "add_ephemeral_prefix" => Some(function(|args| {
                let [name] = required("add_ephemeral_prefix", args, ["name"])?;
                Ok(format!("{EPHEMERAL_PREFIX}{}", text(&name)).into())
            })),
            "Table" | "View" | "CTE" => Some(name.to_lowercase().into()),
            _ => None,
        })
    }
}

impl From<Relation> for Value {
    fn from(relation: Relation) -> Self {
        Self::from_object(relation)
    }
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.restriction {
            Some(restriction) => write!(f, "(select * from {} {restriction})", self.place()),
            None => f.write_str(&self.place()),
        }
    }
}

/// A mapping, since that is how packages tell a relation from text.
impl Object for Relation {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let text = |part: &Option<String>| part.as_deref().map_or(Value::from(()), Value::from);
        Some(match key.as_str()? {
            "database" => text(&self.parts[0]),
            "schema" => text(&self.parts[1]),
            "identifier" | "name" | "table" => text(&self.parts[2]),
            "type" => text(&self.kind),
            "metadata" => dict([("type", Value::from("HindsqlRelation"))]),
            "path" => dict(PARTS.into_iter().zip(self.parts.iter().map(text))),
            other => (self.kind.as_deref() == Some(other.strip_prefix("is_")?)).into(),
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&PARTS)
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        let by_part = || -> Result<_, Error> {
            let given = PARTS.into_iter().zip(arguments(method, args, PARTS)?);
            Ok(dict(given.filter_map(|(part, value)| Some((part, value?)))))
        };
        let with = |name: &str, value| self.changed([(name.to_owned(), value)]).into();
        Ok(match method {
            "render" => self.place().into(),
            "render_limited" => self.to_string().into(),
            "include" => with("include_policy", by_part()?),
            "quote" => with("quote_policy", by_part()?),
            "replace_path" => with("path", by_part()?),
            "incorporate" => self.changed(split_keywords(args).1).into(),
            "without_identifier" => with("identifier", Value::from(())),
            "information_schema" | "information_schema_only" => {
                let [view] = arguments(method, args, ["view_name"])?;
                let parts = [
                    self.parts[0].clone(),
                    Some("information_schema".into()),
                    view.as_ref().map(text),
                ];
                Self { parts, ..Self::default() }.into()
            }
            "matches" => {
                let mut pairs = self.parts.iter().zip(arguments(method, args, PARTS)?);
                let same = |own: &String, other| own.to_lowercase() == text(&other).to_lowercase();
                pairs
                    .all(|(own, other)| {
                        other.is_none_or(|other| own.as_ref().is_some_and(|own| same(own, other)))
                    })
                    .into()
            }
            _ => return Err(ErrorKind::UnknownMethod.into()),
        })
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}
