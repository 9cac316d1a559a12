//! From text to [`Yaml`].
//!
//! dbt's reader follows YAML 1.1 in part: `yes` and `off` are booleans but `y` and `n` are text,
//! `010` is eight, and `1e3` is text. So plain scalars are resolved here, from the parser's events.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::{Shape, Yaml};
use crate::data;
use crate::error::{Error, Result, origin};

const MAX_DEPTH: usize = 64;
/// Aliases of aliases multiply.
const MAX_COPIED_VALUES: usize = 2_000_000;

impl Yaml {
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        let (events, file) = (Parser::new_from_str(text), Arc::<str>::from(file));
        let mut reader = Reader { events, file, anchors: HashMap::new(), copied: 0 };
        let empty =
            Self { origin: origin(Arc::clone(&reader.file), 1), shape: Shape::Value(Value::Null) };
        let first = reader.next(0)?.unwrap_or(empty);
        while let Some(other) = reader.next(0)? {
            if !other.is_null() {
                return Err(other.error("a second YAML document starts here; a file holds one"));
            }
        }
        Ok(first)
    }

    /// How many values it holds, and how deep they go.
    fn extent(&self) -> (usize, usize) {
        let items = if let Shape::List(items) = &self.shape { &items[..] } else { &[] };
        let inner = items.iter().chain(self.entries().map(|(_, value)| value)).map(Self::extent);
        inner.fold((1, 0), |(all, deepest), (count, depth)| (all + count, deepest.max(depth + 1)))
    }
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
                let place = origin(Arc::clone(&self.file), cause.marker().line());
                Error::at(&place, format!("bad YAML: {}", cause.info()))
            })?;
            let origin = origin(Arc::clone(&self.file), span.start.line());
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
