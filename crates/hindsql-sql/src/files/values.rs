//! Reading a file's text as numbers, dates and times.
//!
//! Text reads as a type only if nothing is lost: `00501` and a number too long for a double do not.

use std::borrow::Cow;
use std::sync::Arc;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Utc};
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, PrimitiveBuilder, StringViewBuilder, new_null_array,
};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimeUnit,
    TimestampMicrosecondType, TimestampNanosecondType,
};

use super::marks::Marks;
use crate::functions::TimeFormat;

/// A double keeps this many significant digits.
const DOUBLE_DIGITS: usize = 17;
/// It holds every whole number of this many.
pub(super) const EXACT_DIGITS: usize = f64::DIGITS as usize;
const DAY_MICROS: i64 = 86_400_000_000;

/// One way to write dates or times.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Formats {
    /// As an option would give it.
    pub name: String,
    /// A value may be in any of these.
    pub formats: Vec<TimeFormat>,
    /// The fewest bytes that its date takes.
    pub shortest: usize,
}

pub(crate) type Spelling = Arc<Formats>;

/// One way to read a column's text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Reading {
    /// The column has no values.
    Nothing,
    Boolean,
    Integer,
    /// Up to 38 digits.
    HugeInteger,
    Double {
        comma: bool,
    },
    /// With a mark between thousands.
    GroupedInteger(Marks),
    GroupedDouble(Marks),
    /// With no spelling, ISO 8601.
    Date(Option<Spelling>),
    Timestamp(Option<Spelling>),
    /// ISO 8601 with more than six digits after the point.
    FineTimestamp,
    /// ISO 8601 with an offset.
    Instant,
    /// Text made ready for a cast: NULL if it is blank, and without these marks.
    Uncast(Marks),
    Text,
}

/// `text` without the spaces around it, which it seldom has.
pub(super) fn trimmed(text: &str) -> &str {
    match text.as_bytes() {
        [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => text.trim(),
    }
}

impl Reading {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Nothing => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Integer | Self::GroupedInteger(_) => DataType::Int64,
            Self::HugeInteger => DataType::Decimal128(38, 0),
            Self::Double { .. } | Self::GroupedDouble(_) => DataType::Float64,
            Self::Date(_) => DataType::Date32,
            Self::Timestamp(_) => hindsql_store::types::TIMESTAMP,
            Self::FineTimestamp => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Self::Instant => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Uncast(_) | Self::Text => DataType::Utf8View,
        }
    }

    pub fn fits(&self, text: &str) -> bool {
        match self {
            Self::Nothing => false,
            Self::Boolean => boolean(text).is_some(),
            Self::Integer => integer(text).is_some(),
            Self::HugeInteger => huge_integer(text).is_some(),
            Self::Double { comma } => double(text, *comma).is_some(),
            Self::Date(spelling) => date(text, spelling).is_some(),
            Self::Timestamp(spelling) => timestamp(text, spelling).is_some(),
            Self::FineTimestamp => fine_timestamp(text).is_some(),
            Self::Instant => instant(text).is_some(),
            Self::GroupedInteger(marks) => grouped_integer(text, *marks).is_some(),
            Self::GroupedDouble(marks) => grouped_double(text, *marks).is_some(),
            Self::Uncast(_) | Self::Text => true,
        }
    }

    /// The column, or the first of `texts` that does not fit.
    pub fn convert<'a>(
        &self,
        texts: impl ExactSizeIterator<Item = Option<Cow<'a, str>>>,
    ) -> Result<ArrayRef, String> {
        match self {
            Self::Text => {
                let mut column = StringViewBuilder::with_capacity(texts.len());
                texts.for_each(|text| column.append_option(text));
                Ok(Arc::new(column.finish()))
            }
            Self::Uncast(marks) => {
                let mut column = StringViewBuilder::with_capacity(texts.len());
                for text in texts {
                    let text = text.as_deref().map(trimmed).filter(|text| !text.is_empty());
                    match text.filter(|_| *marks != Marks::default()) {
                        Some(text) => column.append_value(marks.plain(text).unwrap_or(text.into())),
                        None => column.append_option(text),
                    }
                }
                Ok(Arc::new(column.finish()))
            }
            Self::GroupedInteger(marks) => {
                self.primitives::<Int64Type>(texts, |text| grouped_integer(text, *marks))
            }
            Self::GroupedDouble(marks) => {
                self.primitives::<Float64Type>(texts, |text| grouped_double(text, *marks))
            }
            Self::Nothing => Ok(new_null_array(&DataType::Null, texts.len())),
            Self::Boolean => Ok(Arc::new(
                texts.map(|text| value(text, boolean)).collect::<Result<BooleanArray, _>>()?,
            )),
            Self::Integer => self.primitives::<Int64Type>(texts, integer),
            Self::HugeInteger => self.primitives::<Decimal128Type>(texts, huge_integer),
            Self::Double { comma } => {
                self.primitives::<Float64Type>(texts, |text| double(text, *comma))
            }
            Self::Date(spelling) => {
                self.primitives::<Date32Type>(texts, |text| date(text, spelling))
            }
            Self::Timestamp(spelling) => {
                self.primitives::<TimestampMicrosecondType>(texts, |text| timestamp(text, spelling))
            }
            Self::FineTimestamp => {
                self.primitives::<TimestampNanosecondType>(texts, fine_timestamp)
            }
            Self::Instant => self.primitives::<TimestampMicrosecondType>(texts, instant),
        }
    }

    fn primitives<'a, T: ArrowPrimitiveType>(
        &self,
        texts: impl ExactSizeIterator<Item = Option<Cow<'a, str>>>,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> Result<ArrayRef, String> {
        let mut column =
            PrimitiveBuilder::<T>::with_capacity(texts.len()).with_data_type(self.data_type());
        for text in texts {
            column.append_option(value(text, &parse)?);
        }
        Ok(Arc::new(column.finish()))
    }
}

