//! Batches as PostgreSQL's rows. A type that it has no exact match for is sent as its text.

use std::fmt::Write;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, Float32Type, Float64Type, Int64Type, Schema, TimeUnit,
};
use datafusion::error::Result;
use hindsql::text;

use crate::pgwire::api::Type;
use crate::pgwire::api::portal::Format;
use crate::pgwire::api::results::{FieldFormat, FieldInfo};
use crate::pgwire::error::PgWireResult;
use crate::pgwire::messages::data::DataRow;
use crate::{numeric, refusal};

/// PostgreSQL counts from 2000.
const EPOCH_DAYS: i64 = 10_957;
const DAY_MICROS: i64 = 86_400_000_000;

/// The type that a client sees, and ours that is nearest to that.
pub(crate) fn wire_type(data_type: &DataType) -> (Type, DataType) {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => wire_type(values),
        Boolean => (Type::BOOL, Boolean),
        Int8 | Int16 | UInt8 => (Type::INT2, Int16),
        Int32 | UInt16 => (Type::INT4, Int32),
        Int64 | UInt32 => (Type::INT8, Int64),
        UInt64 => (Type::NUMERIC, Decimal128(20, 0)),
        Float16 | Float32 => (Type::FLOAT4, Float32),
        Float64 => (Type::FLOAT8, Float64),
        Date32 | Date64 => (Type::DATE, Date32),
        Time32(_) | Time64(_) => (Type::TIME, Time64(TimeUnit::Microsecond)),
        Timestamp(_, None) => (Type::TIMESTAMP, Timestamp(TimeUnit::Microsecond, None)),
        Timestamp(_, Some(_)) => {
            (Type::TIMESTAMPTZ, Timestamp(TimeUnit::Microsecond, Some("UTC".into())))
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => (Type::BYTEA, BinaryView),
        exact if exact.is_decimal() => (Type::NUMERIC, exact.clone()),
        _ => (Type::TEXT, Utf8),
    }
}

pub(crate) fn fields(schema: &Schema, format: &Format) -> PgWireResult<Vec<FieldInfo>> {
    if matches!(format, Format::Individual(codes) if codes.len() != schema.fields().len()) {
        return Err(refusal("08P01", "there is not one format for each column"));
    }
    let field = |(at, field): (usize, &Arc<datafusion::arrow::datatypes::Field>)| {
        FieldInfo::new(
            field.name().clone(),
            None,
            None,
            wire_type(field.data_type()).0,
            format.format_for(at),
        )
    };
    Ok(schema.fields().iter().enumerate().map(field).collect())
}

/// Appends every value of `column` to its row.
fn encode_column(column: &ArrayRef, field: &FieldInfo, rows: &mut [BytesMut]) -> Result<()> {
    let cast = |values: &dyn Array, to: &DataType| {
        cast_with_options(values, to, &CastOptions { safe: false, ..Default::default() })
    };
    let (own, nearest) = wire_type(column.data_type());
    let values = if own == Type::TEXT { Arc::clone(column) } else { cast(column, &nearest)? };
    let (texts, nulls, is_binary) =
        (text::formatter(&values)?, values.logical_nulls(), field.format() == FieldFormat::Binary);
    let is_whole = is_binary && (nearest.is_integer() || nearest.is_temporal());
    let wholes = is_whole.then(|| cast(&values, &DataType::Int64)).transpose()?;
    let whole =
        |row| wholes.as_ref().map_or(0, |wholes| wholes.as_primitive::<Int64Type>().value(row));
    for (row, out) in rows.iter_mut().enumerate() {
        out.put_i32(-1);
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            continue;
        }
        let start = out.len();
        match (&own, is_binary) {
            (&Type::BOOL, true) => out.put_u8(values.as_boolean().value(row).into()),
            (&Type::BOOL, false) => {
                out.put_u8(if values.as_boolean().value(row) { b't' } else { b'f' })
            }
            (&Type::BYTEA, true) => out.put_slice(values.as_binary_view().value(row)),
            (&Type::BYTEA, false) => {
                write!(out, "\\x{}", hex::encode(values.as_binary_view().value(row)))?
            }
            (&Type::INT2, true) => out.put_i16(whole(row) as i16),
            (&Type::INT4, true) => out.put_i32(whole(row) as i32),
            (&(Type::INT8 | Type::TIME), true) => out.put_i64(whole(row)),
            (&Type::DATE, true) => {
                out.put_i32((whole(row) - EPOCH_DAYS).max(i32::MIN.into()) as i32)
            }
            (&(Type::TIMESTAMP | Type::TIMESTAMPTZ), true) => {
                out.put_i64(whole(row).saturating_sub(EPOCH_DAYS * DAY_MICROS))
            }
            (&Type::FLOAT4, true) => out.put_f32(values.as_primitive::<Float32Type>().value(row)),
            (&Type::FLOAT8, true) => out.put_f64(values.as_primitive::<Float64Type>().value(row)),
            (&Type::NUMERIC, true) => numeric::encode(&texts.value(row).try_to_string()?, out),
            (&(Type::FLOAT4 | Type::FLOAT8), false) => {
                out.put_slice(
                    texts
                        .value(row)
                        .try_to_string()?
                        .replace("inf", "Infinity")
                        .replace("nan", "NaN")
                        .as_bytes(),
                );
            }
            _ => texts.value(row).write(out)?,
        }
        let length = (out.len() - start) as i32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

pub(crate) fn encode(batch: &RecordBatch, fields: &[FieldInfo]) -> Result<Vec<DataRow>> {
    let mut rows: Vec<_> =
        (0..batch.num_rows()).map(|_| BytesMut::with_capacity(16 * fields.len())).collect();
    for (column, field) in batch.columns().iter().zip(fields) {
        encode_column(column, field, &mut rows)?;
    }
    Ok(rows.into_iter().map(|row| DataRow::new(row, fields.len() as i16)).collect())
}
