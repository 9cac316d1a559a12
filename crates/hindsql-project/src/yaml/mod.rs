//! YAML as dbt reads it, with the line of every value.

mod reader;

use std::borrow::Cow;
use std::path::Path;

use hindsql_jinja::{Origin, Template};
use indexmap::IndexMap;
use serde_json::Value;

use crate::data;
use crate::error::{Error, Result};
use crate::files::read_text;

#[derive(Debug, Clone)]
pub(crate) struct Yaml {
    pub origin: Origin,
    shape: Shape,
}

#[derive(Debug, Clone)]
enum Shape {
    /// A scalar, or whatever its Jinja gave.
    Value(Value),
    List(Vec<Yaml>),
    Map(IndexMap<String, Yaml, foldhash::fast::RandomState>),
}

impl Yaml {
    /// A file that holds a mapping, or nothing.
    pub fn read(path: &Path, shown: &str) -> Result<Self> {
        let document = Self::parse(&read_text(path, shown)?, shown)?;
        document.require_mapping("the file")?;
        Ok(document)
    }

    pub fn read_if_any(path: &Path, shown: &str) -> Result<Option<Self>> {
        path.is_file().then(|| Self::read(path, shown)).transpose()
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::at(&self.origin, message)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.shape, Shape::Value(Value::Null))
    }

    pub fn is_mapping(&self) -> bool {
        matches!(self.shape, Shape::Map(_) | Shape::Value(Value::Object(_)))
    }

    pub fn require_mapping(&self, what: &str) -> Result<()> {
        match self.is_mapping() || self.is_null() {
            true => Ok(()),
            false => Err(self.error(format!("{what} must hold `key: value` lines"))),
        }
    }

    /// The value of `key`, even if that is null.
    pub fn written(&self, key: &str) -> Option<&Self> {
        if let Shape::Map(entries) = &self.shape { entries.get(key) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.written(key).filter(|value| !value.is_null())
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        let entries = if let Shape::Map(entries) = &self.shape { Some(entries) } else { None };
        entries.into_iter().flatten()
    }

    /// A list's items; one item for a lone value.
    pub fn items(&self) -> &[Self] {
        if let Shape::List(items) = &self.shape { items } else { std::slice::from_ref(self) }
    }

    /// The list under `key`; empty if there is none.
    pub fn list(&self, key: &str) -> Result<&[Self]> {
        match self.get(key) {
            None => Ok(&[]),
            Some(Self { shape: Shape::List(items), .. }) => Ok(items),
            Some(other) => {
                Err(other.error(format!("{key} must be a list, a `- ` before each item")))
            }
        }
    }

    /// The same, taken out.
    pub fn take_list(&mut self, key: &str) -> Result<Vec<Self>> {
        self.list(key)?;
        let Shape::Map(entries) = &mut self.shape else { return Ok(Vec::new()) };
        Ok(match entries.swap_remove(key) {
            Some(Self { shape: Shape::List(items), .. }) => items,
            _ => Vec::new(),
        })
    }

    /// This mapping, with the keys of `other` in place of its own.
    pub fn overlaid(&self, other: Option<&Self>) -> Cow<'_, Self> {
        let Some(other) = other else { return Cow::Borrowed(self) };
        let entries = self.entries().chain(other.entries());
        let shape = Shape::Map(entries.map(|(key, value)| (key.clone(), value.clone())).collect());
        Cow::Owned(Self { origin: self.origin.clone(), shape })
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Shape::Value(value) = &self.shape { value.as_str() } else { None }
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(|value| data::text(&value.to_json()))
    }

    pub fn name(&self) -> Result<String> {
        self.text("name").ok_or_else(|| self.error("this entry needs a `name`"))
    }

    pub fn json(&self, key: &str) -> Value {
        self.get(key).map_or(Value::Null, Self::to_json)
    }

    pub fn to_json(&self) -> Value {
        match &self.shape {
            Shape::Value(value) => value.clone(),
            Shape::List(items) => items.iter().map(Self::to_json).collect(),
            Shape::Map(entries) => {
                entries.iter().map(|(key, value)| (key.clone(), value.to_json())).collect()
            }
        }
    }

    pub fn has_jinja(&self) -> bool {
        match &self.shape {
            Shape::Value(value) => value.as_str().is_some_and(hindsql_jinja::has_jinja),
            Shape::List(items) => items.iter().any(Self::has_jinja),
            Shape::Map(entries) => entries.values().any(Self::has_jinja),
        }
    }

    /// With the Jinja in its text rendered, except under the keys that `is_late` picks, given each
    /// key's depth.
    pub fn rendered(
        mut self,
        globals: &hindsql_jinja::Value,
        is_late: &dyn Fn(&str, usize) -> bool,
    ) -> Result<Self> {
        self.render(globals, is_late, 0).map(|()| self)
    }

    fn render(
        &mut self,
        globals: &hindsql_jinja::Value,
        is_late: &dyn Fn(&str, usize) -> bool,
        depth: usize,
    ) -> Result<()> {
        match &mut self.shape {
            Shape::Value(Value::String(text)) if hindsql_jinja::has_jinja(text) => {
                let value = Template::compile(text, &self.origin)?.render_native(globals)?;
                *self = Self::from_json(hindsql_jinja::to_json(&value), &self.origin);
                Ok(())
            }
            Shape::Value(_) => Ok(()),
            Shape::List(items) => {
                items.iter_mut().try_for_each(|item| item.render(globals, is_late, depth))
            }
            Shape::Map(entries) => entries
                .iter_mut()
                .filter(|(key, _)| !is_late(key, depth))
                .try_for_each(|(_, value)| value.render(globals, is_late, depth + 1)),
        }
    }

    fn from_json(value: Value, origin: &Origin) -> Self {
        let inner = |value| Self::from_json(value, origin);
        let shape = match value {
            Value::Array(items) => Shape::List(items.into_iter().map(inner).collect()),
            Value::Object(fields) => {
                Shape::Map(fields.into_iter().map(|(key, value)| (key, inner(value))).collect())
            }
            scalar => Shape::Value(scalar),
        };
        Self { origin: origin.clone(), shape }
    }
}