fn value<T>(
    text: Option<Cow<str>>,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    match text.as_deref().map(trimmed) {
        None | Some("") => Ok(None),
        Some(text) => parse(text).map(Some).ok_or_else(|| text.to_owned()),
    }
}

fn boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find(|(word, _)| text.eq_ignore_ascii_case(word))
        .map(|(_, flag)| flag)
}

/// A postcode or a phone number, whose first characters a number would lose.
fn is_code(text: &str) -> bool {
    matches!(
        text.strip_prefix('-').unwrap_or(text).as_bytes(),
        [b'0', b'0'..=b'9', ..] | [b'+', ..]
    )
}

fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| !is_code(text))
}

fn huge_integer(text: &str) -> Option<i128> {
    text.parse().ok().filter(|_| !is_code(text) && text.trim_start_matches('-').len() <= 38)
}

/// A short number with no exponent. Its digits and the power of ten are both exact as doubles, so
/// their quotient is the nearest one.
fn short_double(text: &str, point: u8) -> Option<f64> {
    const POWERS: [f64; 16] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    if digits.len() > EXACT_DIGITS || !digits.first()?.is_ascii_digit() {
        return None;
    }
    let (mut whole, mut places) = (0_i64, None);
    for (at, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => whole = whole * 10 + i64::from(byte - b'0'),
            _ if byte == point && places.is_none() => places = Some(digits.len() - at - 1),
            _ => return None,
        }
    }
    let size = whole as f64 / POWERS[places.unwrap_or(0)];
    Some(if digits.len() < text.len() { -size } else { size })
}

