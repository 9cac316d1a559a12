//! JSON values as slices of their text, taken apart only as far as they are needed.
//!
//! So keys keep their order, and a number keeps its digits until it is given a type.

mod parts;
mod path;
mod shape;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, StringViewArray, StructArray, new_null_array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{exec_datafusion_err, exec_err, not_impl_err};
use datafusion::error::Result;
use hindsql_store::types::sql_name;
use parts::{parts, string_end};
pub(crate) use path::Path;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
pub(crate) use shape::{MAX_DEPTH, Shape};

use crate::functions::casts::cast_values;

/// Valid JSON, with no space around it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Json<'a>(&'a str);

impl<'a> Deserialize<'a> for Json<'a> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(from).map(|raw| Self(raw.get()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Null,
    Boolean,
    Number,
    Text,
    List,
    Object,
}

/// What a string stands for. Half of a surrogate pair is no character, so such a string keeps its escapes.
#[inline]
fn unquoted(string: &str) -> Cow<'_, str> {
    let inner = string.get(1..string.len().saturating_sub(1)).unwrap_or_default();
    match inner.bytes().fold(false, |so_far, byte| so_far | (byte == b'\\')) {
        true => serde_json::from_str::<String>(string).map_or(inner.into(), Cow::Owned),
        false => inner.into(),
    }
}

pub(crate) fn shortened(text: &str) -> String {
    const SHOWN: usize = 60;
    text.chars().take(SHOWN).chain(text.chars().nth(SHOWN).map(|_| '…')).collect()
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        serde_json::from_str(text)
            .map_err(|cause| exec_datafusion_err!("'{}' is not JSON: {cause}", shortened(text)))
    }

    /// `text` must be the [`raw`](Self::raw) form of a value.
    pub fn already_checked(text: &'a str) -> Self {
        Self(text)
    }

    pub fn raw(self) -> &'a str {
        self.0
    }

    pub fn kind(self) -> Kind {
        match self.raw().as_bytes().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::List,
            Some(b'"') => Kind::Text,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    /// None, unless it is a list.
    pub fn items(self) -> Vec<Self> {
        if self.kind() == Kind::List { parts(self.0).map(Self).collect() } else { Vec::new() }
    }

    /// None, unless it is an object.
    pub fn for_each_member(self, mut visit: impl FnMut(Cow<'a, str>, Self)) {
        let mut parts = parts(if self.kind() == Kind::Object { self.0 } else { "" });
        while let (Some(key), Some(value)) = (parts.next(), parts.next()) {
            visit(unquoted(key), Self(value));
        }
    }

    pub fn members(self) -> Vec<(Cow<'a, str>, Self)> {
        let mut members = Vec::new();
        self.for_each_member(|key, value| members.push((key, value)));
        members
    }

    /// A string without its quotes, `None` for null, and anything else as JSON.
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self.kind() {
            Kind::Null => None,
            Kind::Text => Some(unquoted(self.0)),
            _ => Some(self.minified().into()),
        }
    }

    /// With no spaces, and fractions in their shortest form.
    pub fn minified(self) -> String {
        let (mut rest, mut out) = (self.raw(), String::new());
        while let Some(first) = rest.chars().next() {
            let length = match first {
                '"' => string_end(rest.as_bytes()),
                '-' | '0'..='9' => rest
                    .find(|each| !matches!(each, '-' | '+' | '.' | 'e' | 'E' | '0'..='9'))
                    .unwrap_or(rest.len()),
                _ => first.len_utf8(),
            };
            let token;
            (token, rest) = rest.split_at(length);
            let is_fraction = first != '"' && token.len() > 1 && token.contains(['.', 'e', 'E']);
            match is_fraction
                .then(|| token.parse().ok().and_then(serde_json::Number::from_f64))
                .flatten()
            {
                Some(number) => out.push_str(&number.to_string()),
                None => out.push_str(token.trim_start()),
            }
        }
        out
    }
}

