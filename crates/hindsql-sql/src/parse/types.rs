//! Column types, ClickHouse's among them.
//!
//! A type is kept as text until its table is known, because a few names mean one thing in a table
//! with an `ENGINE` and another elsewhere: `Int8` is one byte or eight, `DateTime` seconds or
//! microseconds.

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{not_impl_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::Token;
use hindsql_store::types::time_unit;
use hindsql_store::{Domain, quoted_text};

use super::Script;
use super::limits::MAX_NESTING;

/// Those whose arguments sqlparser cannot read.
const PARAMETRIC: [&str; 11] = [
    "NULLABLE",
    "LOWCARDINALITY",
    "ARRAY",
    "MAP",
    "TUPLE",
    "ENUM",
    "ENUM8",
    "ENUM16",
    "DATETIME",
    "DATETIME64",
    "FIXEDSTRING",
];

/// Starts a default that is only its type's zero.
pub(crate) const ZERO: &str = "/* zero */ ";

/// What a type's name says.
#[derive(Debug)]
pub(crate) struct Declared {
    pub data_type: DataType,
    /// Whether it is `Nullable(...)`.
    pub is_nullable: bool,
    pub domain: Option<Domain>,
    /// The SQL of the value that ClickHouse gives an omitted column.
    pub zero: String,
}

impl Declared {
    fn new(data_type: DataType) -> Self {
        let zero = match &data_type {
            DataType::Boolean => "false",
            DataType::Date32 => "'1970-01-01'",
            DataType::Timestamp(..) => "'1970-01-01 00:00:00Z'",
            DataType::Time32(_) | DataType::Time64(_) => "'00:00:00'",
            DataType::List(_) => "[]",
            DataType::Map(..) => "MAP {}",
            number if number.is_numeric() => "0",
            other if other.is_nested() || other.is_temporal() => "NULL",
            _ => "''",
        };
        Self { data_type, is_nullable: false, domain: None, zero: zero.to_owned() }
    }

    fn text(domain: Domain, zero: &str) -> Self {
        Self { domain: Some(domain), zero: quoted_text(zero), ..Self::new(DataType::Utf8View) }
    }

    fn unconstrained(self) -> Result<Self> {
        match self.domain {
            None | Some(Domain::Json) => Ok(Self { domain: None, ..self }),
            Some(_) => not_impl_err!(
                "a UUID, Enum or FixedString inside a Map or Tuple would not be checked; use String"
            ),
        }
    }
}

/// Whether `default` is one of those that a type gives to a column with none of its own.
pub fn is_zero(default: &str) -> bool {
    default.starts_with(ZERO)
}

/// How to read a type's name.
#[derive(Clone, Copy)]
pub(crate) struct TypeNames<'a> {
    pub has_engine: bool,
    /// Reads those that are not ClickHouse's.
    pub standard: &'a dyn Fn(&ast::DataType) -> Result<DataType>,
}

impl TypeNames<'_> {
    pub fn read(self, text: &str) -> Result<Declared> {
        Script::new(text)?.declared_type(self, 0)
    }
}

