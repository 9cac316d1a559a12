//! Arithmetic on the parts of a date, over microseconds since 1970 on a clock with no zone.

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime};
use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use hindsql_store::suggest;

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const DAY: i64 = 86_400 * SECOND;
/// 2000-01-03, from which weeks and other buckets are counted.
pub(super) const A_MONDAY: i64 = 10_959 * DAY;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Part {
    Millennium,
    Century,
    Decade,
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    YearWeek,
    Epoch,
}

const NAMES: [(Part, &[&str]); 19] = [
    (Part::Millennium, &["millennium", "millennia", "mil"]),
    (Part::Century, &["century", "centuries", "cent"]),
    (Part::Decade, &["decade", "dec"]),
    (Part::Year, &["year", "y", "yr"]),
    (Part::Quarter, &["quarter"]),
    (Part::Month, &["month", "mon"]),
    (Part::Week, &["week", "w", "weekofyear", "isoweek"]),
    (Part::Day, &["day", "d", "dayofmonth"]),
    (Part::Hour, &["hour", "h", "hr"]),
    (Part::Minute, &["minute", "m", "min"]),
    (Part::Second, &["second", "s", "sec"]),
    (Part::Millisecond, &["millisecond", "ms", "msec"]),
    (Part::Microsecond, &["microsecond", "us", "usec"]),
    (Part::DayOfWeek, &["dow", "dayofweek", "weekday"]),
    (Part::IsoDayOfWeek, &["isodow"]),
    (Part::DayOfYear, &["doy", "dayofyear"]),
    (Part::IsoYear, &["isoyear"]),
    (Part::YearWeek, &["yearweek"]),
    (Part::Epoch, &["epoch"]),
];

/// How long a part is.
#[derive(Debug, Clone, Copy)]
pub(super) enum Step {
    Months(i64),
    Micros(i64),
}

pub(super) fn moment(micros: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc())
}

pub(super) fn micros(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_micros()
}

fn date(micros: i64) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(micros.div_euclid(DAY).try_into().ok()?)
}

/// The months since the year 0.
fn month_number(micros: i64) -> Option<i64> {
    date(micros).map(|date| i64::from(date.year()) * 12 + i64::from(date.month0()))
}

impl Part {
    pub fn named(name: &str) -> Result<Self> {
        let lower = name.trim_matches('\'').to_lowercase();
        let find = |name: &str| NAMES.iter().find(|(_, names)| names.contains(&name));
        let found = find(&lower).or_else(|| find(lower.strip_suffix('s')?));
        found.map(|(part, _)| *part).ok_or_else(|| {
            let hint = suggest(name, NAMES.iter().map(|(_, names)| names[0]));
            plan_datafusion_err!("{name} is not a part of a date; {hint}")
        })
    }

    pub fn step(self) -> Step {
        use Part::*;
        match self {
            Millennium => Step::Months(12_000),
            Century => Step::Months(1200),
            Decade => Step::Months(120),
            Year | IsoYear => Step::Months(12),
            Quarter => Step::Months(3),
            Month => Step::Months(1),
            Week | YearWeek => Step::Micros(7 * DAY),
            Day | DayOfWeek | IsoDayOfWeek | DayOfYear => Step::Micros(DAY),
            Hour => Step::Micros(3600 * SECOND),
            Minute => Step::Micros(60 * SECOND),
            Second | Epoch => Step::Micros(SECOND),
            Millisecond => Step::Micros(1000),
            Microsecond => Step::Micros(1),
        }
    }

    #[inline]
    pub fn of(self, time: i64) -> Option<i64> {
        use Part::*;
        let date = || date(time);
        Some(match self {
            Millennium => ((date()?.year() - 1).div_euclid(1000) + 1).into(),
            Century => ((date()?.year() - 1).div_euclid(100) + 1).into(),
            Decade => (date()?.year() / 10).into(),
            Year => date()?.year().into(),
            Quarter => date()?.quarter().into(),
            Month => date()?.month().into(),
            Week => date()?.iso_week().week().into(),
            Day => date()?.day().into(),
            DayOfWeek => date()?.weekday().num_days_from_sunday().into(),
            IsoDayOfWeek => date()?.weekday().number_from_monday().into(),
            DayOfYear => date()?.ordinal().into(),
            IsoYear => date()?.iso_week().year().into(),
            YearWeek => date()
                .map(|date| date.iso_week())
                .map(|week| i64::from(week.year()) * 100 + i64::from(week.week()))?,
            _ => self.of_clock(time.rem_euclid(DAY))?,
        })
    }

