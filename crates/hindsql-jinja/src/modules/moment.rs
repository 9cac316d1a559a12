//! `datetime.date`, `datetime.datetime` and `datetime.time`, as one type.
//!
//! The part that a kind lacks is fixed: a date is at midnight, and a time is on 1 January 1900.
//! Years run from 1 to 9999, so chrono's arithmetic cannot overflow on adding an offset.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};
use minijinja::value::{DynObject, Object, ObjectRepr};
use minijinja::{Error, State, Value};

use super::calendar_text::{isoformat, strftime};
use super::duration::{DAY, Duration};
use super::zone::Zone;
use crate::arguments::{arguments, bind, exactly, integer_or, missing, string};
use crate::failure::{error, unknown_method};
use crate::values::{none, type_name};

const FIELDS: [&str; 8] =
    ["year", "month", "day", "hour", "minute", "second", "microsecond", "tzinfo"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Date,
    DateTime,
    Time,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Date => "date",
            Self::DateTime => "datetime",
            Self::Time => "time",
        }
    }

    /// Which of the numeric fields it has.
    pub fn fields(self) -> std::ops::Range<usize> {
        match self {
            Self::Date => 0..3,
            Self::DateTime => 0..7,
            Self::Time => 3..7,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Moment {
    pub kind: Kind,
    pub local: NaiveDateTime,
    pub zone: Option<Zone>,
}

pub(super) fn first_day() -> NaiveDate {
    NaiveDate::from_ymd_opt(1900, 1, 1).unwrap_or_default()
}

impl Moment {
    pub fn new(kind: Kind, local: NaiveDateTime, zone: Option<Zone>) -> Self {
        match kind {
            Kind::Date => Self { kind, local: local.date().into(), zone: None },
            Kind::DateTime => Self { kind, local, zone },
            Kind::Time => Self { kind, local: first_day().and_time(local.time()), zone },
        }
    }

    pub fn checked(
        kind: Kind,
        local: Option<NaiveDateTime>,
        zone: Option<Zone>,
    ) -> Result<Value, Error> {
        let local = local.filter(|local| (1..=9999).contains(&local.year()));
        let local = local.ok_or_else(|| error(format!("the {} is out of range", kind.name())))?;
        Ok(Self::new(kind, local, zone).into())
    }

    pub fn of(value: &Value) -> Result<Self, Error> {
        let refuse = || error(format!("expected a date or a time, not '{}'", type_name(value)));
        value.downcast_object_ref().cloned().ok_or_else(refuse)
    }

    pub fn construct(kind: Kind, args: &[Value]) -> Result<Value, Error> {
        Self::new(kind, first_day().into(), None).replace(kind.name(), args)
    }

    pub fn fields(&self) -> [i64; 7] {
        let at = self.local;
        let rest =
            [at.month(), at.day(), at.hour(), at.minute(), at.second(), at.nanosecond() / 1000];
        std::array::from_fn(
            |field| if field == 0 { at.year().into() } else { rest[field - 1].into() },
        )
    }

    fn replace(&self, function: &str, args: &[Value]) -> Result<Value, Error> {
        let [year, month, day, hour, minute, second, microsecond, zone] = FIELDS;
        let mut given = match self.kind {
            Kind::Date => bind(function, args, [year, month, day])?.to_vec(),
            Kind::DateTime => bind(function, args, FIELDS)?.to_vec(),
            Kind::Time => {
                let time = bind(function, args, [hour, minute, second, microsecond, zone])?;
                [&[None, None, None], &time[..]].concat()
            }
        };
        given.resize(FIELDS.len(), None);
        if let ("date" | "datetime", Some(at)) =
            (function, given[..3].iter().position(Option::is_none))
        {
            return Err(missing(function, FIELDS[at]));
        }
        let zone =
            given.pop().flatten().map_or(Ok(self.zone.clone()), |zone| Zone::of(Some(zone)))?;
        let mut fields = [0; 7];
        for ((field, given), current) in fields.iter_mut().zip(given).zip(self.fields()) {
            *field = u32::try_from(integer_or(given, current)?).unwrap_or(u32::MAX);
        }
        let [year, month, day, hour, minute, second, microsecond] = fields;
        let time = NaiveTime::from_hms_micro_opt(hour, minute, second, microsecond)
            .filter(|_| microsecond < 1_000_000);
        let local = NaiveDate::from_ymd_opt(year as i32, month, day).zip(time);
        Self::checked(self.kind, local.map(|(day, time)| day.and_time(time)), zone)
    }

    fn utc(&self) -> NaiveDateTime {
        let offset = TimeDelta::seconds(self.zone.as_ref().map_or(0, |zone| zone.offset.into()));
        self.local.checked_sub_signed(offset).unwrap_or(self.local)
    }

    pub fn in_zone(&self, zone: &Zone) -> Result<Value, Error> {
        let zone = zone.at(self.utc());
        let local = self.utc().checked_add_signed(TimeDelta::seconds(zone.offset.into()));
        Self::checked(self.kind, local, Some(zone))
    }

    /// `None` unless both are of one kind, and both or neither have a zone.
    pub fn since(&self, other: &Self) -> Option<Duration> {
        let is_alike = self.kind == other.kind && self.zone.is_some() == other.zone.is_some();
        (self.utc() - other.utc())
            .num_microseconds()
            .filter(|_| is_alike)
            .map(|span| Duration(span.into()))
    }

    pub fn shifted(&self, by: Duration, sign: i128) -> Result<Value, Error> {
        let span = if self.kind == Kind::Date { by.0.div_euclid(DAY) * DAY } else { by.0 };
        let span = i64::try_from(span * sign).ok().map(TimeDelta::microseconds);
        Self::checked(
            self.kind,
            span.and_then(|span| self.local.checked_add_signed(span)),
            self.zone.clone(),
        )
    }
}

impl From<Moment> for Value {
    fn from(moment: Moment) -> Self {
        Self::from_object(moment)
    }
}

impl Object for Moment {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match FIELDS.iter().position(|field| key.as_str() == Some(field))? {
            at if self.kind.fields().contains(&at) => Some(self.fields()[at].into()),
            7 if self.kind != Kind::Date => Some(self.zone.clone().map_or_else(none, Value::from)),
            _ => None,
        }
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State,
        name: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        let (local, zone) = (self.local, self.zone.as_ref());
        Ok(match (name, self.kind) {
            ("replace", _) => self.replace(name, args)?,
            ("strftime", _) => strftime(self, string(&exactly(name, args, ["format"])?[0])?).into(),
            ("isoformat", Kind::Time) => {
                let [precision] = arguments(name, args, ["timespec"])?;
                isoformat(self, "", precision.as_ref().map_or(Ok("auto"), string)?).into()
            }
            ("isoformat", _) => {
                let [separator, precision] = arguments(name, args, ["sep", "timespec"])?;
                let separator = separator.as_ref().map_or(Ok("T"), string)?;
                isoformat(self, separator, precision.as_ref().map_or(Ok("auto"), string)?).into()
            }
            ("utcoffset", _) => zone.map_or_else(none, Zone::utcoffset),
            ("tzname", _) => zone.map_or_else(none, |zone| zone.abbreviation.as_str().into()),
            (_, Kind::Time) => return unknown_method(),
            ("weekday", _) => local.weekday().num_days_from_monday().into(),
            ("isoweekday", _) => local.weekday().number_from_monday().into(),
            ("isocalendar", _) => {
                let week = local.iso_week();
                (week.year(), week.week(), local.weekday().number_from_monday()).into()
            }
            ("toordinal", _) => local.num_days_from_ce().into(),
            ("ctime", _) => strftime(self, "%c").into(),
            ("date", _) => Self::new(Kind::Date, local, None).into(),
            ("time", Kind::DateTime) => Self::new(Kind::Time, local, None).into(),
            ("timestamp", Kind::DateTime) => {
                (self.utc().and_utc().timestamp_micros() as f64 / 1e6).into()
            }
            ("astimezone", Kind::DateTime) => {
                let [zone] = arguments(name, args, ["tz"])?;
                self.in_zone(&Zone::of(zone)?.unwrap_or_else(Zone::utc))?
            }
            _ => return unknown_method(),
        })
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(self.utc().cmp(&other.downcast_ref::<Self>()?.utc()))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&isoformat(self, " ", "auto"))
    }
}
