//! Python's arithmetic: division rounds down, a remainder takes the divisor's sign, and dividing
//! by zero is an error.

use std::cmp::Ordering;

use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use super::Decimal;
use crate::failure::error;

/// Decimals have at most this many places; a finer product is a float.
const FINEST: u32 = 76;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Number {
    Int(i128),
    Float(f64),
    Decimal(Decimal),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::FloorDivide => "//",
            Self::Remainder => "%",
            Self::Power => "**",
        }
    }

    pub fn apply(self, left: Number, right: Number) -> Result<Number, Error> {
        let divides = matches!(self, Self::Divide | Self::FloorDivide | Self::Remainder);
        if divides && right.to_float() == 0.0
            || self == Self::Power && left.to_float() == 0.0 && right.to_float() < 0.0
        {
            return Err(error("division by zero"));
        }
        match (left, right) {
            (Number::Int(_), Number::Int(b))
                if self == Self::Divide || self == Self::Power && b < 0 => {}
            (Number::Int(a), Number::Int(b)) => {
                let too_large = || error("the result does not fit in an integer of 128 bits");
                return self.on_integers(a, b).map(Number::Int).ok_or_else(too_large);
            }
            _ => {
                if let Some(exact) =
                    left.exact().zip(right.exact()).and_then(|(a, b)| self.on_decimals(a, b))
                {
                    return Ok(Number::Decimal(exact));
                }
            }
        }
        Ok(Number::Float(self.on_floats(left.to_float(), right.to_float())))
    }

    fn on_integers(self, a: i128, b: i128) -> Option<i128> {
        let rounds_up = || Some(a.checked_rem(b)? != 0 && (a < 0) != (b < 0));
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide | Self::FloorDivide => Some(a.checked_div(b)? - i128::from(rounds_up()?)),
            Self::Remainder => Some(a.checked_rem(b)? + if rounds_up()? { b } else { 0 }),
            Self::Power => a.checked_pow(b.try_into().ok()?),
        }
    }

    fn on_decimals(self, a: Decimal, b: Decimal) -> Option<Decimal> {
        let (a, b, scale) = match self {
            Self::Add | Self::Subtract => a.aligned(b)?,
            Self::Multiply if a.scale + b.scale <= FINEST => (a.units, b.units, a.scale + b.scale),
            _ => return None,
        };
        Some(Decimal { units: self.on_integers(a, b)?, scale })
    }

    fn on_floats(self, a: f64, b: f64) -> f64 {
        let remainder = || match a % b {
            rest if rest == 0.0 => rest.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        };
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::FloorDivide => ((a - remainder()) / b).round(),
            Self::Remainder => remainder(),
            Self::Power => a.powf(b),
        }
    }
}

impl Number {
    pub fn of(value: &Value) -> Option<Self> {
        match value.kind() {
            ValueKind::Bool => Some(Self::Int(value.is_true().into())),
            ValueKind::Number if value.is_integer() => value.clone().try_into().ok().map(Self::Int),
            ValueKind::Number => value.clone().try_into().ok().map(Self::Float),
            _ => value.downcast_object_ref().copied().map(Self::Decimal),
        }
    }

    pub fn to_float(self) -> f64 {
        match self {
            Self::Int(int) => int as f64,
            Self::Float(float) => float,
            Self::Decimal(decimal) => decimal.to_float(),
        }
    }

    /// Drops the fraction.
    pub fn to_integer(self) -> Option<i128> {
        match self {
            Self::Int(int) => Some(int),
            Self::Float(float) => (float.abs() < i128::MAX as f64).then_some(float as i128),
            Self::Decimal(Decimal { units, scale }) => {
                Some(10i128.checked_pow(scale).map_or(0, |one| units / one))
            }
        }
    }

    fn exact(self) -> Option<Decimal> {
        match self {
            Self::Int(units) => Some(Decimal { units, scale: 0 }),
            Self::Float(_) => None,
            Self::Decimal(decimal) => Some(decimal),
        }
    }

    pub fn order(self, other: Self) -> Option<Ordering> {
        match self.exact().zip(other.exact()) {
            Some((left, right)) => Some(left.order(right)),
            None => self.to_float().partial_cmp(&other.to_float()),
        }
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        match number {
            Number::Int(int) => i64::try_from(int).map_or_else(|_| int.into(), Self::from),
            Number::Float(float) => float.into(),
            Number::Decimal(decimal) => Self::from_object(decimal),
        }
    }
}
