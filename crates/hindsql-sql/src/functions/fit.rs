//! The cast of a value into its column, which names both if it fails.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use datafusion::common::utils::take_function_args;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use hindsql_store::types::{sql_name, strict_cast, text_at};
use hindsql_store::{Column, Domain, suggest};
use uuid::Uuid;

use super::casts::cast_values;
use super::times;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fit {
    column: String,
    to: DataType,
    domain: Option<Domain>,
    signature: Signature,
}

impl Fit {
    pub fn new(column: &Column) -> Self {
        Self {
            column: column.name.clone(),
            to: column.data_type().clone(),
            domain: column.domain.clone(),
            signature: Signature::any(1, Volatility::Immutable),
        }
    }

    pub fn call(self, value: Expr) -> Expr {
        ScalarUDF::from(self).call(vec![value])
    }

    /// Whether values of this type are to become JSON, as all but text do in a JSON column.
    pub fn encodes(&self, from: &DataType) -> bool {
        self.domain == Some(Domain::Json) && self.to.is_string() && !from.is_string()
    }

    pub fn apply(&self, values: &ArrayRef) -> Result<ArrayRef> {
        if self.encodes(values.data_type()) {
            return strict_cast(&crate::text::json_values(values)?, &self.to);
        }
        let fitted = converted(values, &self.to).and_then(|fitted| match &self.domain {
            Some(domain) => within(domain, &fitted),
            None => Ok(fitted),
        });
        fitted.map_err(|cause| cause.context(format!("column {}", self.column)))
    }
}

fn converted(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let convert = |values: ArrayRef| match to {
        DataType::Timestamp(..) | DataType::Date32 if values.data_type().is_string() => {
            cast_values(&values, to, false)
        }
        DataType::Timestamp(..) | DataType::Date32 => times::to_time(&values, to),
        _ if to.is_nested() && values.data_type().is_string() => cast_values(&values, to, false),
        _ => ColumnarValue::Array(values).cast_to(to, None)?.into_array(0),
    };
    let misfit =
        |row| exec_datafusion_err!("{} does not fit {}", text_at(values, row), sql_name(to));
    if to.is_temporal() && values.data_type().is_numeric() && !values.data_type().is_integer() {
        refuse_spreadsheet_dates(values)?;
    }
    if *to == DataType::Date32 && values.data_type().is_integer() {
        refuse_dates_as_digits(values)?;
    }
    let fitted = convert(Arc::clone(values)).map_err(|cause| {
        let first = (0..values.len()).find(|&row| convert(values.slice(row, 1)).is_err());
        first.map_or(cause, misfit)
    })?;
    // Arrow makes a float that is too large infinite.
    if let Some(floats) =
        fitted.as_primitive_opt::<Float32Type>().filter(|_| values.data_type() != to)
    {
        let wide = cast(values, &DataType::Float64)?;
        let mut pairs = floats.iter().zip(wide.as_primitive::<Float64Type>());
        if let Some(row) =
            pairs.position(|(a, b)| a.zip(b).is_some_and(|(a, b)| a.is_infinite() && b.is_finite()))
        {
            return Err(misfit(row));
        }
    }
    Ok(fitted)
}

/// As seconds these would all fall on the first day of 1970, which is seldom what was meant.
fn refuse_spreadsheet_dates(numbers: &ArrayRef) -> Result<()> {
    const YEARS_1954_TO_2119: Range<f64> = 20_000.0..80_000.0;
    let numbers = cast(numbers, &DataType::Float64)?;
    let mut numbers = numbers.as_primitive::<Float64Type>().iter().flatten();
    match numbers.find(|number| YEARS_1954_TO_2119.contains(number) && number.fract() != 0.0) {
        Some(number) => exec_err!(
            "{number} could be a spreadsheet's count of days, or seconds since 1970; export it as a date, or use toDateTime64"
        ),
        None => Ok(()),
    }
}

/// As seconds these would all fall in 1970.
fn refuse_dates_as_digits(numbers: &ArrayRef) -> Result<()> {
    const YEARS_1900_TO_2999: Range<i64> = 19_000_101..30_000_101;
    let numbers = cast(numbers, &DataType::Int64)?;
    let mut numbers = numbers.as_primitive::<Int64Type>().iter().flatten();
    match numbers.find(|number| YEARS_1900_TO_2999.contains(number)) {
        Some(number) => exec_err!(
            "{number} could be a date's digits, or seconds since 1970; use strptime or toDate"
        ),
        None => Ok(()),
    }
}

/// Text, or lists of it, in the form that `domain` keeps.
pub(super) fn within(domain: &Domain, values: &ArrayRef) -> Result<ArrayRef> {
    if let Some(lists) = values.as_list_opt::<i32>() {
        let (item, offsets, items, nulls) = lists.clone().into_parts();
        return Ok(Arc::new(ListArray::try_new(item, offsets, within(domain, &items)?, nulls)?));
    }
    let texts = strict_cast(values, &DataType::Utf8View)?;
    let texts = texts.as_string_view();
    let kept = match domain {
        Domain::Json => super::json::checked(texts, false)?,
        Domain::Uuid => uuids(texts)?,
        Domain::Enum(labels) => labelled(labels, texts)?,
        Domain::MaxBytes(most) => match texts.iter().flatten().find(|text| text.len() > *most) {
            Some(long) => return exec_err!("'{long}' is longer than {most} bytes"),
            None => texts.clone(),
        },
    };
    strict_cast(&kept, values.data_type())
}

fn uuids(texts: &StringViewArray) -> Result<StringViewArray> {
    let is_kept = |text: &str| {
        let fits = |(at, byte): (usize, &u8)| match at {
            8 | 13 | 18 | 23 => *byte == b'-',
            _ => byte.is_ascii_digit() | matches!(byte, b'a'..=b'f'),
        };
        text.as_bytes()
            .as_array::<36>()
            .is_some_and(|bytes| bytes.iter().enumerate().fold(true, |all, each| all & fits(each)))
    };
    if texts.iter().flatten().all(is_kept) {
        return Ok(texts.clone());
    }
    let (mut kept, mut buffer) =
        (StringViewBuilder::with_capacity(texts.len()), Uuid::encode_buffer());
    for text in texts {
        let parse = |text| {
            Uuid::try_parse(text).map_err(|_| exec_datafusion_err!("'{text}' is not a UUID"))
        };
        kept.append_option(
            text.map(parse).transpose()?.map(|id| id.hyphenated().encode_lower(&mut buffer)),
        );
    }
    Ok(kept.finish())
}

fn labelled(labels: &[(String, i16)], texts: &StringViewArray) -> Result<StringViewArray> {
    let numbers: Vec<_> =
        labels.iter().map(|(label, number)| (number.to_string(), label)).collect();
    let spellings = numbers.iter().map(|(number, label)| (number.as_str(), *label));
    let known: HashMap<_, _> =
        spellings.chain(labels.iter().map(|(label, _)| (label.as_str(), label))).collect();
    let label = |text: &str| match known.get(text) {
        Some(label) => Ok(*label),
        None => exec_err!(
            "'{text}' is not in the Enum; {}",
            suggest(text, labels.iter().map(|(label, _)| label.as_str()))
        ),
    };
    texts.iter().map(|text| text.map(label).transpose()).collect()
}

impl ScalarUDFImpl for Fit {
    fn name(&self) -> &str {
        "fit"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [values] = take_function_args(self.name(), call.args)?;
        self.apply(&values.into_array(call.number_rows)?).map(ColumnarValue::Array)
    }
}
