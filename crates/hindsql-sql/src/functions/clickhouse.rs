//! The ClickHouse functions that have no namesake in DataFusion. `plan::calls` has those that do.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int32Array, StringViewArray, UInt64Array, make_array, new_empty_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{DatePart, binary, date_part};
use datafusion::arrow::datatypes::{DataType, Date32Type, Float64Type, Int32Type, Int64Type};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::functions::string;
use datafusion::functions_table::generate_series::RangeFunc;
use datafusion::logical_expr::{
    ColumnarValue, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast, create_udf, ident, lit,
};
use hindsql_store::Domain;
use hindsql_store::types::{sql_name, strict_cast};

use super::kernels::Constants;
use super::{fit, shaped, times, unary};
use crate::parse::timestamp;

/// Every scalar one, in a database of this name.
pub(super) fn scalars(database: &str) -> Vec<ScalarUDF> {
    use DataType::*;
    let name = ScalarValue::from(database);
    let current = move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(name.clone()));
    let release = concat!("hindsql ", env!("CARGO_PKG_VERSION"));
    let version = move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(release.into()));
    let to_time = |arguments: &[ArrayRef], to: &DataType| times::to_time(&arguments[0], to);
    let random =
        |name, to| Random { name, to, signature: Signature::nullary(Volatility::Volatile) }.into();
    let mut functions = vec![
        unary("todate", Date32, |values, _| to_date(values)),
        unary("toyyyymm", UInt32, |values, _| date_digits(values, &[DatePart::Month])),
        unary("toyyyymmdd", UInt32, |values, _| {
            date_digits(values, &[DatePart::Month, DatePart::Day])
        }),
        unary("tostartofmonth", Date32, |values, _| start_of_month(values)),
        to_uuid(),
        unary("formatreadablesize", Utf8View, |values, _| readable_sizes(values)),
        shaped(
            "todatetime",
            |value, constants| time_type(value, Some(0), constants.get(1..)),
            to_time,
        ),
        shaped(
            "todatetime64",
            |value, constants| time_type(value, whole(constants.get(1)), constants.get(2..)),
            to_time,
        ),
        shaped(
            "tupleelement",
            |tuple, constants| Ok(element(tuple, whole(constants.get(1)))?.1),
            tuple_element,
        ),
        random("rand", UInt32),
        random("rand64", UInt64),
        ScalarUDF::clone(&string::uuid()).with_aliases(["generateuuidv4"]),
        create_udf("currentdatabase", Vec::new(), Utf8, Volatility::Stable, Arc::new(current))
            .with_aliases(["current_database"]),
        create_udf("version", Vec::new(), Utf8, Volatility::Stable, Arc::new(version)),
    ];
    let numbers = [
        ("toint8", Int8),
        ("toint16", Int16),
        ("toint32", Int32),
        ("toint64", Int64),
        ("touint8", UInt8),
        ("touint16", UInt16),
        ("touint32", UInt32),
        ("touint64", UInt64),
        ("tofloat32", Float32),
        ("tofloat64", Float64),
    ];
    functions
        .extend(numbers.map(|(name, to)| unary(name, to, |values, to| strict_cast(values, to))));
    functions
}

pub(crate) fn to_uuid() -> ScalarUDF {
    unary("touuid", DataType::Utf8View, |values, to| {
        fit::within(&Domain::Uuid, &strict_cast(values, to)?)
    })
}

fn to_date(values: &ArrayRef) -> Result<ArrayRef> {
    times::to_time(values, &DataType::Date32)
}

fn part_of(dates: &ArrayRef, part: DatePart) -> Result<Int32Array> {
    Ok(date_part(dates, part)?.as_primitive::<Int32Type>().clone())
}

/// The year, and then two digits for each of `parts`.
fn date_digits(values: &ArrayRef, parts: &[DatePart]) -> Result<ArrayRef> {
    let dates = to_date(values)?;
    let mut digits = part_of(&dates, DatePart::Year)?.unary::<_, Int64Type>(i64::from);
    for &part in parts {
        let more = part_of(&dates, part)?;
        digits = binary(&digits, &more, |a, b| a * 100 + i64::from(b))?;
    }
    strict_cast(&digits, &DataType::UInt32)
}

