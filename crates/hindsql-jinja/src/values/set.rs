//! Python's set. It keeps the order of insertion, so that rendered SQL is the same on every run.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexSet;
use minijinja::value::{Enumerator, Object, ObjectRepr};
use minijinja::{Error, State, Value};
use parking_lot::Mutex;

use super::{hashable, is_hashable, items, none, repr};
use crate::arguments::exactly;
use crate::failure::{error, unknown_method};

type Members = IndexSet<Value>;

#[derive(Debug)]
pub(crate) struct Set(Mutex<Members>);

pub(crate) fn set(iterable: &Value) -> Result<Value, Error> {
    members(iterable).map(wrap)
}

fn wrap(members: Members) -> Value {
    Value::from_object(Set(Mutex::new(members)))
}

fn members(iterable: &Value) -> Result<Members, Error> {
    items(iterable)?.into_iter().map(hashable).collect()
}

impl Set {
    pub fn contains(&self, value: &Value) -> bool {
        is_hashable(value) && self.0.lock().contains(value)
    }

    pub fn members(&self) -> Members {
        self.0.lock().clone()
    }

    pub fn difference(&self, other: &Self) -> Value {
        wrap(&self.members() - &other.members())
    }

    fn combined(
        &self,
        others: &[Value],
        by: fn(&Members, &Members) -> Members,
    ) -> Result<Members, Error> {
        others.iter().try_fold(self.members(), |so_far, other| Ok(by(&so_far, &members(other)?)))
    }
}

impl Object for Set {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.lock().iter().cloned().collect())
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
        let member = || exactly(name, args, ["member"]).and_then(|[member]| hashable(member));
        let other = || members(&exactly(name, args, ["other"])?[0]);
        let combined = |operation| match operation {
            "union" => self.combined(args, |a, b| a | b),
            "intersection" => self.combined(args, |a, b| a & b),
            "difference" => self.combined(args, |a, b| a - b),
            "symmetric_difference" => self.combined(args, |a, b| a ^ b),
            _ => unknown_method(),
        };
        match name {
            "add" => {
                let member = member()?;
                self.0.lock().insert(member);
            }
            "update" => {
                for other in args {
                    let more = members(other)?;
                    self.0.lock().extend(more);
                }
            }
            "remove" | "discard" => {
                let member = member()?;
                if !self.0.lock().shift_remove(&member) && name == "remove" {
                    return Err(error(format!("{} is not in the set", repr(&member))));
                }
            }
            "clear" => self.0.lock().clear(),
            "pop" => {
                return self
                    .0
                    .lock()
                    .shift_remove_index(0)
                    .ok_or_else(|| error("the set is empty"));
            }
            "copy" => return Ok(wrap(self.members())),
            "issubset" => return Ok(self.members().is_subset(&other()?).into()),
            "issuperset" => return Ok(self.members().is_superset(&other()?).into()),
            "isdisjoint" => return Ok(self.members().is_disjoint(&other()?).into()),
            _ if let Some(operation) = name.strip_suffix("_update") => {
                let members = combined(operation)?;
                *self.0.lock() = members;
            }
            _ => return combined(name).map(wrap),
        }
        Ok(none())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&repr(&Value::from_dyn_object(self.clone())))
    }
}
