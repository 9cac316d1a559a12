//! Native rendering: a template that prints one value gives that value.
//!
//! The render runs as usual and notes what it prints. `as_bool` and its kin give a plain string,
//! as they do in dbt, and note that it is to be read as a Python literal if it is the result.

use minijinja::machinery::ast::{Expr, UnaryOpKind};
use minijinja::machinery::parse_expr;
use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};

use crate::failure::error;
use crate::values::{dict, list, text, tuple};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Conversion {
    Text,
    Bool,
    Number,
    Literal,
}

/// What a native render has printed.
#[derive(Debug, Default)]
pub(crate) struct Printed {
    last: Option<(Value, Conversion)>,
    marked: Option<(Value, Conversion)>,
}

impl Printed {
    pub fn note(state: &mut State, value: &Value) {
        let printed = state.get_or_insert_extension_with(Self::default);
        let marked = printed.marked.as_ref().filter(|(marked, _)| marked == value);
        printed.last = Some((value.clone(), marked.map_or(Conversion::Text, |marked| marked.1)));
    }

    pub fn mark(state: &mut State, value: &Value, conversion: Conversion) -> Value {
        let marked = Value::from(text(value));
        state.get_or_insert_extension_with(Self::default).marked =
            Some((marked.clone(), conversion));
        marked
    }

    /// The result of a render whose whole output is `output`.
    pub fn value(self, output: String) -> Result<Value, Error> {
        let Some((value, conversion)) = self.last.filter(|(last, _)| text(last) == output) else {
            return Ok(output.into());
        };
        let of_kind = |kind, name| {
            read(&output).filter(|read| read.kind() == kind).ok_or_else(|| {
                error(format!("could not convert value '{output}' into type '{name}'"))
            })
        };
        match conversion {
            Conversion::Text => Ok(value),
            Conversion::Literal => Ok(read(&output).unwrap_or(value)),
            Conversion::Bool => of_kind(ValueKind::Bool, "bool"),
            Conversion::Number => of_kind(ValueKind::Number, "number"),
        }
    }
}

/// Reads a Python literal.
fn read(source: &str) -> Option<Value> {
    let source = source.trim().trim_start_matches('+');
    let stack = (512 << 10) + source.len().min(64 << 10) * 4096;
    stacker::maybe_grow(stack, stack, || literal(&parse_expr(source).ok()?, source))
}

fn literal(expr: &Expr, source: &str) -> Option<Value> {
    let each =
        |items: &[Expr]| items.iter().map(|item| literal(item, source)).collect::<Option<Vec<_>>>();
    match expr {
        Expr::Const(constant) => {
            let span = constant.span();
            let spelling = source.get(span.start_offset as usize..span.end_offset as usize)?;
            let has_leading_zero = constant.value.is_integer()
                && constant.value.is_true()
                && matches!(spelling.as_bytes(), [b'0', b'0'..=b'9', ..]);
            let is_python = !has_leading_zero && !matches!(spelling, "true" | "false" | "none");
            is_python.then(|| constant.value.clone())
        }
        Expr::UnaryOp(unary) if matches!(unary.op, UnaryOpKind::Neg) => {
            literal(&unary.expr, source).and_then(|_| expr.as_const())
        }
        Expr::List(items) => each(&items.items).map(list),
        Expr::Tuple(items) => each(&items.items).map(tuple),
        Expr::Map(map) => Some(dict(each(&map.keys)?.into_iter().zip(each(&map.values)?))),
        _ => None,
    }
}