fn start_of_month(values: &ArrayRef) -> Result<ArrayRef> {
    let dates = to_date(values)?;
    let days = part_of(&dates, DatePart::Day)?;
    let first = |date: i32, day: i32| date.wrapping_sub(day - 1);
    Ok(Arc::new(binary::<_, _, _, Date32Type>(dates.as_primitive::<Date32Type>(), &days, first)?))
}

fn readable_sizes(values: &ArrayRef) -> Result<ArrayRef> {
    const UNITS: [&str; 9] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB", "ZiB", "YiB"];
    let text = |mut size: f64| {
        let mut unit = 0;
        while size.abs() >= 1024.0 && unit + 1 < UNITS.len() {
            (size, unit) = (size / 1024.0, unit + 1);
        }
        format!("{size:.2} {}", UNITS[unit])
    };
    let sizes = strict_cast(values, &DataType::Float64)?;
    Ok(Arc::new(
        sizes
            .as_primitive::<Float64Type>()
            .iter()
            .map(|size| size.map(text))
            .collect::<StringViewArray>(),
    ))
}

fn whole(constant: Option<&Option<&ScalarValue>>) -> Option<u64> {
    (*constant?)?.cast_to(&DataType::UInt64).ok()?.try_into().ok()
}

fn time_type(value: &DataType, digits: Option<u64>, zone: Option<&Constants>) -> Result<DataType> {
    let zone = match zone.unwrap_or_default() {
        [] => Some(if let DataType::Timestamp(_, own) = value { own.as_deref() } else { None }),
        [Some(zone)] => zone.try_as_str(),
        _ => None,
    };
    match digits.zip(zone) {
        Some((digits, zone)) => timestamp(digits, zone),
        None => {
            plan_err!("write toDateTime(value[, 'zone']) or toDateTime64(value, digits[, 'zone'])")
        }
    }
}

fn element(tuple: &DataType, position: Option<u64>) -> Result<(usize, DataType)> {
    let DataType::Struct(fields) = tuple else {
        return plan_err!("only a tuple has numbered parts, and this is {}", sql_name(tuple));
    };
    let at = position
        .and_then(|position| (position as usize).checked_sub(1))
        .filter(|&at| at < fields.len());
    let at = at.ok_or_else(|| {
        plan_datafusion_err!("this tuple's parts are numbered 1 to {}", fields.len())
    })?;
    Ok((at, fields[at].data_type().clone()))
}

fn tuple_element(arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let (tuples, positions) = (arguments[0].as_struct(), &arguments[1]);
    if positions.is_empty() {
        return Ok(new_empty_array(to));
    }
    let position = whole(Some(&Some(&ScalarValue::try_from_array(positions, 0)?)));
    let part = tuples.column(element(arguments[0].data_type(), position)?.0);
    match NullBuffer::union(arguments[0].nulls(), part.nulls()).filter(|_| !to.is_null()) {
        Some(nulls) => Ok(make_array(part.to_data().into_builder().nulls(Some(nulls)).build()?)),
        None => Ok(Arc::clone(part)),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Random {
    name: &'static str,
    to: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Random {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (mut random, most) = (
            fastrand::Rng::new(),
            if self.to == DataType::UInt32 { u32::MAX.into() } else { u64::MAX },
        );
        let values =
            UInt64Array::from_iter_values((0..call.number_rows).map(|_| random.u64(..=most)));
        strict_cast(&values, &self.to).map(ColumnarValue::Array)
    }
}

/// `numbers([first,] count)`: a column `number` that counts up.
#[derive(Debug)]
pub(crate) struct Numbers;

impl TableFunctionImpl for Numbers {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let numbers = call
            .exprs()
            .iter()
            .map(|argument| i64::try_from(whole(Some(&argument.as_literal()))?).ok());
        let range = match numbers.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[count]) => Some((0, count)),
            Some(&[first, count]) => first.checked_add(count).map(|end| (first, end)),
            _ => None,
        };
        let Some((first, end)) = range else {
            return plan_err!(
                "numbers takes a count, or a first number and a count, that end below 2^63"
            );
        };
        let values = RangeFunc {}
            .call_with_args(TableFunctionArgs::new(&[lit(first), lit(end)], call.session()))?;
        let numbers = LogicalPlanBuilder::scan("range", provider_as_source(values), None)?
            .project([cast(ident("value"), DataType::UInt64).alias("number")])?;
        Ok(Arc::new(ViewTable::new(numbers.build()?, None)))
    }
}
