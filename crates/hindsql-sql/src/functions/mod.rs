//! Functions of our own: those that users call, and those that rewrites put in.

mod arg_extreme;
mod checked;
mod clickhouse;
mod fit;
mod times;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub(crate) use checked::checked;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::catalog::TableFunction;
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
pub(crate) use fit::Fit;
use hindsql_store::types::{cast_exactly, strict_cast};
pub(crate) use times::{clamp_to_nanoseconds, intervals, span_length, to_interval};
use uuid::Uuid;

use crate::text;

type Kernel = fn(&ArrayRef, &DataType) -> Result<ArrayRef>;

/// Adds the functions that SQL can name, in a database of this name.
pub(crate) fn register(session: &mut SessionStateBuilder, database: &str) {
    let scalars = clickhouse::scalars(database).into_iter().chain([times::to_timestamp_ntz()]);
    session.scalar_functions().get_or_insert_default().extend(scalars.map(Arc::new));
    session
        .aggregate_functions()
        .get_or_insert_default()
        .extend(arg_extreme::aggregates().map(Arc::new));
    let numbers = TableFunction::new("numbers".to_owned(), Arc::new(clickhouse::Numbers));
    session
        .table_functions()
        .get_or_insert_default()
        .insert("numbers".to_owned(), Arc::new(numbers));
}

/// A value as it is printed.
pub(crate) fn to_text(value: Expr) -> Expr {
    unary("to_text", DataType::Utf8View, |values, _| {
        let (formatter, mut texts) =
            (text::formatter(values)?, StringViewBuilder::with_capacity(values.len()));
        let mut text = String::new();
        for row in 0..values.len() {
            text.clear();
            formatter.value(row).write(&mut text)?;
            texts.append_option(values.is_valid(row).then_some(&text));
        }
        Ok(Arc::new(texts.finish()))
    })
    .call(vec![value])
}

/// A float rounded as DuckDB's cast to an integer rounds it.
pub(crate) fn round_half_even(value: Expr) -> Expr {
    unary("round_half_even", DataType::Float64, |values, _| {
        let values = strict_cast(values, &DataType::Float64)?;
        Ok(Arc::new(
            values.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even),
        ))
    })
    .call(vec![value])
}

/// The 16 bytes of a UUID in its usual text form.
pub(crate) fn uuid_text(value: Expr) -> Expr {
    unary("uuid_text", DataType::Utf8View, |values, _| {
        let values = strict_cast(values, &DataType::FixedSizeBinary(16))?;
        let (mut texts, mut buffer) =
            (StringViewBuilder::with_capacity(values.len()), Uuid::encode_buffer());
        for bytes in values.as_fixed_size_binary() {
            let id = bytes.and_then(|bytes| Uuid::from_slice(bytes).ok());
            texts.append_option(id.map(|id| id.hyphenated().encode_lower(&mut buffer)));
        }
        Ok(Arc::new(texts.finish()))
    })
    .call(vec![value])
}

/// A cast; if it `tries`, one that gives NULL where it would fail.
pub(crate) fn convert(value: Expr, to: DataType, tries: bool) -> Expr {
    let function = if tries {
        unary("try_convert", to, |values, to| Ok(cast(values, to)?))
    } else {
        unary("convert", to, |values, to| strict_cast(values, to))
    };
    function.call(vec![value])
}

/// A struct, or a list of them, with its fields spelt as in `to`.
pub(crate) fn respell_fields(value: Expr, to: DataType) -> Expr {
    unary("respell_fields", to, cast_exactly).call(vec![value])
}

fn unary(name: &'static str, returns: DataType, kernel: Kernel) -> ScalarUDF {
    Unary { name, returns, kernel, signature: Signature::any(1, Volatility::Immutable) }.into()
}

/// A function of one argument, known by its name and type.
#[derive(Debug)]
struct Unary {
    name: &'static str,
    returns: DataType,
    kernel: Kernel,
    signature: Signature,
}

impl PartialEq for Unary {
    fn eq(&self, other: &Self) -> bool {
        (self.name, &self.returns) == (other.name, &other.returns)
    }
}

impl Eq for Unary {}

impl Hash for Unary {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

impl ScalarUDFImpl for Unary {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [argument] = take_function_args(self.name, call.args)?;
        (self.kernel)(&argument.into_array(call.number_rows)?, &self.returns)
            .map(ColumnarValue::Array)
    }
}