    fn of_clock(self, micros: i64) -> Option<i64> {
        Some(match self {
            Self::Hour => micros / (3600 * SECOND),
            Self::Minute => micros / (60 * SECOND) % 60,
            Self::Second => micros / SECOND % 60,
            Self::Millisecond => micros % (60 * SECOND) / 1000,
            Self::Microsecond => micros % (60 * SECOND),
            _ => return None,
        })
    }

    pub fn of_span(self, span: IntervalMonthDayNano) -> Option<i64> {
        let months = i64::from(span.months);
        match (self, self.step()) {
            (Self::Month, _) => Some(months % 12),
            (Self::Quarter, _) => Some(months % 12 / 3 + 1),
            (Self::Day, _) => Some(span.days.into()),
            (_, Step::Months(length)) => Some(months / length),
            _ => self.of_clock(span.nanoseconds / 1000),
        }
    }

    pub fn start(self, time: i64) -> Option<i64> {
        if self == Self::IsoYear {
            let year = date(time)?.iso_week().year();
            let first = NaiveDate::from_isoywd_opt(year, 1, chrono::Weekday::Mon)?;
            return Some(micros(first.and_time(NaiveTime::MIN)));
        }
        self.step().bucket(time, A_MONDAY)
    }

    /// How many of its boundaries lie between two times. Weeks are instead whole spans of 7 days.
    pub fn crossings(self, from: i64, to: i64) -> Option<i64> {
        Some(match self.step() {
            _ if self == Self::IsoYear => self.of(to)? - self.of(from)?,
            Step::Micros(length) if length > DAY => Self::Day.crossings(from, to)? / 7,
            Step::Micros(length) => to.div_euclid(length).checked_sub(from.div_euclid(length))?,
            Step::Months(length) => {
                month_number(to)?.div_euclid(length) - month_number(from)?.div_euclid(length)
            }
        })
    }

    /// How many whole ones lie between two times.
    pub fn whole(self, from: i64, to: i64) -> Option<i64> {
        match self.step() {
            Step::Micros(length) => Some(to.checked_sub(from)? / length),
            Step::Months(_) if to < from => self.whole(to, from).map(|count| -count),
            Step::Months(length) => {
                let months = month_number(to)? - month_number(from)?;
                let reached = moment(from)?.checked_add_months(Months::new(months as u32))?;
                Some((months - i64::from(micros(reached) > to)) / length)
            }
        }
    }
}

impl Step {
    /// The start of the step that holds `time`, where one starts at `origin`, or in its month.
    pub fn bucket(self, time: i64, origin: i64) -> Option<i64> {
        match self {
            Self::Micros(length) => {
                time.checked_sub(time.checked_sub(origin)?.checked_rem_euclid(length)?)
            }
            Self::Months(length) => {
                let month = month_number(time)?;
                let first = month - (month - month_number(origin)?).checked_rem_euclid(length)?;
                let (year, month) = (first.div_euclid(12) as i32, first.rem_euclid(12) as u32);
                Some(micros(NaiveDate::from_ymd_opt(year, month + 1, 1)?.and_time(NaiveTime::MIN)))
            }
        }
    }
}

/// `to - from` in months, days and the rest, subtracted part by part.
pub(super) fn age(to: i64, from: i64) -> Option<IntervalMonthDayNano> {
    if to < from {
        return age(from, to)?.checked_neg();
    }
    let (first, clock) = (date(from)?, to.rem_euclid(DAY) - from.rem_euclid(DAY));
    let days = date(to)?.day() as i32 - first.day() as i32 - i32::from(clock < 0);
    let months = month_number(to)? - month_number(from)? - i64::from(days < 0);
    let days = if days < 0 { days + i32::from(first.num_days_in_month()) } else { days };
    Some(IntervalMonthDayNano::new(months as i32, days, clock.rem_euclid(DAY) * 1000))
}
