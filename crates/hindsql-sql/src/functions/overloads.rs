//! Functions whose meaning depends on their arguments' types.
//!
//! While DataFusion plans a query its types are only provisional, so such a function is a stand-in
//! then. `plan::coercion` resolves it, once the types below it are final.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{DFSchema, ScalarValue, internal_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, ident, lit,
};
use hindsql_store::types::sql_name;

use super::{casts, dates, json, list_pairs, lists, numbers, printf, regexps, texts, time_formats};

/// A name, how many arguments it takes, and what a call of it means. No query can call a name that
/// starts with `#`; rewrites do.
pub(super) type Definition = (&'static str, RangeInclusive<usize>, fn(&Call) -> Result<Expr>);

pub(super) const MANY: usize = usize::MAX;

static OVERLOADS: LazyLock<HashMap<&str, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let families = [
        dates::FUNCTIONS,
        json::FUNCTIONS,
        list_pairs::FUNCTIONS,
        lists::FUNCTIONS,
        numbers::FUNCTIONS,
        printf::FUNCTIONS,
        regexps::FUNCTIONS,
        texts::FUNCTIONS,
        time_formats::FUNCTIONS,
    ];
    let stand_in = |definition: &'static Definition| {
        let signature = Signature::variadic_any(Volatility::Immutable);
        (definition.0, Arc::new(Overload { definition, signature }.into()))
    };
    families.into_iter().flatten().map(stand_in).collect()
});

pub(crate) fn overload(name: &str) -> Option<&'static Arc<ScalarUDF>> {
    OVERLOADS.get(name)
}

pub(crate) fn overload_names() -> impl Iterator<Item = &'static str> {
    OVERLOADS.keys().copied().filter(|name| !name.starts_with('#'))
}

/// What `expression` means, if it calls a stand-in.
pub(crate) fn resolve(expression: &Expr, columns: &DFSchema) -> Result<Option<Expr>> {
    let Expr::ScalarFunction(call) = expression else { return Ok(None) };
    let overload = call.func.inner().downcast_ref::<Overload>();
    overload.map(|overload| overload.resolve(&call.args, columns)).transpose()
}

/// One call, with its arguments' types.
pub(super) struct Call<'a> {
    pub name: &'static str,
    pub arguments: &'a [Expr],
    pub types: Vec<DataType>,
    pub columns: &'a DFSchema,
}

impl Call<'_> {
    pub fn value(&self, at: usize) -> Expr {
        self.arguments[at].clone()
    }

    pub fn has(&self, at: usize) -> bool {
        at < self.arguments.len()
    }

    /// The error for an argument that is not `wanted`.
    pub fn mistyped<T>(&self, at: usize, wanted: &str) -> Result<T> {
        let name = self.name.trim_start_matches('#');
        plan_err!("{name} takes {wanted}, not {}; add a cast", sql_name(&self.types[at]))
    }

    pub fn cast(&self, at: usize, to: &DataType) -> Result<Expr> {
        casts::implicit(self.value(at), to, self.columns)
    }

    fn checked(&self, at: usize, fits: bool, to: &DataType, wanted: &str) -> Result<Expr> {
        let own = &self.types[at];
        if fits || own.is_null() || own.is_string() {
            self.cast(at, to)
        } else {
            self.mistyped(at, wanted)
        }
    }

    /// An argument as `Utf8View`.
    pub fn text(&self, at: usize) -> Result<Expr> {
        self.checked(at, !self.types[at].is_nested(), &DataType::Utf8View, "text")
    }

    /// An argument as `Int64`.
    pub fn integer(&self, at: usize) -> Result<Expr> {
        if let Some(&ScalarValue::Int32(Some(small))) = self.arguments[at].as_literal() {
            return Ok(lit(i64::from(small)));
        }
        self.checked(at, is_whole(&self.types[at]), &DataType::Int64, "a whole number")
    }

    /// Both arguments, with a whole number in the type of the other.
    pub fn adapted(&self) -> [Expr; 2] {
        let mut both = [self.value(0), self.value(1)];
        crate::plan::adapt(&mut both, |_| true, self.columns);
        both
    }

    pub fn double(&self, at: usize) -> Result<Expr> {
        self.checked(at, self.types[at].is_numeric(), &DataType::Float64, "a number")
    }

    /// An argument that must be written out as text, such as a format.
    pub fn constant(&self, at: usize) -> Result<&str> {
        self.arguments[at].as_literal().and_then(|value| value.try_as_str().flatten()).ok_or_else(
            || plan_datafusion_err!("argument {} of {} must be text in quotes", at + 1, self.name),
        )
    }

    pub fn constant_or<'a>(&'a self, at: usize, default: &'a str) -> Result<&'a str> {
        if self.has(at) { self.constant(at) } else { Ok(default) }
    }
}

pub(crate) fn is_whole(data_type: &DataType) -> bool {
    data_type.is_integer() || matches!(data_type, DataType::Decimal128(_, 0))
}

#[derive(Debug)]
struct Overload {
    definition: &'static Definition,
    signature: Signature,
}

impl Overload {
    fn resolve(&self, arguments: &[Expr], columns: &DFSchema) -> Result<Expr> {
        let (name, counts, meaning) = self.definition;
        if !counts.contains(&arguments.len()) {
            let wanted = match (counts.start(), counts.end()) {
                (least, &MANY) => format!("at least {least}"),
                (least, most) if least == most => least.to_string(),
                (least, most) => format!("{least} to {most}"),
            };
            return plan_err!("{name} takes {wanted} arguments, not {}", arguments.len());
        }
        let type_of = |value: &Expr| match value.get_type(columns)? {
            DataType::Dictionary(_, values) => Ok(*values),
            plain => Ok(plain),
        };
        let types = arguments.iter().map(type_of).collect::<Result<_>>()?;
        meaning(&Call { name, arguments, types, columns })
    }
}

impl PartialEq for Overload {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Overload {}

impl Hash for Overload {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name().hash(hasher);
    }
}

impl ScalarUDFImpl for Overload {
    fn name(&self) -> &str {
        self.definition.0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed by its fields", self.name())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let (arguments, columns) = placeholders(&call)?;
        Ok(self.resolve(&arguments, &columns)?.to_field(&columns)?.1)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("the stand-in for {} was not replaced", self.name())
    }
}

/// Arguments like those of `call`: its literals, and a column for each of the others.
pub(crate) fn placeholders(call: &ReturnFieldArgs) -> Result<(Vec<Expr>, DFSchema)> {
    let numbered = call.arg_fields.iter().enumerate();
    let fields: Vec<_> =
        numbered.map(|(at, field)| Field::clone(field).with_name(at.to_string())).collect();
    let argument = |(at, field): (usize, &Field)| match call.scalar_arguments.get(at) {
        Some(Some(literal)) => lit((*literal).clone()),
        _ => ident(field.name()),
    };
    Ok((fields.iter().enumerate().map(argument).collect(), Schema::new(fields).try_into()?))
}
