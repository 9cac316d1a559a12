//! The values that a client binds.

use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use hindsql::{Statement, Value};

use crate::pgwire::api::Type;
use crate::pgwire::api::portal::{Format, Portal};
use crate::pgwire::api::stmt::StoredStatement;
use crate::pgwire::error::PgWireResult;
use crate::{from_engine, refusal};

/// The type that the client gave a parameter, or else that the words beside it give.
pub(crate) fn type_of(statement: &StoredStatement<String>, at: usize) -> Type {
    let given = statement.parameter_types.get(at).cloned().flatten();
    let given = given.filter(|own| *own != Type::UNKNOWN);
    given.or_else(|| type_by_neighbours(&statement.statement, at)).unwrap_or(Type::UNKNOWN)
}

fn type_by_neighbours(sql: &str, at: usize) -> Option<Type> {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize().ok()?;
    let words = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_)));
    let words: Vec<_> = words.map(|token| token.to_string().to_lowercase()).collect();
    let place = words.iter().position(|word| *word == format!("${}", at + 1))?;
    let word = |offset| {
        place.checked_add_signed(offset).and_then(|at| words.get(at)).map_or("", String::as_str)
    };
    Some(match [word(-2), word(-1), word(1), word(2), word(3)] {
        [.., "::", _, "[" | "with"] => return None,
        [.., "::", "smallint" | "int2", _] => Type::INT2,
        [.., "::", "int" | "integer" | "int4", _] => Type::INT4,
        [.., "::", "bigint" | "int8", _] | [_, "limit" | "offset", ..] => Type::INT8,
        [.., "::", "double" | "float8", _] => Type::FLOAT8,
        [.., "::", "numeric" | "decimal", _] => Type::NUMERIC,
        [.., "::", "bool" | "boolean", _] => Type::BOOL,
        [.., "::", "date", _] => Type::DATE,
        [.., "::", "timestamp", _] => Type::TIMESTAMP,
        [.., "::", "timestamptz", _] => Type::TIMESTAMPTZ,
        ["any" | "all", "(", ")", ..] => Type::TEXT_ARRAY,
        _ => return None,
    })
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
        Type::INT2_ARRAY | Type::INT4_ARRAY | Type::INT8_ARRAY => vec![Value::from(1)].into(),
        Type::TEXT_ARRAY | Type::VARCHAR_ARRAY => vec![Value::from("")].into(),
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
    let is_given = portal.statement.parameter_types.get(at).is_some_and(Option::is_some);
    Ok(match type_of(&portal.statement, at) {
        // The cast beside it reads more forms than the protocol's parser does.
        own if is_text && !is_given && ![Type::INT8, Type::TEXT_ARRAY].contains(&own) => {
            text()?.into()
        }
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