fn double(text: &str, comma: bool) -> Option<f64> {
    if is_code(text) {
        return None;
    }
    short_double(text, if comma { b',' } else { b'.' }).or_else(|| {
        let number = match comma {
            true if text.contains('.') => return None,
            true => text.replace(',', ".").parse(),
            false => text.parse::<f64>(),
        };
        let mantissa = text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
        let digits = mantissa.filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0').count();
        // Whole numbers are exact only up to 2^53, and 1e999 is not infinity.
        let limit = if text.contains(['.', ',', 'e', 'E']) { DOUBLE_DIGITS } else { EXACT_DIGITS };
        number.ok().filter(|number| digits <= limit && (number.is_finite() || digits == 0))
    })
}

fn grouped_integer(text: &str, marks: Marks) -> Option<i64> {
    integer(&marks.plain(text)?)
}

fn grouped_double(text: &str, marks: Marks) -> Option<f64> {
    double(&marks.plain(text)?, false)
}

fn number_of(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |number, digit| {
        digit.is_ascii_digit().then(|| number * 10 + u32::from(digit - b'0'))
    })
}

fn iso_date(text: &[u8]) -> Option<i32> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text else { return None };
    let date = NaiveDate::from_ymd_opt(
        number_of(&[a, b, c, d])? as i32,
        number_of(&[e, f])?,
        number_of(&[g, h])?,
    );
    Some(date?.to_epoch_days())
}

/// `%Y` would read a year of two digits as one of the first century.
fn spelt(text: &str, spelling: &Spelling) -> Option<NaiveDateTime> {
    let time = spelling.formats.iter().find_map(|format| format.read(text))?;
    let date = text.split(' ').next().unwrap_or_default();
    (time.year() >= 1000 && date.len() >= spelling.shortest).then_some(time)
}

fn date(text: &str, spelling: &Option<Spelling>) -> Option<i32> {
    match spelling {
        Some(spelling) => Some(spelt(text, spelling)?.date().to_epoch_days()),
        None => iso_date(text.as_bytes()),
    }
}

fn iso(text: &str) -> Option<DateTime<Utc>> {
    text.as_bytes()
        .get(4)
        .filter(|&&dash| dash == b'-')
        .and_then(|_| string_to_datetime(&Utc, text).ok())
}

fn has_offset(text: &str) -> bool {
    text.get(10..).is_some_and(|time| {
        !time.bytes().skip(1).all(|byte| byte.is_ascii_digit() || b":.".contains(&byte))
    })
}

fn whole_micros(time: DateTime<Utc>) -> Option<i64> {
    time.timestamp_subsec_nanos().is_multiple_of(1000).then(|| time.timestamp_micros())
}

/// The usual form, to the minute or the second.
fn short_timestamp(text: &str) -> Option<i64> {
    let (date, clock) = text.as_bytes().split_at_checked(10)?;
    let parts = match *clock {
        [b' ' | b'T', a, b, b':', c, d] => [[a, b], [c, d], *b"00"],
        [b' ' | b'T', a, b, b':', c, d, b':', e, f] => [[a, b], [c, d], [e, f]],
        _ => return None,
    };
    let [hour, minute, second] = parts.map(|part| number_of(&part).filter(|&number| number < 60));
    let seconds = (hour.filter(|&hour| hour < 24)? * 60 + minute?) * 60 + second?;
    Some(i64::from(iso_date(date)?) * DAY_MICROS + i64::from(seconds) * 1_000_000)
}

fn timestamp(text: &str, spelling: &Option<Spelling>) -> Option<i64> {
    match spelling {
        Some(spelling) => whole_micros(spelt(text, spelling)?.and_utc()),
        None => {
            short_timestamp(text).or_else(|| whole_micros(iso(text).filter(|_| !has_offset(text))?))
        }
    }
}

fn fine_timestamp(text: &str) -> Option<i64> {
    match short_timestamp(text) {
        Some(micros) => micros.checked_mul(1000),
        None => iso(text).filter(|_| !has_offset(text))?.timestamp_nanos_opt(),
    }
}

fn instant(text: &str) -> Option<i64> {
    whole_micros(iso(text).filter(|_| has_offset(text))?)
}
