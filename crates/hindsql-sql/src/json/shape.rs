//! The type that holds every one of some JSON values. Values of different kinds are kept as text.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, Field};

use super::{Json, Kind};
use crate::files::values::Reading;

/// A stored type nests no deeper.
const MAX_DEPTH: usize = 30;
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
    places: HashMap<String, usize>,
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
                self.in_order.push((key.to_owned(), Shape::Unknown));
                self.in_order.len() - 1
            });
        &mut self.in_order[at].1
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
                self.bound(depth);
            }
            (kind, _) => self.merge(Self::Plain(reading_of(json, kind)), depth),
        }
    }

    pub fn merge(&mut self, other: Self, depth: usize) {
        use Reading::*;
        match (&mut *self, other) {
            (_, Self::Unknown) => {}
            (Self::Unknown, other) => *self = other,
            (Self::List(own), Self::List(theirs)) => own.merge(*theirs, depth + 1),
            (Self::Object(own), Self::Object(theirs)) => {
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
        Kind::Number if text.contains(['.', 'e', 'E']) => return Double { comma: false },
        Kind::Number => &[Integer, HugeInteger][..],
        Kind::Text if text.as_bytes().get(4) == Some(&b'-') => {
            &[Date(None), Timestamp(None), FineTimestamp, Instant]
        }
        _ => &[],
    };
    choices.iter().find(|reading| reading.fits(text)).cloned().unwrap_or(Text)
}
