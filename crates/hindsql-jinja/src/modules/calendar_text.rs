//! Dates and times to and from text.

use std::fmt::Write;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveTime, Timelike};
use minijinja::{Error, Value};

use super::moment::{Kind, Moment};
use super::zone::{Zone, offset_text};
use crate::failure::error;

pub(super) fn isoformat(moment: &Moment, separator: &str, precision: &str) -> String {
    let clock = match precision {
        "hours" => "%H",
        "minutes" => "%H:%M",
        "milliseconds" => "%H:%M:%S%.3f",
        "microseconds" => "%H:%M:%S%.6f",
        "auto" if moment.local.nanosecond() >= 1000 => "%H:%M:%S%.6f",
        _ => "%H:%M:%S",
    };
    let (day, clock) = (moment.local.date(), moment.local.format(clock));
    let zone = moment.zone.as_ref().map(|zone| offset_text(zone.offset, ":")).unwrap_or_default();
    match moment.kind {
        Kind::Date => day.to_string(),
        Kind::DateTime => format!("{day}{separator}{clock}{zone}"),
        Kind::Time => format!("{clock}{zone}"),
    }
}

pub(super) fn repr(moment: &Moment) -> String {
    let (fields, mut range) = (moment.fields(), moment.kind.fields());
    while range.end > 5 && fields[range.end - 1] == 0 {
        range.end -= 1;
    }
    let mut parts: Vec<_> = fields[range].iter().map(i64::to_string).collect();
    parts.extend(moment.zone.as_ref().map(|zone| format!("tzinfo=<{}>", zone.abbreviation)));
    format!("datetime.{}({})", moment.kind.name(), parts.join(", "))
}

/// Directives go to chrono one at a time, so that an unknown one stays as it is written.
pub(super) fn strftime(moment: &Moment, format: &str) -> String {
    let (mut out, mut rest, zone) = (String::new(), format, moment.zone.as_ref());
    while let Some(at) = rest.find('%') {
        out.push_str(&rest[..at]);
        rest = &rest[at..];
        let letter = rest.char_indices().skip(1).find(|(_, c)| !"-_0".contains(*c));
        let directive;
        (directive, rest) = rest.split_at(letter.map_or(rest.len(), |(at, c)| at + c.len_utf8()));
        match directive {
            "%f" => out.push_str(&format!("{:06}", moment.local.nanosecond() / 1000)),
            "%z" => out.extend(zone.map(|zone| offset_text(zone.offset, ""))),
            "%Z" => out.extend(zone.map(|zone| zone.abbreviation.as_str())),
            _ if write!(out, "{}", moment.local.format(directive)).is_err() => {
                out.push_str(directive)
            }
            _ => {}
        }
    }
    out + rest
}

fn parse(text: &str, format: &str) -> Option<Moment> {
    let format = format.replace(".%f", "%.f").replace("%f", "%6f").replace("%z", "%#z");
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(&format)).ok()?;
    let short_year = parsed.year_mod_100().map(|year| year + if year < 69 { 2000 } else { 1900 });
    let year = parsed.year().or(short_year).unwrap_or(1900);
    let day =
        parsed.to_naive_date().ok().filter(|_| short_year.is_none()).or_else(|| {
            match parsed.ordinal() {
                Some(ordinal) => NaiveDate::from_yo_opt(year, ordinal),
                None => NaiveDate::from_ymd_opt(
                    year,
                    parsed.month().unwrap_or(1),
                    parsed.day().unwrap_or(1),
                ),
            }
        })?;
    let [half, hour, minute, second, nanosecond] = [
        parsed.hour_div_12(),
        parsed.hour_mod_12(),
        parsed.minute(),
        parsed.second(),
        parsed.nanosecond(),
    ]
    .map(Option::unwrap_or_default);
    let time = NaiveTime::from_hms_micro_opt(half * 12 + hour, minute, second, nanosecond / 1000)?;
    let zone = parsed.offset().map(|offset| Zone::fixed(offset.into())).transpose().ok()?;
    Some(Moment::new(Kind::DateTime, day.and_time(time), zone))
}

pub(super) fn strptime(text: &str, format: &str) -> Result<Value, Error> {
    let moment = parse(text, format)
        .ok_or_else(|| error(format!("'{text}' does not match the format '{format}'")))?;
    Moment::checked(Kind::DateTime, Some(moment.local), moment.zone)
}

pub(super) fn fromisoformat(kind: Kind, text: &str) -> Result<Value, Error> {
    let days = ["%Y-%m-%d", "%Y%m%d"].map(String::from);
    let clocks = ["%H:%M:%S%.f", "%H:%M", "%H%M%S%.f", "%H%M", "%H"];
    let clocks = clocks.iter().flat_map(|clock| [clock.to_string(), format!("{clock}%z")]);
    let with_days = |clock: String| days.clone().map(|day| format!("{day}T{clock}"));
    let formats: Vec<_> = match kind {
        Kind::Date => days.to_vec(),
        Kind::Time => clocks.collect(),
        Kind::DateTime => days.iter().cloned().chain(clocks.flat_map(with_days)).collect(),
    };
    let spelled = text.replacen(' ', "T", 1);
    let moment = formats.iter().find_map(|format| parse(&spelled, format));
    let moment =
        moment.ok_or_else(|| error(format!("'{text}' is not a {} in ISO format", kind.name())))?;
    Moment::checked(kind, Some(moment.local), moment.zone)
}
