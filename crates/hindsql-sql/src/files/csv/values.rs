//! Choosing a CSV column's type, and reading its text as that type.
//!
//! A column gets a type only if every value reads as it and nothing is lost: `00501` and a number
//! too long for a double stay text. Where two readings fit and disagree (03/04/2026), it is an error.

use std::path::Path;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, PrimitiveArray, StringViewArray, new_null_array,
};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Float64Type, Int64Type, TimeUnit,
    TimestampMicrosecondType, TimestampNanosecondType,
};
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::Result;

use super::options::Options;

const DAY_FIRST: &str = "%d/%m/%Y";
const MONTH_FIRST: &str = "%m/%d/%Y";
const DATE_FORMATS: [&str; 5] = ["%Y/%m/%d", DAY_FIRST, MONTH_FIRST, "%d.%m.%Y", "%d %b %Y"];
/// A double keeps this many significant digits.
const DOUBLE_DIGITS: usize = 17;

/// One way to read a column's text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Reading {
    /// The column has no values.
    Nothing,
    Boolean,
    Integer,
    Double {
        comma: bool,
    },
    /// With no format, ISO 8601.
    Date(Option<Arc<str>>),
    Timestamp(Option<Arc<str>>),
    /// ISO 8601 with more than six digits after the point.
    FineTimestamp,
    /// ISO 8601 with an offset.
    Instant,
    Text,
}

/// The readings that fit every value seen, the most exact first.
#[derive(Debug, Clone)]
pub(super) struct Candidates {
    readings: Vec<Reading>,
    example: Option<String>,
}

impl Candidates {
    pub fn new(options: &Options, delimiter: u8) -> Self {
        use Reading::*;
        let mut readings = vec![Nothing, Boolean, Integer];
        readings.extend((options.decimal_comma != Some(true)).then_some(Double { comma: false }));
        readings.extend(
            options.decimal_comma.unwrap_or(delimiter == b';').then_some(Double { comma: true }),
        );
        let date_formats =
            options.date_format.as_deref().map_or(DATE_FORMATS.to_vec(), |given| vec![given]);
        readings.extend(date_formats.iter().map(|&format| Date(Some(format.into()))));
        match &options.timestamp_format {
            Some(given) => readings.push(Timestamp(Some(given.as_str().into()))),
            None => readings.extend(
                date_formats
                    .iter()
                    .map(|date| Timestamp(Some(format!("{date} %H:%M:%S%.f").into()))),
            ),
        }
        readings.extend([Date(None), Timestamp(None), FineTimestamp, Instant]);
        readings.retain(|_| !options.all_text);
        Self { readings, example: None }
    }

    /// Those of these readings that fit `texts`.
    pub fn fitting(mut self, texts: &StringViewArray) -> Self {
        self.readings
            .retain(|reading| texts.iter().flatten().all(|text| reading.fits(text.trim())));
        self.example = texts.iter().flatten().next().map(str::to_owned);
        self
    }

    /// Keeps the readings that also fit the values that `other` saw.
    pub fn merge(&mut self, other: Self) {
        self.readings.retain(|reading| other.readings.contains(reading));
        self.example = self.example.take().or(other.example);
    }

    pub fn choose(&self, column: &str, file: &Path) -> Result<Reading> {
        let format_of = |reading: &Reading| match reading {
            Reading::Date(format) | Reading::Timestamp(format) => format.clone(),
            _ => None,
        };
        let fits = |date: &str| {
            self.readings.iter().filter_map(format_of).any(|format| format.starts_with(date))
        };
        match &self.example {
            Some(example)
                if fits(DAY_FIRST) && fits(MONTH_FIRST) && self.readings[0] != Reading::Nothing =>
            {
                plan_err!(
                    "in {}, column {column} has dates such as {example}, which may be day first or month first; say which with read_csv(path, dateformat = '{DAY_FIRST}') or '{MONTH_FIRST}'",
                    file.display()
                )
            }
            _ => Ok(self.readings.first().cloned().unwrap_or(Reading::Text)),
        }
    }
}

/// Whether `text` reads as a number or a time, as no column's name does.
pub(super) fn is_typed(text: &str) -> bool {
    let text = text.trim();
    text.contains(|character: char| character.is_ascii_digit())
        && Candidates::new(&Options::default(), b';')
            .readings
            .iter()
            .any(|reading| reading.fits(text))
}

