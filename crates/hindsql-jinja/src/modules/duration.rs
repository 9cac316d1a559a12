//! `datetime.timedelta`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use minijinja::value::{DynObject, Object, ObjectRepr};
use minijinja::{Error, State, Value};

use crate::arguments::arguments;
use crate::failure::{error, unknown_method};
use crate::values::{Arithmetic, Number, type_name};

pub(super) const SECOND: i128 = 1_000_000;
pub(super) const DAY: i128 = 86_400 * SECOND;

/// Microseconds, fewer than a billion days' worth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Duration(pub i128);

impl Duration {
    fn of(microseconds: Number) -> Result<Value, Error> {
        let whole = match microseconds {
            Number::Int(whole) => Some(whole),
            other => Number::Float(other.to_float().round_ties_even()).to_integer(),
        };
        let whole = whole.filter(|whole| (whole / DAY).abs() < 1_000_000_000);
        Ok(Value::from_object(Self(whole.ok_or_else(|| error("the timedelta is too large"))?)))
    }

    pub fn construct(args: &[Value]) -> Result<Value, Error> {
        let names =
            ["days", "seconds", "microseconds", "milliseconds", "minutes", "hours", "weeks"];
        let units = [DAY, SECOND, 1, 1000, 60 * SECOND, 3600 * SECOND, 7 * DAY];
        let mut total = Number::Int(0);
        for (count, unit) in arguments("timedelta", args, names)?.into_iter().zip(units) {
            let Some(count) = count else { continue };
            let refuse =
                || error(format!("timedelta() takes numbers, not '{}'", type_name(&count)));
            let part = Arithmetic::Multiply
                .apply(Number::of(&count).ok_or_else(refuse)?, Number::Int(unit))?;
            total = Arithmetic::Add.apply(total, part)?;
        }
        Self::of(total)
    }

    fn parts(self) -> [(&'static str, i64); 3] {
        let rest = self.0.rem_euclid(DAY);
        [
            ("days", self.0.div_euclid(DAY)),
            ("seconds", rest / SECOND),
            ("microseconds", rest % SECOND),
        ]
        .map(|(name, count)| (name, count as i64))
    }

    pub fn python_repr(&self) -> String {
        let parts = self.parts().into_iter().filter(|part| part.1 != 0);
        let parts: Vec<_> = parts.map(|(name, count)| format!("{name}={count}")).collect();
        format!(
            "datetime.timedelta({})",
            if parts.is_empty() { "0".into() } else { parts.join(", ") }
        )
    }
}

pub(super) fn compute(op: Arithmetic, left: &Value, right: &Value) -> Option<Result<Value, Error>> {
    use Arithmetic::{Add, Divide, FloorDivide, Multiply, Remainder, Subtract};
    let span =
        |value: &Value| value.downcast_object_ref::<Duration>().map(|span| Number::Int(span.0));
    let (left, right) = match (op, span(left), span(right)) {
        (Divide | FloorDivide, Some(left), Some(right)) => {
            return Some(op.apply(left, right).map(Value::from));
        }
        (Add | Subtract | Remainder, Some(left), Some(right)) => (left, right),
        (Multiply | Divide | FloorDivide, Some(left), None) => (left, Number::of(right)?),
        (Multiply, None, Some(right)) => (Number::of(left)?, right),
        _ => return None,
    };
    Some(op.apply(left, right).and_then(Duration::of))
}

impl Object for Duration {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.0 != 0
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.parts().into_iter().find(|part| key.as_str() == Some(part.0)).map(|part| part.1.into())
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State,
        name: &str,
        _: &[Value],
    ) -> Result<Value, Error> {
        match name {
            "total_seconds" => Ok((self.0 as f64 / SECOND as f64).into()),
            _ => unknown_method(),
        }
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(self.0.cmp(&other.downcast_ref::<Self>()?.0))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [days, seconds, microseconds] = self.parts().map(|part| part.1);
        if days != 0 {
            write!(f, "{days} day{}, ", if days.abs() == 1 { "" } else { "s" })?;
        }
        write!(f, "{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
        if microseconds == 0 { Ok(()) } else { write!(f, ".{microseconds:06}") }
    }
}
