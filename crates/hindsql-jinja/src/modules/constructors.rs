//! The classes of the `datetime` module, with their static methods.

use chrono::{DateTime, NaiveDate, NaiveTime};
use minijinja::{Error, Value};

use super::calendar_text::{fromisoformat, strptime};
use super::duration::{Duration, SECOND};
use super::moment::{Kind, Moment};
use super::zone::Zone;
use super::{Class, Clock};
use crate::arguments::{arguments, exactly, function, function_with_state, integer, string};
use crate::failure::error;
use crate::values::{Number, dict};

pub(super) fn module(now: &Clock) -> Value {
    let utc = dict([("utc", Zone::utc().into())]);
    dict([
        ("date", class(Kind::Date, now)),
        ("datetime", class(Kind::DateTime, now)),
        ("time", class(Kind::Time, now)),
        ("timedelta", function(Duration::construct)),
        ("timezone", Value::from_object(Class { construct: function(timezone), members: utc })),
    ])
}

fn class(kind: Kind, now: &Clock) -> Value {
    let last = NaiveDate::from_ymd_opt(9999, 12, 31)
        .and_then(|day| day.and_hms_micro_opt(23, 59, 59, 999_999));
    let first = NaiveDate::from_ymd_opt(1, 1, 1).map(Into::into);
    let from_text = move |args: &[Value]| {
        fromisoformat(kind, string(&exactly("fromisoformat", args, ["text"])?[0])?)
    };
    let mut members = vec![
        ("min", Moment::checked(kind, first, None).unwrap_or_default()),
        ("max", Moment::checked(kind, last, None).unwrap_or_default()),
        ("fromisoformat", function(from_text)),
    ];
    // As in `datetime.strftime(moment, format)`.
    for method in ["strftime", "isoformat", "date", "weekday"] {
        let unbound = function_with_state(move |state, args| match args {
            [this, args @ ..] => this.call_method(state, method, args),
            [] => Err(error(format!("{method}() needs a {}", kind.name()))),
        });
        members.push((method, unbound));
    }
    if kind != Kind::Time {
        for name in ["now", "utcnow", "today"] {
            let now = now.clone();
            let current = move |args: &[Value]| {
                let [zone] = arguments(name, args, ["tz"])?;
                instant(kind, now(), zone)
            };
            members.push((name, function(current)));
        }
        members.extend([
            ("fromtimestamp", function(move |args| from_timestamp(kind, args))),
            ("utcfromtimestamp", function(move |args| from_timestamp(kind, args))),
            ("fromordinal", function(move |args| from_ordinal(kind, args))),
            ("combine", function(combine)),
            ("strptime", function(parse)),
        ]);
    }
    let construct = function(move |args| Moment::construct(kind, args));
    Value::from_object(Class { construct, members: dict(members) })
}

fn instant(kind: Kind, microseconds: i64, zone: Option<Value>) -> Result<Value, Error> {
    let utc = DateTime::from_timestamp_micros(microseconds).map(|time| time.naive_utc());
    let moment = Moment::checked(kind, utc, None)?;
    match Zone::of(zone)? {
        Some(zone) => Moment::of(&moment)?.in_zone(&zone),
        None => Ok(moment),
    }
}

fn from_timestamp(kind: Kind, args: &[Value]) -> Result<Value, Error> {
    let [seconds, zone] = arguments("fromtimestamp", args, ["timestamp", "tz"])?;
    let seconds =
        seconds.as_ref().and_then(Number::of).ok_or_else(|| error("a timestamp is a number"))?;
    instant(kind, (seconds.to_float() * 1e6).round() as i64, zone)
}

fn from_ordinal(kind: Kind, args: &[Value]) -> Result<Value, Error> {
    let days = integer(&exactly("fromordinal", args, ["ordinal"])?[0])?;
    let day = days.try_into().ok().and_then(NaiveDate::from_num_days_from_ce_opt);
    Moment::checked(kind, day.map(|day| day.and_time(NaiveTime::MIN)), None)
}

fn combine(args: &[Value]) -> Result<Value, Error> {
    let [day, time, zone] = arguments("combine", args, ["date", "time", "tzinfo"])?;
    let (day, time) =
        (Moment::of(&day.unwrap_or_default())?, Moment::of(&time.unwrap_or_default())?);
    let local = day.local.date().and_time(time.local.time());
    Ok(Moment::new(Kind::DateTime, local, Zone::of(zone)?.or(time.zone)).into())
}

fn parse(args: &[Value]) -> Result<Value, Error> {
    let [text, format] = exactly("strptime", args, ["text", "format"])?;
    strptime(string(&text)?, string(&format)?)
}

fn timezone(args: &[Value]) -> Result<Value, Error> {
    let [offset, name] = arguments("timezone", args, ["offset", "name"])?;
    let offset = offset.and_then(|offset| offset.downcast_object::<Duration>());
    let mut zone =
        Zone::fixed(offset.ok_or_else(|| error("timezone() takes a timedelta"))?.0 / SECOND)?;
    if let Some(name) = name {
        zone.abbreviation = string(&name)?.to_owned();
    }
    Ok(zone.into())
}