impl Script<'_> {
    fn upcoming_word(&self) -> String {
        match &self.parser.peek_token_ref().token {
            Token::Word(word) => word.value.to_uppercase(),
            _ => String::new(),
        }
    }

    fn has_arguments(&self) -> bool {
        self.parser.peek_nth_token_ref(1).token == Token::LParen
    }

    pub(super) fn type_text(&mut self) -> Result<String> {
        let skip = |script: &mut Self| {
            if PARAMETRIC.contains(&script.upcoming_word().as_str()) && script.has_arguments() {
                script.parser.advance_token();
                return script.skip_parentheses();
            }
            Ok(script.parser.parse_data_type().map(drop)?)
        };
        Ok(self.text_of(skip)?.1)
    }

    fn declared_type(&mut self, names: TypeNames, depth: usize) -> Result<Declared> {
        use DataType::*;
        if depth > MAX_NESTING {
            return plan_err!("a type is nested more than {MAX_NESTING} deep");
        }
        let (word, has_arguments) = (self.upcoming_word(), self.has_arguments());
        let is_list = self.parser.peek_nth_token_ref(1).token == Token::LBracket;
        let simple = match word.as_str() {
            _ if has_arguments || is_list => None,
            "UUID" => Some(Declared::text(Domain::Uuid, &uuid::Uuid::nil().to_string())),
            "JSON" | "JSONB" => Some(Declared::text(Domain::Json, "{}")),
            "INT8" if names.has_engine => Some(Declared::new(Int8)),
            "DATETIME" if names.has_engine => Some(Declared::new(timestamp(0, None)?)),
            "DATE32" => Some(Declared { zero: quoted_text("1900-01-01"), ..Declared::new(Date32) }),
            "DATETIME64" => Some(Declared::new(timestamp(3, None)?)),
            _ => None,
        };
        if let Some(declared) = simple {
            self.parser.advance_token();
            return Ok(declared);
        }
        if !has_arguments || !PARAMETRIC.contains(&word.as_str()) {
            return Ok(Declared::new((names.standard)(&self.parser.parse_data_type()?)?));
        }

        self.parser.advance_token();
        let inner = |script: &mut Self| script.declared_type(names, depth + 1);
        let declared = match word.as_str() {
            "TUPLE" => return self.tuple_type(inner),
            "ENUM" | "ENUM8" | "ENUM16" => return self.enum_type(),
            _ => self.parser.expect_token(&Token::LParen).map(|_| word.as_str())?,
        };
        let declared = match declared {
            "NULLABLE" => Declared { is_nullable: true, zero: "NULL".to_owned(), ..inner(self)? },
            "LOWCARDINALITY" => inner(self)?,
            "ARRAY" => {
                let Declared { data_type, domain, .. } = inner(self)?;
                Declared { domain, ..Declared::new(DataType::new_list(data_type, true)) }
            }
            "MAP" => {
                let key = Field::new("key", inner(self)?.unconstrained()?.data_type, false);
                self.parser.expect_token(&Token::Comma)?;
                let value = Field::new("value", inner(self)?.unconstrained()?.data_type, true);
                Declared::new(
                    Field::new_map("", "entries", key, value, false, true).data_type().clone(),
                )
            }
            "FIXEDSTRING" => {
                Declared::text(Domain::MaxBytes(self.parser.parse_literal_uint()? as usize), "")
            }
            "DATETIME" | "DATETIME64" => {
                let has_digits = matches!(self.parser.peek_token_ref().token, Token::Number(..));
                let digits = if has_digits { self.parser.parse_literal_uint()? } else { 0 };
                let has_zone = !has_digits || self.parser.consume_token(&Token::Comma);
                let zone = has_zone.then(|| self.parser.parse_literal_string()).transpose()?;
                Declared::new(timestamp(digits, zone.as_deref())?)
            }
            _ => return self.expected("a type"),
        };
        self.parser.expect_token(&Token::RParen)?;
        Ok(declared)
    }

    fn tuple_type(&mut self, inner: impl Fn(&mut Self) -> Result<Declared>) -> Result<Declared> {
        let parts = self.list(|script| {
            let is_named = matches!(script.parser.peek_nth_token_ref(1).token, Token::Word(_));
            Ok((is_named.then(|| script.name()).transpose()?, inner(script)?.unconstrained()?))
        })?;
        let (mut fields, mut zeros) = (Vec::new(), Vec::new());
        for (position, (name, part)) in parts.into_iter().enumerate() {
            // As `tuple(...)` names them.
            let name = name.unwrap_or_else(|| format!("c{position}"));
            zeros.push(format!("{}: {}", quoted_text(&name), part.zero));
            fields.push(Field::new(name, part.data_type, true));
        }
        let zero = format!("{{{}}}", zeros.join(", "));
        Ok(Declared { zero, ..Declared::new(DataType::Struct(fields.into())) })
    }

    fn enum_type(&mut self) -> Result<Declared> {
        let mut next = 1;
        let mut labels = self.list(|script| {
            let label = script.parser.parse_literal_string()?;
            if script.parser.consume_token(&Token::Eq) {
                let number = script.parser.parse_expr()?.to_string();
                next = number
                    .parse()
                    .map_err(|_| plan_datafusion_err!("{number} cannot number an Enum's label"))?;
            }
            let number: i16 = next;
            next = next.saturating_add(1);
            Ok((label, number))
        })?;
        labels.sort_by_key(|(_, number)| *number);
        if let Some(pair) = labels.windows(2).find(|pair| pair[0].1 == pair[1].1) {
            return plan_err!(
                "an Enum gives the number {} to both '{}' and '{}'",
                pair[0].1,
                pair[0].0,
                pair[1].0
            );
        }
        let first = labels[0].0.clone();
        Ok(Declared::text(Domain::Enum(labels), &first))
    }
}

/// A timestamp with at least `digits` digits of a second.
pub(crate) fn timestamp(digits: u64, zone: Option<&str>) -> Result<DataType> {
    let Some(unit) = time_unit(digits) else {
        return plan_err!("a timestamp has at most 9 digits after the second, not {digits}");
    };
    match zone.filter(|zone| zone.parse::<Tz>().is_err()) {
        Some(unknown) => {
            plan_err!("'{unknown}' is not a time zone; write one such as 'UTC' or 'Europe/Berlin'")
        }
        None => Ok(DataType::Timestamp(unit, zone.map(Into::into))),
    }
}
