//! A UUID column as a key: its 128 bits, which order as its text does, in a third of the memory.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, Decimal128Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf};
use uuid::Uuid;

/// Only a container: the values use all its bits.
const BITS: DataType = DataType::Decimal128(38, 0);

pub(crate) fn bits_of(uuid: Expr) -> Expr {
    let convert = |arguments: &[ColumnarValue]| {
        let texts = ColumnarValue::values_to_arrays(arguments)?.remove(0);
        let bits = |text: &str| -> Result<i128> {
            let id = Uuid::try_parse(text)
                .map_err(|_| exec_datafusion_err!("'{text}' is not a UUID"))?;
            Ok((id.as_u128() ^ 1 << 127).cast_signed())
        };
        let texts = texts.as_string_view();
        let mut all = Vec::with_capacity(texts.len());
        for text in texts {
            all.push(text.map_or(Ok(0), bits)?);
        }
        let all = Decimal128Array::new(all.into(), texts.nulls().cloned());
        Ok(ColumnarValue::Array(Arc::new(all.with_data_type(BITS))))
    };
    create_udf(
        "uuid_bits",
        vec![DataType::Utf8View],
        BITS,
        Volatility::Immutable,
        Arc::new(convert),
    )
    .call(vec![uuid])
}