impl Reading {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Nothing => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Double { .. } => DataType::Float64,
            Self::Date(_) => DataType::Date32,
            Self::Timestamp(_) => hindsql_store::types::TIMESTAMP,
            Self::FineTimestamp => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Self::Instant => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Text => DataType::Utf8View,
        }
    }

    fn fits(&self, text: &str) -> bool {
        text.is_empty()
            || match self {
                Self::Nothing => false,
                Self::Boolean => boolean(text).is_some(),
                Self::Integer => integer(text).is_some(),
                Self::Double { comma } => double(text, *comma).is_some(),
                Self::Date(format) => date(text, format.as_deref()).is_some(),
                Self::Timestamp(format) => timestamp(text, format.as_deref()).is_some(),
                Self::FineTimestamp => fine_timestamp(text).is_some(),
                Self::Instant => instant(text).is_some(),
                Self::Text => true,
            }
    }

    pub fn convert(&self, texts: StringViewArray, file: &Path) -> Result<ArrayRef> {
        let converted = match self {
            Self::Text => return Ok(Arc::new(texts)),
            Self::Nothing => Some(new_null_array(&DataType::Null, texts.len())),
            Self::Boolean => values(&texts, boolean)
                .collect::<Option<BooleanArray>>()
                .map(|flags| Arc::new(flags) as _),
            Self::Integer => self.primitives::<Int64Type>(&texts, integer),
            Self::Double { comma } => {
                self.primitives::<Float64Type>(&texts, |text| double(text, *comma))
            }
            Self::Date(format) => {
                self.primitives::<Date32Type>(&texts, |text| date(text, format.as_deref()))
            }
            Self::Timestamp(format) => self
                .primitives::<TimestampMicrosecondType>(&texts, |text| {
                    timestamp(text, format.as_deref())
                }),
            Self::FineTimestamp => {
                self.primitives::<TimestampNanosecondType>(&texts, fine_timestamp)
            }
            Self::Instant => self.primitives::<TimestampMicrosecondType>(&texts, instant),
        };
        converted.ok_or_else(|| {
            exec_datafusion_err!(
                "{} changed while it was being read; run the statement again",
                file.display()
            )
        })
    }

    fn primitives<T: ArrowPrimitiveType>(
        &self,
        texts: &StringViewArray,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> Option<ArrayRef> {
        let parsed = values(texts, parse).collect::<Option<Vec<_>>>()?;
        Some(Arc::new(PrimitiveArray::<T>::from_iter(parsed).with_data_type(self.data_type())))
    }
}

/// Each value or NULL; `None` where `parse` fails.
fn values<T>(
    texts: &StringViewArray,
    parse: impl Fn(&str) -> Option<T>,
) -> impl Iterator<Item = Option<Option<T>>> {
    texts.iter().map(move |text| {
        text.map(str::trim)
            .filter(|text| !text.is_empty())
            .map_or(Some(None), |text| parse(text).map(Some))
    })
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

fn double(text: &str, comma: bool) -> Option<f64> {
    let number = match comma {
        true if text.contains('.') => return None,
        true => text.replace(',', ".").parse(),
        false => text.parse::<f64>(),
    };
    let mantissa = text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    let digits = mantissa.filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0').count();
    // Whole numbers are exact only up to 2^53, and 1e999 is not infinity.
    let limit =
        if text.contains(['.', ',', 'e', 'E']) { DOUBLE_DIGITS } else { f64::DIGITS as usize };
    number
        .ok()
        .filter(|number| !is_code(text) && digits <= limit && (number.is_finite() || digits == 0))
}

/// Years of one or two digits would be read as the first century's.
fn has_full_year(date: &NaiveDate) -> bool {
    chrono::Datelike::year(date) >= 1000
}

fn date(text: &str, format: Option<&str>) -> Option<i32> {
    let date = match format {
        Some(format) => NaiveDate::parse_from_str(text, format).ok().filter(has_full_year)?,
        None => iso(text).filter(|_| text.len() == "2026-01-10".len())?.date_naive(),
    };
    Some(date.to_epoch_days())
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

fn timestamp(text: &str, format: Option<&str>) -> Option<i64> {
    whole_micros(match format {
        Some(format) => NaiveDateTime::parse_from_str(text, format)
            .ok()
            .filter(|time| has_full_year(&time.date()))?
            .and_utc(),
        None => iso(text).filter(|_| !has_offset(text))?,
    })
}

fn fine_timestamp(text: &str) -> Option<i64> {
    iso(text).filter(|_| !has_offset(text))?.timestamp_nanos_opt()
}

fn instant(text: &str) -> Option<i64> {
    whole_micros(iso(text).filter(|_| has_offset(text))?)
}
