//! YAML as dbt reads it, with the line of every value.
//!
//! dbt's reader follows YAML 1.1 in part: `yes` and `off` are booleans but `y` and `n` are text,
//! `010` is eight, and `1e3` is text. So plain scalars are resolved here, from the parser's events.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use hindsql_jinja::{Origin, Template};
use indexmap::IndexMap;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use crate::data;
use crate::error::{Error, Result, origin};
use crate::files::read_text;

const MAX_DEPTH: usize = 64;
/// Aliases of aliases multiply.
const MAX_COPIED_VALUES: usize = 2_000_000;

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
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        let (events, file) = (Parser::new_from_str(text), Arc::<str>::from(file));
        let mut reader = Reader { events, file, anchors: HashMap::new(), copied: 0 };
        let empty = Self { origin: origin(file_of(&reader), 1), shape: Shape::Value(Value::Null) };
        let first = reader.next(0)?.unwrap_or(empty);
        while let Some(other) = reader.next(0)? {
            if !other.is_null() {
                return Err(other.error("a second YAML document starts here; a file holds one"));
            }
        }
        Ok(first)
    }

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

    /// How many values it holds, and how deep they go.
    fn extent(&self) -> (usize, usize) {
        let items = if let Shape::List(items) = &self.shape { &items[..] } else { &[] };
        let inner = items.iter().chain(self.entries().map(|(_, value)| value)).map(Self::extent);
        inner.fold((1, 0), |(all, deepest), (count, depth)| (all + count, deepest.max(depth + 1)))
    }
}

fn file_of(reader: &Reader) -> Arc<str> {
    Arc::clone(&reader.file)
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    file: Arc<str>,
    anchors: HashMap<usize, Yaml>,
    copied: usize,
}

impl Reader<'_> {
    /// The next value; `None` at the end of a list, a mapping or the text.
    fn next(&mut self, depth: usize) -> Result<Option<Yaml>> {
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|cause| {
                let place = origin(file_of(self), cause.marker().line());
                Error::at(&place, format!("bad YAML: {}", cause.info()))
            })?;
            let origin = origin(file_of(self), span.start.line());
            let too_deep = || Error::at(&origin, format!("YAML is nested over {MAX_DEPTH} deep"));
            let (shape, anchor) = match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ if depth > MAX_DEPTH => return Err(too_deep()),
                Event::Scalar {
                    value,
                    style: ScalarStyle::Plain { .. },
                    anchor_id,
                    tag: None,
                    ..
                } => (Shape::Value(resolve(&value)), anchor_id),
                Event::Scalar { value, anchor_id, .. } => {
                    (Shape::Value(value.into_owned().into()), anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => {
                    let items = std::iter::from_fn(|| self.next(depth + 1).transpose());
                    (Shape::List(items.collect::<Result<_>>()?), anchor_id)
                }
                Event::MappingStart { anchor_id, .. } => (self.mapping(depth + 1)?, anchor_id),
                Event::Alias { anchor_id, .. } => {
                    let original = self.anchors.get(&anchor_id);
                    let original = original
                        .ok_or_else(|| Error::at(&origin, "an alias is inside what it names"))?;
                    let (count, height) = original.extent();
                    self.copied += count;
                    if depth + height > MAX_DEPTH {
                        return Err(too_deep());
                    } else if self.copied > MAX_COPIED_VALUES {
                        return Err(Error::at(&origin, "aliases copy over 2 million values"));
                    }
                    (original.shape.clone(), 0)
                }
                _ => continue,
            };
            let value = Yaml { origin, shape };
            self.anchors.extend((anchor != 0).then(|| (anchor, value.clone())));
            return Ok(Some(value));
        }
        Ok(None)
    }

    fn mapping(&mut self, depth: usize) -> Result<Shape> {
        let mut entries = IndexMap::default();
        while let Some(key) = self.next(depth)? {
            let (Shape::Value(name), Some(value)) = (&key.shape, self.next(depth)?) else {
                return Err(key.error("bad YAML: put quotes round a value that starts with {{"));
            };
            if name != "<<" {
                entries.insert(data::text(name), value);
                continue;
            }
            for (name, value) in value.items().iter().flat_map(Yaml::entries) {
                entries.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        Ok(Shape::Map(entries))
    }
}

fn resolve(plain: &str) -> Value {
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        _ => number(plain).unwrap_or_else(|| plain.into()),
    }
}

fn number(plain: &str) -> Option<Value> {
    let unsigned = plain.strip_prefix(['-', '+']).unwrap_or(plain);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        return None;
    }
    let (digits, sign) = (unsigned.replace('_', ""), if plain.starts_with('-') { -1 } else { 1 });
    let (digits, radix) = match digits.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0b", digits)) => (digits, 2),
        _ if digits.contains('.') => {
            let exponent = digits.split_once(['e', 'E']).map(|(_, exponent)| exponent);
            let number: f64 = digits.parse().ok()?;
            let is_number = exponent.is_none_or(|exponent| exponent.starts_with(['-', '+']));
            return is_number.then(|| (sign as f64 * number).into());
        }
        _ => (digits.as_str(), if digits.starts_with('0') { 8 } else { 10 }),
    };
    Some((sign * i64::from_str_radix(digits, radix).ok()?).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Yaml;

    #[test]
    fn scalars_and_merges_are_read_as_dbt_reads_them() {
        let text =
            "a: [y, N, yes, off, '1', 010, 089, 1_000, 1e3, 1.5e+3, -.5, 1.2.3, ~, 2026-01-01]
base: &base {x: 1, y: 2}
more: {y: 3, <<: *base}";
        let read = Yaml::parse(text, "a.yml").unwrap();
        assert_eq!(
            read.json("a"),
            json!([
                "y",
                "N",
                true,
                false,
                "1",
                8,
                "089",
                1000,
                "1e3",
                1500.0,
                -0.5,
                "1.2.3",
                null,
                "2026-01-01"
            ])
        );
        assert_eq!(read.json("more"), json!({"x": 1, "y": 3}));
        assert_eq!(read.get("more").unwrap().origin.line, 3);
    }
}
