//! Time zones as pytz has them.
//!
//! A zone carries one offset, which only `localize`, `normalize` and `astimezone` choose by the
//! date. Straight from `pytz.timezone` that is the zone's oldest, so New York is `-04:56`.

use std::fmt;
use std::sync::Arc;

use chrono::{NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;
use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, State, Value};

use super::duration::{Duration, SECOND};
use super::moment::Moment;
use crate::arguments::{arguments, exactly, flag, function, integer, string};
use crate::failure::{error, unknown_method};
use crate::values::{dict, type_name};

#[derive(Debug, Clone)]
pub(super) struct Zone {
    rules: Option<Tz>,
    /// Seconds ahead of UTC.
    pub offset: i32,
    pub abbreviation: String,
}

pub(super) fn pytz() -> Value {
    let timezone = |args: &[Value]| {
        let [name] = exactly("timezone", args, ["zone"])?;
        let name = string(&name)?;
        let rules =
            chrono_tz::TZ_VARIANTS.iter().find(|known| known.name().eq_ignore_ascii_case(name));
        let rules = rules.ok_or_else(|| error(format!("unknown time zone '{name}'")))?;
        let long_ago = NaiveDate::from_ymd_opt(1800, 1, 1).unwrap_or_default();
        Ok(Zone::by_rules(*rules, long_ago.into()).into())
    };
    let fixed = |args: &[Value]| {
        let [minutes] = exactly("FixedOffset", args, ["offset"])?;
        Ok(Zone::fixed(i128::from(integer(&minutes)?) * 60)?.into())
    };
    let names = Value::make_iterable(|| chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
    dict([
        ("timezone", function(timezone)),
        ("FixedOffset", function(fixed)),
        ("utc", Zone::utc().into()),
        ("UTC", Zone::utc().into()),
        ("all_timezones", names),
    ])
}

/// `+01:00`, with the separator given.
pub(super) fn offset_text(seconds: i32, separator: &str) -> String {
    let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, seconds.abs() / 60);
    format!("{sign}{:02}{separator}{:02}", minutes / 60, minutes % 60)
}

impl Zone {
    pub fn utc() -> Self {
        Self { rules: None, offset: 0, abbreviation: "UTC".into() }
    }

    pub fn fixed(seconds: i128) -> Result<Self, Error> {
        let offset = i32::try_from(seconds).ok().filter(|offset| offset.unsigned_abs() < 86_400);
        Ok(match offset.ok_or_else(|| error("a zone's offset must be less than a day"))? {
            0 => Self::utc(),
            offset => Self {
                rules: None,
                offset,
                abbreviation: format!("UTC{}", offset_text(offset, ":")),
            },
        })
    }

    fn by_rules(rules: Tz, utc: NaiveDateTime) -> Self {
        let state = rules.offset_from_utc_datetime(&utc);
        let offset = (state.fix().local_minus_utc() + 30).div_euclid(60) * 60;
        Self { rules: Some(rules), offset, abbreviation: state.to_string() }
    }

    /// This zone as it is at an instant.
    pub fn at(&self, utc: NaiveDateTime) -> Self {
        self.rules.map_or_else(|| self.clone(), |rules| Self::by_rules(rules, utc))
    }

    pub fn of(value: Option<Value>) -> Result<Option<Self>, Error> {
        let Some(value) = value.filter(|value| !value.is_none()) else { return Ok(None) };
        let refuse = || error(format!("expected a time zone, not '{}'", type_name(&value)));
        value.downcast_object_ref().cloned().map(Some).ok_or_else(refuse)
    }

    pub fn utcoffset(&self) -> Value {
        Value::from_object(Duration(i128::from(self.offset) * SECOND))
    }

    /// The zone in which the clock shows `local`. Where it does so twice or never, `is_dst` picks.
    fn showing(&self, local: NaiveDateTime, is_dst: bool) -> Self {
        let [before, after] = [-1, 1].map(|days| self.at(local + TimeDelta::days(days)));
        let fits = |zone: &Self| {
            self.at(local - TimeDelta::seconds(zone.offset.into())).offset == zone.offset
        };
        match (fits(&before), fits(&after)) {
            (true, false) => before,
            (false, true) => after,
            _ if (before.offset > after.offset) == is_dst => before,
            _ => after,
        }
    }
}

impl From<Zone> for Value {
    fn from(zone: Zone) -> Self {
        Self::from_object(zone)
    }
}

impl Object for Zone {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        (key.as_str()? == "zone")
            .then(|| self.rules.map_or(&*self.abbreviation, |rules| rules.name()).into())
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State,
        name: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        if !matches!(name, "localize" | "normalize" | "utcoffset" | "tzname") {
            return unknown_method();
        }
        let [moment, is_dst] = arguments(name, args, ["dt", "is_dst"])?;
        let moment = Moment::of(&moment.unwrap_or_default())?;
        let zone = self.showing(moment.local, flag(is_dst));
        match name {
            "normalize" => moment.in_zone(self),
            "utcoffset" => Ok(zone.utcoffset()),
            "tzname" => Ok(zone.abbreviation.into()),
            _ if moment.zone.is_some() => Err(error("localize() needs a datetime without a zone")),
            _ => Ok(Moment { zone: Some(zone), ..moment }.into()),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.rules.map_or(&*self.abbreviation, |rules| rules.name()))
    }
}
