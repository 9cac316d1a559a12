//! Python's list.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use minijinja::value::{DynObject, Enumerator, Object, ObjectRepr};
use minijinja::{Error, State, Value};
use parking_lot::Mutex;

use super::compare::{equal, sorted, total_order};
use super::{check_items, items, none, repr, with_stack};
use crate::arguments::{arguments, exactly, flag, integer, integer_or};
use crate::failure::{error, unknown_method};

pub(crate) struct List(Mutex<Vec<Value>>);

/// A list that templates can change.
pub fn list(items: Vec<Value>) -> Value {
    Value::from_object(List(Mutex::new(items)))
}

/// Where `wanted` first is in `items`.
pub(crate) fn position(items: &[Value], wanted: &Value) -> Result<Option<usize>, Error> {
    for (at, item) in items.iter().enumerate() {
        if equal(item, wanted)? {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

impl List {
    pub fn items(&self) -> Vec<Value> {
        self.0.lock().clone()
    }

    /// Iterates without a copy, and sees items that are appended meanwhile.
    pub fn live(self: &Arc<Self>) -> impl Iterator<Item = Value> + use<> {
        Live { list: self.clone(), at: 0 }
    }

    fn extend(&self, more: impl ExactSizeIterator<Item = Value>) -> Result<(), Error> {
        let mut items = self.0.lock();
        check_items(items.len() + more.len())?;
        items.extend(more);
        Ok(())
    }

    fn pop(&self, index: i64) -> Result<Value, Error> {
        let mut items = self.0.lock();
        let at = usize::try_from(if index < 0 { index + items.len() as i64 } else { index });
        let at = at.ok().filter(|&at| at < items.len());
        Ok(items.remove(at.ok_or_else(|| error("pop index out of range"))?))
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.lock().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Iter(Box::new(self.live()))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.0.lock().len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State,
        name: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        match name {
            "append" => self.extend(exactly(name, args, ["object"])?.into_iter())?,
            "extend" => self.extend(items(&exactly(name, args, ["iterable"])?[0])?.into_iter())?,
            "insert" => {
                let [index, item] = exactly(name, args, ["index", "object"])?;
                let (index, mut items) = (integer(&index)?, self.0.lock());
                let length = check_items(items.len())? as i64;
                let at = if index < 0 { index + length } else { index };
                items.insert(at.clamp(0, length) as usize, item);
            }
            "pop" => {
                let [index] = arguments(name, args, ["index"])?;
                return self.pop(integer_or(index, -1)?);
            }
            "remove" => {
                let [item] = exactly(name, args, ["value"])?;
                let absent = || error(format!("{} is not in the list", repr(&item)));
                self.pop(position(&self.items(), &item)?.ok_or_else(absent)? as i64)?;
            }
            "sort" => {
                let [key, reverse] = arguments(name, args, ["key", "reverse"])?;
                let key = |item: &Value| match &key {
                    Some(key) => key.call(state, std::slice::from_ref(item)),
                    None => Ok(item.clone()),
                };
                let sorted = sorted(self.items(), key, flag(reverse))?;
                *self.0.lock() = sorted;
            }
            "reverse" => self.0.lock().reverse(),
            "clear" => self.0.lock().clear(),
            _ => return unknown_method(),
        }
        Ok(none())
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        let other = other.downcast_ref::<Self>()?;
        Some(total_order(|| self.items().cmp(&other.items())))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&repr(&Value::from_dyn_object(self.clone())))
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<list>")
    }
}

impl Drop for List {
    fn drop(&mut self) {
        with_stack(|| self.0.get_mut().clear());
    }
}

struct Live {
    list: Arc<List>,
    at: usize,
}

impl Iterator for Live {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let item = self.list.0.lock().get(self.at).cloned()?;
        self.at += 1;
        Some(item)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.list.0.lock().len().saturating_sub(self.at);
        (left, Some(left))
    }
}
