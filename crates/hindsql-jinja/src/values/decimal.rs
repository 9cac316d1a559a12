//! A query's decimal, which keeps its trailing zeros: `1.50 * 2` is `3.00`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{DynObject, Object, ObjectRepr};

/// `units` times ten to the power of minus `scale`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Decimal {
    pub units: i128,
    pub scale: u32,
}

/// A decimal that prints as `digits` does, and computes and compares as a number. Digits without a
/// point give an integer, and those that do not fit in 128 bits give a float.
pub fn decimal(digits: &str) -> Value {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    match (format!("{whole}{fraction}").parse::<i128>(), fraction.len() as u32) {
        (Ok(units), 0) => super::Number::Int(units).into(),
        (Ok(units), scale) => Value::from_object(Decimal { units, scale }),
        (Err(_), _) => digits.parse::<f64>().map_or_else(|_| digits.into(), Value::from),
    }
}

impl Decimal {
    pub fn to_float(self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    /// Both numbers in the units of the finer one, and its scale.
    pub fn aligned(self, other: Self) -> Option<(i128, i128, u32)> {
        let scale = self.scale.max(other.scale);
        let units = |of: Self| of.units.checked_mul(10i128.checked_pow(scale - of.scale)?);
        Some((units(self)?, units(other)?, scale))
    }

    /// Rounds half to even.
    pub fn rounded(self, scale: u32) -> Option<Self> {
        let (units, step, _) = self.aligned(Self { units: 1, scale })?;
        let (down, rest) = (units.div_euclid(step), units.rem_euclid(step));
        let goes_up = rest > step - rest || rest == step - rest && down % 2 != 0;
        Some(Self { units: down + i128::from(goes_up), scale })
    }

    pub fn order(self, other: Self) -> Ordering {
        let roughly = || self.to_float().total_cmp(&other.to_float());
        self.aligned(other).map_or_else(roughly, |(left, right, _)| left.cmp(&right))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.units.unsigned_abs().to_string();
        let digits = "0".repeat((self.scale as usize + 1).saturating_sub(digits.len())) + &digits;
        let (whole, fraction) = digits.split_at(digits.len() - self.scale as usize);
        let (sign, point) =
            (if self.units < 0 { "-" } else { "" }, if self.scale > 0 { "." } else { "" });
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}

impl Object for Decimal {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.units != 0
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(self.order(*other.downcast_ref::<Self>()?))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
