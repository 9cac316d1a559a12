//! The values that a client binds.

use hindsql::{Statement, Value};

use crate::pgwire::api::Type;
use crate::pgwire::api::portal::{Format, Portal};
use crate::pgwire::api::stmt::StoredStatement;
use crate::pgwire::error::PgWireResult;
use crate::{from_engine, refusal};

pub(crate) fn type_of(statement: &StoredStatement<String>, at: usize) -> Type {
    statement.parameter_types.get(at).cloned().flatten().unwrap_or(Type::UNKNOWN)
}

/// A value with which a statement has the columns that it will have with any of this type.
pub(crate) fn example(own: &Type) -> Value {
    match *own {
        Type::BOOL => false.into(),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => 1.into(),
        Type::FLOAT4 | Type::FLOAT8 => 1.0.into(),
        Type::NUMERIC => Value::Decimal("1.0".to_owned()),
        Type::DATE => Value::Date(Default::default()),
        Type::TIME => Value::Time(Default::default()),
        Type::TIMESTAMP => Value::Timestamp(Default::default()),
        Type::TIMESTAMPTZ => Value::Instant(Default::default()),
        Type::BYTEA => Value::Bytes(Vec::new()),
        _ => Value::Null,
    }
}

fn value(portal: &Portal<String>, at: usize) -> PgWireResult<Value> {
    use hindsql::chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
    macro_rules! one {
        ($own:expr, $rust:ty) => {
            portal.parameter::<$rust>(at, &$own)?.into()
        };
    }
    macro_rules! list {
        ($own:expr, $rust:ty) => {
            portal
                .parameter::<Vec<Option<$rust>>>(at, &$own)?
                .map(|items| Vec::from_iter(items.into_iter().map(Value::from)))
                .into()
        };
    }
    let Some(bytes) = &portal.parameters[at] else { return Ok(Value::Null) };
    let text = || String::from_utf8(bytes.to_vec()).map_err(|cause| refusal("22021", cause));
    let is_text = portal.parameter_format.is_text(at);
    Ok(match type_of(&portal.statement, at) {
        own @ Type::BOOL => one!(own, bool),
        own @ Type::INT2 => one!(own, i16),
        own @ Type::INT4 => one!(own, i32),
        own @ Type::INT8 => one!(own, i64),
        own @ Type::OID => one!(own, u32),
        own @ Type::FLOAT4 => one!(own, f32),
        own @ Type::FLOAT8 => one!(own, f64),
        own @ Type::BYTEA => one!(own, Vec<u8>),
        own @ Type::INT2_ARRAY => list!(own, i16),
        own @ Type::INT4_ARRAY => list!(own, i32),
        own @ Type::INT8_ARRAY => list!(own, i64),
        own @ Type::FLOAT8_ARRAY => list!(own, f64),
        own @ (Type::TEXT_ARRAY | Type::VARCHAR_ARRAY) => list!(own, String),
        own @ Type::DATE => one!(own, NaiveDate),
        own @ Type::TIME => one!(own, NaiveTime),
        own @ Type::TIMESTAMP => one!(own, NaiveDateTime),
        own @ Type::TIMESTAMPTZ => {
            portal.parameter::<DateTime<FixedOffset>>(at, &own)?.map(|time| time.to_utc()).into()
        }
        Type::NUMERIC if is_text => Value::Decimal(text()?),
        Type::NUMERIC => Value::Decimal(
            crate::numeric::decode(bytes)
                .ok_or_else(|| refusal("22P03", "a numeric parameter is not a number"))?,
        ),
        Type::UUID if let (false, 16) = (is_text, bytes.len()) => {
            [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-").into()
        }
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON | Type::UNKNOWN => {
            text()?.into()
        }
        _ if is_text => text()?.into(),
        other => {
            return Err(refusal(
                "0A000",
                format!("a parameter of type {other} must be sent as text"),
            ));
        }
    })
}

/// The portal's SQL, with its values in place.
pub(crate) fn bound(portal: &Portal<String>) -> PgWireResult<String> {
    if matches!(&portal.parameter_format, Format::Individual(codes) if codes.len() != portal.parameter_len())
    {
        return Err(refusal("08P01", "there is not one format for each parameter"));
    }
    let values = (0..portal.parameter_len())
        .map(|at| value(portal, at))
        .collect::<PgWireResult<Vec<_>>>()?;
    Statement::bound(&portal.statement.statement, &values).map_err(from_engine)
}
