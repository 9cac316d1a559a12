//! The values of parameters, and writing them as SQL.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use datafusion::common::plan_err;
use datafusion::error::Result;
use hindsql_store::quoted_text;

/// The value of a `?` or a `$1`. Most of Rust's own types convert into one.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// NULL.
    Null,
    /// A `BOOLEAN`.
    Boolean(bool),
    /// A whole number, which takes the type of what it meets.
    Integer(i128),
    /// A `DOUBLE`.
    Float(f64),
    /// The digits of a `DECIMAL`, such as `-12.50`.
    Decimal(String),
    /// Text. Like a literal in quotes, it is read as a time or a number beside one.
    Text(String),
    /// A `BLOB`.
    Bytes(Vec<u8>),
    /// A `DATE`.
    Date(NaiveDate),
    /// A `TIME`.
    Time(NaiveTime),
    /// A `TIMESTAMP`.
    Timestamp(NaiveDateTime),
    /// A `TIMESTAMPTZ`.
    Instant(DateTime<Utc>),
    /// An `INTERVAL`.
    Interval(TimeDelta),
    /// A list.
    List(Vec<Value>),
    /// A struct, by its fields' names.
    Struct(Vec<(String, Value)>),
}

impl Value {
    /// One expression, whatever it holds.
    pub(crate) fn to_sql(&self) -> Result<String> {
        let number =
            |digits: String| if digits.starts_with('-') { format!("({digits})") } else { digits };
        let typed = |text: String, name: &str| format!("CAST({} AS {name})", quoted_text(&text));
        Ok(match self {
            Self::Null => "NULL".to_owned(),
            Self::Boolean(flag) => flag.to_string(),
            Self::Integer(whole) => number(whole.to_string()),
            Self::Float(float) => typed(format!("{float:e}"), "DOUBLE"),
            Self::Decimal(digits) => {
                let mut parts = digits.strip_prefix('-').unwrap_or(digits).splitn(2, '.');
                if !parts
                    .all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
                {
                    return plan_err!("{} is not a decimal number", quoted_text(digits));
                }
                number(digits.clone())
            }
            Self::Text(text) => quoted_text(text),
            Self::Bytes(bytes) => format!("X'{}'", hex::encode(bytes)),
            Self::Date(date) => typed(date.to_string(), "DATE"),
            Self::Time(time) => typed(time.to_string(), "TIME"),
            Self::Timestamp(time) => typed(time.to_string(), "TIMESTAMP"),
            Self::Instant(time) => typed(time.to_rfc3339(), "TIMESTAMPTZ"),
            Self::Interval(span) => {
                let micros =
                    (*span - TimeDelta::days(span.num_days())).num_microseconds().unwrap_or(0);
                typed(format!("{} days {micros} microseconds", span.num_days()), "INTERVAL")
            }
            Self::List(items) => {
                format!(
                    "([{}])",
                    items.iter().map(Self::to_sql).collect::<Result<Vec<_>>>()?.join(", ")
                )
            }
            Self::Struct(fields) => {
                let field = |(name, value): &(String, Self)| {
                    Ok(format!("{}: {}", quoted_text(name), value.to_sql()?))
                };
                format!("{{{}}}", fields.iter().map(field).collect::<Result<Vec<_>>>()?.join(", "))
            }
        })
    }
}

macro_rules! convert {
    ($($variant:ident: $($from:ty),+;)+) => {$($(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

convert! {
    Boolean: bool;
    Integer: i8, i16, i32, i64, i128, u8, u16, u32, u64;
    Float: f32, f64;
    Text: &str, String, &String;
    Bytes: &[u8], Vec<u8>;
    Date: NaiveDate;
    Time: NaiveTime;
    Timestamp: NaiveDateTime;
    Instant: DateTime<Utc>;
    Interval: TimeDelta;
    List: Vec<Value>;
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