/// Texts that hold JSON, as the values that it stands for.
pub(crate) fn read_nested(texts: &StringViewArray, to: &DataType, tries: bool) -> Result<ArrayRef> {
    let parse = |text| if tries { Ok(Json::parse(text).ok()) } else { Json::parse(text).map(Some) };
    to_array(
        &texts.iter().map(|text| text.map_or(Ok(None), parse)).collect::<Result<Vec<_>>>()?,
        to,
        tries,
    )
}

/// `values` as `to`. One that does not fit is an error or, if it `tries`, NULL.
pub(crate) fn to_array(values: &[Option<Json>], to: &DataType, tries: bool) -> Result<ArrayRef> {
    shaped_array(values, to, &Shape::Unknown, tries)
}

/// The same, where `shape` may say which keys a field stands for. Otherwise its name is its key.
pub(crate) fn shaped_array(
    values: &[Option<Json>],
    to: &DataType,
    shape: &Shape,
    tries: bool,
) -> Result<ArrayRef> {
    let those_of = |kind: Kind| {
        let mut kinds = values.iter().flatten();
        if let Some(odd) = kinds.find(|json| !tries && ![kind, Kind::Null].contains(&json.kind())) {
            return exec_err!("{} cannot be cast to {}", shortened(odd.raw()), sql_name(to));
        }
        Ok(values
            .iter()
            .map(|json| json.is_some_and(|json| json.kind() == kind))
            .collect::<NullBuffer>())
    };
    Ok(match to {
        DataType::Null => new_null_array(to, values.len()),
        DataType::Struct(fields) => {
            let mut places: HashMap<_, _, foldhash::fast::FixedState> =
                fields.iter().enumerate().map(|(at, field)| (field.name().as_str(), at)).collect();
            let mut shapes = vec![&Shape::Unknown; fields.len()];
            if let Shape::Object(members) = shape {
                let by_name = std::mem::take(&mut places);
                for (key, (name, shape)) in members.fields() {
                    if let Some(&at) = by_name.get(name.as_str()) {
                        places.insert(key, at);
                        shapes[at] = shape;
                    }
                }
            }
            let mut parts = vec![vec![None; values.len()]; fields.len()];
            for (row, json) in
                values.iter().enumerate().filter_map(|(row, json)| Some((row, (*json)?)))
            {
                json.for_each_member(|key, value| {
                    places.get(&*key).into_iter().for_each(|&at| parts[at][row] = Some(value))
                });
            }
            let parts = fields.iter().zip(parts).zip(shapes).map(|((field, part), shape)| {
                shaped_array(&part, field.data_type(), shape, tries)
                    .map_err(|cause| cause.context(field.name().as_str()))
            });
            let nulls = Some(those_of(Kind::Object)?).filter(|nulls| nulls.null_count() > 0);
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                parts.collect::<Result<_>>()?,
                nulls,
                values.len(),
            )?)
        }
        DataType::List(item) => {
            let lists: Vec<_> =
                values.iter().map(|json| json.map(Json::items).unwrap_or_default()).collect();
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
            let items = shaped_array(
                &lists.into_iter().flatten().map(Some).collect::<Vec<_>>(),
                item.data_type(),
                if let Shape::List(item) = shape { item } else { &Shape::Unknown },
                tries,
            )?;
            Arc::new(ListArray::try_new(
                Arc::clone(item),
                offsets,
                items,
                Some(those_of(Kind::List)?),
            )?)
        }
        other if other.is_nested() => {
            return not_impl_err!("text cannot be cast to {}", sql_name(to));
        }
        _ => {
            let texts = values.iter().map(|json| match (*json)? {
                number if number.kind() == Kind::Number => Some(number.raw().into()),
                other => other.text(),
            });
            cast_values(&(Arc::new(texts.collect::<StringViewArray>()) as _), to, tries)?
        }
    })
}
