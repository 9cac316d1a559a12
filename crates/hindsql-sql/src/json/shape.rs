//! The type that holds every one of some JSON values. Values of different kinds are kept as text.
//!
//! Names match in any case, so `id` in one object and `ID` in another are one field. If an object
//! has both, case has a meaning there, and they are the fields `id` and `ID_1`.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{DataType, Field};

use super::{Json, Kind};
use crate::files::unique_names;
use crate::files::values::Reading;

/// A stored type nests no deeper.
pub(crate) const MAX_DEPTH: usize = 30;
/// An object with more keys than this, over all rows, is a map of data rather than a record.
const MAX_KEYS: usize = 10_000;
const MAX_INNER_KEYS: usize = 500;

#[derive(Debug, Clone, Default)]
pub(crate) enum Shape {
    #[default]
    Unknown,
    Plain(Reading),
    List(Box<Shape>),
    Object(Box<Members>),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Members {
    in_order: Vec<(String, Shape)>,
    /// Of each key as it is spelt.
    places: HashMap<String, usize>,
    in_lower_case: HashSet<String>,
    minds_case: bool,
}

impl Members {
    /// `likely` is where the key is if every object has the same ones.
    fn entry(&mut self, key: &str, likely: usize) -> &mut Shape {
        let is_there = self.in_order.get(likely).is_some_and(|(own, _)| own == key);
        let at = is_there
            .then_some(likely)
            .or_else(|| self.places.get(key).copied())
            .unwrap_or_else(|| {
                self.places.insert(key.to_owned(), self.in_order.len());
                self.in_lower_case.insert(key.to_lowercase());
                self.in_order.push((key.to_owned(), Shape::Unknown));
                self.in_order.len() - 1
            });
        &mut self.in_order[at].1
    }

    fn note_case(&mut self, object: Json) {
        if !self.minds_case && self.in_lower_case.len() < self.places.len() {
            let mut spellings = HashMap::new();
            object.for_each_member(|key, _| {
                let other = spellings.insert(key.to_lowercase(), key.clone());
                self.minds_case |= other.is_some_and(|other| other != key);
            });
        }
    }

    fn settle(&mut self, depth: usize) {
        let mut firsts = HashMap::new();
        for (key, shape) in std::mem::take(&mut self.in_order) {
            let folded = if self.minds_case { key.clone() } else { key.to_lowercase() };
            let at = *firsts.entry(folded).or_insert(self.in_order.len());
            self.places.insert(key.clone(), at);
            match self.in_order.get_mut(at) {
                Some((_, first)) => first.merge(shape, depth + 1),
                None => self.in_order.push((key, shape)),
            }
        }
        let names = unique_names(self.in_order.iter().map(|(key, _)| key.as_str()));
        for ((key, shape), name) in self.in_order.iter_mut().zip(names) {
            *key = name;
            shape.settle(depth + 1);
        }
    }

    /// Each key, with the name and shape of its field.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &(String, Shape))> {
        self.places.iter().map(|(key, &at)| (key.as_str(), &self.in_order[at]))
    }
}

impl Shape {
    /// Widens it to hold `json`, which lies `depth` levels down.
    pub fn add(&mut self, json: Json, depth: usize) {
        match (json.kind(), &mut *self) {
            (Kind::Null, _) | (_, Self::Plain(Reading::Text)) => {}
            (Kind::List | Kind::Object, Self::Unknown) if depth < MAX_DEPTH => {
                *self = if json.kind() == Kind::List {
                    Self::List(Box::default())
                } else {
                    Self::Object(Box::default())
                };
                self.add(json, depth);
            }
            (Kind::List, Self::List(item)) => {
                json.items().into_iter().for_each(|each| item.add(each, depth + 1))
            }
            (Kind::Object, Self::Object(members)) => {
                let mut at = 0..;
                json.for_each_member(|key, value| {
                    members.entry(&key, at.next().unwrap_or(0)).add(value, depth + 1)
                });
                members.note_case(json);
                self.bound(depth);
            }
            (kind, own) => match reading_of(json, kind) {
                same if matches!(own, Self::Plain(own) if *own == same) => {}
                other => own.merge(Self::Plain(other), depth),
            },
        }
    }

    pub fn merge(&mut self, other: Self, depth: usize) {
        use Reading::*;
        match (&mut *self, other) {
            (_, Self::Unknown) => {}
            (Self::Unknown, other) => *self = other,
            (Self::List(own), Self::List(theirs)) => own.merge(*theirs, depth + 1),
            (Self::Object(own), Self::Object(theirs)) => {
                own.minds_case |= theirs.minds_case;
                for (at, (key, shape)) in theirs.in_order.into_iter().enumerate() {
                    own.entry(&key, at).merge(shape, depth + 1);
                }
                self.bound(depth);
            }
            (Self::Plain(own), Self::Plain(theirs)) => {
                let orders = [
                    &[Integer, HugeInteger, Double { comma: false }][..],
                    &[Date(None), Timestamp(None), FineTimestamp],
                ];
                let wider = |order: &&[Reading]| {
                    let [a, b] = [&*own, &theirs]
                        .map(|reading| order.iter().position(|each| each == reading));
                    Some(order[a?.max(b?)].clone())
                };
                if *own != theirs {
                    *own = orders.iter().find_map(wider).unwrap_or(Text);
                }
            }
            _ => *self = Self::Plain(Text),
        }
    }

    /// Turns keys into fields, once every value has been added.
    pub fn settle(&mut self, depth: usize) {
        match self {
            Self::List(item) => item.settle(depth + 1),
            Self::Object(members) => members.settle(depth),
            Self::Unknown | Self::Plain(_) => {}
        }
    }

    fn bound(&mut self, depth: usize) {
        let most = if depth == 0 { MAX_KEYS } else { MAX_INNER_KEYS };
        if matches!(self, Self::Object(members) if members.in_order.len() > most) {
            *self = Self::Plain(Reading::Text);
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Unknown => DataType::Null,
            Self::Plain(reading) => reading.data_type(),
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Object(members) if members.in_order.is_empty() => DataType::Utf8View,
            Self::Object(members) => DataType::Struct(
                members
                    .in_order
                    .iter()
                    .map(|(key, shape)| Field::new(key, shape.data_type(), true))
                    .collect(),
            ),
        }
    }
}

fn reading_of(json: Json, kind: Kind) -> Reading {
    use Reading::*;
    let text = json.raw().trim_matches('"');
    let choices = match kind {
        Kind::Boolean => return Boolean,
        Kind::Number if text.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => {
            return Double { comma: false };
        }
        Kind::Number => &[Integer, HugeInteger][..],
        Kind::Text if text.as_bytes().get(4) == Some(&b'-') => {
            &[Date(None), Timestamp(None), FineTimestamp, Instant]
        }
        _ => &[],
    };
    choices.iter().find(|reading| reading.fits(text)).cloned().unwrap_or(Text)
}
