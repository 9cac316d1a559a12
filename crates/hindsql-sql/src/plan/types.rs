//! The SQL type names that DataFusion lacks, or gives another meaning.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{DataType as Sql, ExactNumberInfo, TimezoneInfo};

use crate::parse::timestamp;

#[derive(Debug)]
pub(super) struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, name: &Sql) -> Result<Option<FieldRef>> {
        use DataType::*;
        let timestamp = |digits: &Option<u64>, has_zone: bool| {
            timestamp(digits.unwrap_or(6), has_zone.then_some("UTC"))
        };
        let data_type = match name {
            Sql::Timestamp(digits, zone) => {
                timestamp(digits, matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone))?
            }
            Sql::TimestampNtz(digits) | Sql::Datetime(digits) => timestamp(digits, false)?,
            Sql::Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
                Time64(TimeUnit::Microsecond)
            }
            Sql::Decimal(ExactNumberInfo::None) | Sql::Numeric(ExactNumberInfo::None) => {
                Decimal128(18, 3)
            }
            Sql::Dec(digits) => super::data_type(&Sql::Decimal(*digits))?,
            Sql::Float(ExactNumberInfo::Precision(25..=53)) => Float64,
            Sql::Signed => Int32,
            Sql::HugeInt | Sql::Int128 => Decimal128(38, 0),
            Sql::UTinyInt | Sql::UInt8 => UInt8,
            Sql::USmallInt | Sql::UInt16 => UInt16,
            Sql::UInt32 => UInt32,
            Sql::UBigInt | Sql::UInt64 => UInt64,
            Sql::Int16 => Int16,
            Sql::Int32 => Int32,
            Sql::Int64 => Int64,
            Sql::Float32 => Float32,
            Sql::Float64 => Float64,
            Sql::Date32 => Date32,
            Sql::Datetime64(digits, zone) => crate::parse::timestamp(*digits, zone.as_deref())?,
            Sql::Character(_)
            | Sql::CharacterVarying(_)
            | Sql::Nvarchar(_)
            | Sql::JSON
            | Sql::JSONB => Utf8View,
            Sql::Blob(None) | Sql::Binary(None) | Sql::Varbinary(None) => Binary,
            Sql::Custom(custom, arguments) if arguments.is_empty() => {
                match custom.to_string().to_uppercase().as_str() {
                    "UINTEGER" => UInt32,
                    "BPCHAR" => Utf8View,
                    "INT1" => Int8,
                    "LOGICAL" => Boolean,
                    "LONG" => Int64,
                    "SHORT" => Int16,
                    "TIMESTAMP_S" => timestamp(&Some(0), false)?,
                    "TIMESTAMP_MS" => timestamp(&Some(3), false)?,
                    "TIMESTAMP_NS" => timestamp(&Some(9), false)?,
                    _ => return Ok(None),
                }
            }
            Sql::Custom(custom, arguments)
                if let (Some(precision), [scale]) =
                    (decimal_precision(&custom.to_string()), &arguments[..])
                    && let Some(scale) =
                        scale.parse::<u8>().ok().filter(|&scale| scale <= precision) =>
            {
                Decimal128(precision, scale.cast_signed())
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

/// That of ClickHouse's `Decimal64(scale)` and its kin.
fn decimal_precision(name: &str) -> Option<u8> {
    let precisions = [("DECIMAL32", 9), ("DECIMAL64", 18), ("DECIMAL128", 38)];
    precisions
        .into_iter()
        .find(|(own, _)| own.eq_ignore_ascii_case(name))
        .map(|(_, precision)| precision)
}
