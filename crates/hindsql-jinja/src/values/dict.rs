//! Python's dict. Its read-only methods are those that every mapping gets.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::value::{DynObject, Enumerator, Object, ValueKind};
use minijinja::{Error, State, Value};
use parking_lot::Mutex;

use super::compare::total_order;
use super::{hashable, is_hashable, items, none, pairs, repr, with_stack};
use crate::arguments::{bind, missing, split, too_many};
use crate::failure::{error, unknown_method};

pub(crate) struct Dict(Mutex<IndexMap<Value, Value>>);

/// A dict that templates can change. It keeps the order of its keys.
pub fn dict<K: Into<Value>>(pairs: impl IntoIterator<Item = (K, Value)>) -> Value {
    let entries = pairs.into_iter().map(|(key, value)| (key.into(), value)).collect();
    Value::from_object(Dict(Mutex::new(entries)))
}

/// A dict whose keys come from a template.
pub(crate) fn checked_dict(pairs: impl Iterator<Item = (Value, Value)>) -> Result<Value, Error> {
    let checked = pairs.map(|(key, value)| Ok((hashable(key)?, value)));
    Ok(Value::from_object(Dict(Mutex::new(checked.collect::<Result<_, Error>>()?))))
}

/// The entries that `dict()` and `update()` take: a mapping or pairs, then keywords.
pub(crate) fn entries(function: &str, args: &[Value]) -> Result<Vec<(Value, Value)>, Error> {
    let (positional, named) = split(args);
    let pair = |item: &Value| match <[Value; 2]>::try_from(items(item)?) {
        Ok([key, value]) => Ok((hashable(key)?, value)),
        Err(_) => Err(error(format!("{function}() takes pairs, not {}", repr(item)))),
    };
    let mut entries = match positional {
        [] => Vec::new(),
        [mapping] if mapping.kind() == ValueKind::Map => pairs(mapping).collect(),
        [sequence] => items(sequence)?.iter().map(pair).collect::<Result<_, _>>()?,
        _ => return Err(too_many(function, 1, positional.len())),
    };
    entries.extend(named);
    Ok(entries)
}

impl Dict {
    fn entries(&self) -> Vec<(Value, Value)> {
        self.0.lock().iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if is_hashable(key) { self.0.lock().get(key).cloned() } else { None }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::RevKeyValueIter(Box::new(self.entries().into_iter()))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.0.lock().len())
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State,
        name: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        match name {
            "update" => {
                let entries = entries(name, args)?;
                self.0.lock().extend(entries);
            }
            "setdefault" | "pop" => {
                let [key, default] = bind(name, args, ["key", "default"])?;
                let key = hashable(key.ok_or_else(|| missing(name, "key"))?)?;
                if name == "setdefault" {
                    return Ok(self
                        .0
                        .lock()
                        .entry(key)
                        .or_insert(default.unwrap_or_else(none))
                        .clone());
                }
                let removed = self.0.lock().shift_remove(&key);
                return removed
                    .or(default)
                    .ok_or_else(|| error(format!("there is no key {}", repr(&key))));
            }
            "popitem" => {
                return self
                    .0
                    .lock()
                    .pop()
                    .map(Value::from)
                    .ok_or_else(|| error("the dict is empty"));
            }
            "clear" => self.0.lock().clear(),
            _ => return unknown_method(),
        }
        Ok(none())
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        let mut both = [self.entries(), other.downcast_ref::<Self>()?.entries()];
        both.iter_mut().for_each(|entries| entries.sort_by_cached_key(|(key, _)| repr(key)));
        Some(total_order(|| both[0].cmp(&both[1])))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&repr(&Value::from_dyn_object(self.clone())))
    }
}

impl fmt::Debug for Dict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<dict>")
    }
}

impl Drop for Dict {
    fn drop(&mut self) {
        with_stack(|| self.0.get_mut().clear());
    }
}
