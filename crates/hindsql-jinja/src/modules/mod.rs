//! The parts of Python's library that dbt offers as `modules`.

mod calendar_text;
mod constructors;
mod duration;
mod itertools;
mod moment;
mod pattern;
mod re;
mod zone;

use std::cmp::Ordering;
use std::sync::Arc;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, State, Value};

use self::duration::Duration;
use self::moment::{Kind, Moment};
use self::zone::Zone;
use crate::values::{Arithmetic, dict, is};

type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

/// The global `modules`. `now` gives microseconds since 1970. Local time is UTC.
pub fn modules(now: Arc<dyn Fn() -> i64 + Send + Sync>) -> Value {
    dict([
        ("pytz", zone::pytz()),
        ("datetime", constructors::module(&now)),
        ("re", re::module()),
        ("itertools", itertools::module()),
    ])
}

/// A `datetime.datetime`, in UTC or without a zone.
pub fn datetime(time: NaiveDateTime, is_utc: bool) -> Value {
    Moment::new(Kind::DateTime, time, is_utc.then(Zone::utc)).into()
}

/// A `datetime.date`.
pub fn date(day: NaiveDate) -> Value {
    Moment::new(Kind::Date, day.and_time(NaiveTime::MIN), None).into()
}

/// A constructor with attributes, such as `datetime.date`.
#[derive(Debug)]
pub(crate) struct Class {
    construct: Value,
    members: Value,
}

impl Object for Class {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.members.as_object()?.get_value(key)
    }

    fn call(self: &Arc<Self>, state: &mut State, args: &[Value]) -> Result<Value, Error> {
        self.construct.call(state, args)
    }
}

pub(crate) fn type_name(value: &Value) -> Option<&'static str> {
    let moment = value.downcast_object_ref::<Moment>().map(|moment| moment.kind.name());
    moment.or_else(|| is::<Duration>(value).then_some("timedelta"))
}

pub(crate) fn repr(value: &Value) -> Option<String> {
    let moment = value.downcast_object_ref().map(calendar_text::repr);
    moment.or_else(|| value.downcast_object_ref().map(Duration::python_repr))
}

pub(crate) fn strftime(value: &Value, format: &str) -> Option<String> {
    Some(calendar_text::strftime(value.downcast_object_ref()?, format))
}

/// The order of two times or two durations, if they have one.
pub(crate) fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left.downcast_object_ref::<Moment>(), right.downcast_object_ref()) {
        (Some(left), Some(right)) => Some(left.since(right)?.cmp(&Duration(0))),
        _ => Some(left.downcast_object_ref::<Duration>()?.cmp(right.downcast_object_ref()?)),
    }
}

/// Arithmetic on times and durations, or `None` if it is not defined for these.
pub(crate) fn compute(op: Arithmetic, left: &Value, right: &Value) -> Option<Result<Value, Error>> {
    let moment = |value: &Value| {
        value.downcast_object::<Moment>().filter(|moment| moment.kind != Kind::Time)
    };
    let duration = |value: &Value| value.downcast_object_ref::<Duration>().copied();
    match (op, moment(left), moment(right)) {
        (Arithmetic::Subtract, Some(left), Some(right)) => {
            Some(Ok(Value::from_object(left.since(&right)?)))
        }
        (Arithmetic::Add, Some(moment), None) => Some(moment.shifted(duration(right)?, 1)),
        (Arithmetic::Add, None, Some(moment)) => Some(moment.shifted(duration(left)?, 1)),
        (Arithmetic::Subtract, Some(moment), None) => Some(moment.shifted(duration(right)?, -1)),
        _ => duration::compute(op, left, right),
    }
}
