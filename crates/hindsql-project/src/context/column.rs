//! dbt's `Column`.

use std::fmt;
use std::sync::Arc;

use hindsql::ColumnType;
use hindsql_jinja::{
    Enumerator, Error, ErrorKind, Object, ObjectRepr, State, Value, arguments, function, list, text,
};

use super::required;
use crate::sql::quoted;

#[derive(Debug, Clone)]
struct Column {
    name: String,
    data_type: String,
}

pub(crate) fn columns_value(columns: Vec<ColumnType>) -> Value {
    let column = |ColumnType { name, data_type }| Value::from_object(Column { name, data_type });
    list(columns.into_iter().map(column).collect())
}

impl Column {
    /// The type's name without its sizes, in lower case.
    fn family(&self) -> String {
        self.data_type.split('(').next().unwrap_or_default().trim().to_lowercase()
    }

    fn size(&self, position: usize) -> Option<u64> {
        let (_, sizes) = self.data_type.strip_suffix(')')?.split_once('(')?;
        sizes.split(',').nth(position)?.trim().parse().ok()
    }

    fn is(&self, kind: &str) -> Option<bool> {
        let names = match kind {
            "string" => "text,varchar,character varying,character",
            "numeric" => "numeric,decimal",
            "float" => "real,float,float4,float8,double,double precision",
            "integer" => {
                "tinyint,smallint,integer,int,bigint,hugeint,utinyint,usmallint,uinteger,ubigint"
            }
            "struct" => "struct",
            "number" => {
                return Some(
                    ["numeric", "float", "integer"].iter().any(|kind| self.is(kind) == Some(true)),
                );
            }
            _ => return None,
        };
        Some(names.split(',').any(|name| name == self.family()))
    }
}

fn translated(data_type: &Value) -> String {
    Some(text(data_type))
        .filter(|name| !name.eq_ignore_ascii_case("string"))
        .unwrap_or("TEXT".into())
}

fn sized(data_type: &Value, sizes: impl IntoIterator<Item = Option<Value>>) -> String {
    let sizes: Vec<_> = sizes.into_iter().flatten().map(|size| text(&size)).collect();
    if sizes.is_empty() {
        text(data_type)
    } else {
        format!("{}({})", text(data_type), sizes.join(","))
    }
}

impl Object for Column {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let size = |kind, position| self.size(position).filter(|_| self.is(kind) == Some(true));
        Some(match key.as_str()? {
            "name" | "column" => self.name.as_str().into(),
            "quoted" => quoted(&self.name).into(),
            "dtype" | "data_type" | "expanded_data_type" => self.data_type.as_str().into(),
            "char_size" => size("string", 0).into(),
            "numeric_precision" => size("numeric", 0).into(),
            "numeric_scale" => size("numeric", 1).into(),
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["column", "dtype"])
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        Ok(match method {
            _ if let Some(is) = method.strip_prefix("is_").and_then(|kind| self.is(kind)) => {
                is.into()
            }
            "string_size" => self.size(0).unwrap_or(256).into(),
            // Text has no length here.
            "can_expand_to" => false.into(),
            "flatten" => list(vec![Value::from_object(Self::clone(self))]),
            "literal" => {
                let [value] = required(method, args, ["value"])?;
                format!("{}::{}", text(&value), self.data_type).into()
            }
            _ => return Err(ErrorKind::UnknownMethod.into()),
        })
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<Column {} ({})>", self.name, self.data_type)
    }
}

/// `api.Column`.
#[derive(Debug)]
pub(super) struct Class;

impl Object for Class {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "translate_type" => function(|args| {
                required("translate_type", args, ["dtype"]).map(|[name]| translated(&name).into())
            }),
            "string_type" => function(|args| {
                Ok(sized(&"character varying".into(), arguments("string_type", args, ["size"])?)
                    .into())
            }),
            "numeric_type" => function(|args| {
                let [name, sizes @ ..] =
                    arguments("numeric_type", args, ["dtype", "precision", "scale"])?;
                let is_sized = sizes.iter().all(Option::is_some);
                Ok(sized(&name.unwrap_or_default(), sizes.into_iter().filter(|_| is_sized)).into())
            }),
            "create" | "from_description" => function(|args| {
                let [name, data_type] = required("create", args, ["name", "label_or_dtype"])?;
                Ok(Value::from_object(Column {
                    name: text(&name),
                    data_type: translated(&data_type),
                }))
            }),
            _ => return None,
        })
    }

    fn call(self: &Arc<Self>, _: &mut State<'_, '_>, args: &[Value]) -> Result<Value, Error> {
        let names = ["column", "dtype", "char_size", "numeric_precision", "numeric_scale"];
        let [name, data_type, sizes @ ..] = arguments("Column", args, names)?;
        let (name, data_type) =
            (text(&name.unwrap_or_default()), sized(&data_type.unwrap_or_default(), sizes));
        Ok(Value::from_object(Column { name, data_type }))
    }
}
