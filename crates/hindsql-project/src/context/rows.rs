//! A query's rows, as the tables of Python's agate that `run_query` gives.

use std::sync::Arc;

use hindsql::arrow::array::{Array, AsArray};
use hindsql::arrow::compute::cast;
use hindsql::arrow::datatypes::{
    DataType, Date32Type, Float64Type, TimeUnit, TimestampMicrosecondType,
};
use hindsql_jinja::{
    Enumerator, Error, ErrorKind, Object, ObjectRepr, State, Value, arguments, dict, list, text,
};

use super::Basics;
use crate::Result;
use crate::connection::Answer;
use crate::host::Event;
use crate::sql::joined;

/// A column's values.
pub(crate) fn cells(column: &dyn Array) -> Result<Vec<Value>> {
    let formatter = hindsql::text::formatter(column).map_err(hindsql::Error::from)?;
    let (data_type, nulls) = (column.data_type(), column.logical_nulls());
    let widened = match data_type {
        DataType::Timestamp(_, zone) => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        _ => data_type.is_floating().then_some(DataType::Float64),
    };
    let widened = widened.map(|to| cast(column, &to)).transpose()?;
    let cell = |row| {
        let shown = || formatter.value(row).to_string();
        let typed = match (data_type, &widened) {
            _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Some(Value::from(())),
            (DataType::Boolean, _) => Some(column.as_boolean().value(row).into()),
            (DataType::Date32, _) => {
                column.as_primitive::<Date32Type>().value_as_date(row).map(hindsql_jinja::date)
            }
            (DataType::Timestamp(_, zone), Some(times)) => {
                let time = times.as_primitive::<TimestampMicrosecondType>().value_as_datetime(row);
                time.map(|time| hindsql_jinja::datetime(time, zone.is_some()))
            }
            (_, Some(numbers)) => Some(numbers.as_primitive::<Float64Type>().value(row).into()),
            _ if data_type.is_numeric() => {
                let shown = shown();
                Some(
                    shown
                        .parse::<i64>()
                        .map_or_else(|_| hindsql_jinja::decimal(&shown), Value::from),
                )
            }
            _ => None,
        };
        typed.unwrap_or_else(|| shown().into())
    };
    Ok((0..column.len()).map(cell).collect())
}

pub(super) fn table(answer: &Answer, basics: &Arc<Basics>) -> Result<Value> {
    let fields = answer.columns.iter().flat_map(|schema| schema.fields());
    let names: Arc<[_]> = fields.map(|field| Value::from(field.name())).collect();
    let mut columns = vec![Vec::new(); names.len()];
    for batch in &answer.batches {
        for (values, column) in columns.iter_mut().zip(batch.columns()) {
            values.extend(cells(column)?);
        }
    }
    let sequence = |names, values, name| Value::from_object(Sequence { names, values, name });
    let row = |row: usize| {
        sequence(
            Arc::clone(&names),
            columns.iter().map(|column| column[row].clone()).collect(),
            None,
        )
    };
    let rows = (0..columns.first().map_or(0, Vec::len)).map(row).collect();
    let columns = columns.into_iter().zip(names.iter());
    let columns = columns
        .map(|(values, name)| sequence(Arc::default(), values, Some(name.clone())))
        .collect();
    let (rows, columns) =
        (sequence(Arc::default(), rows, None), sequence(Arc::clone(&names), columns, None));
    Ok(Value::from_object(Table { names, rows, columns, basics: Arc::clone(basics) }))
}

/// A row, a column, or all the rows or columns: indexed by position, and by name if it has names.
#[derive(Debug)]
struct Sequence {
    names: Arc<[Value]>,
    values: Vec<Value>,
    /// A column's own.
    name: Option<Value>,
}

impl Object for Sequence {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str() {
            Some("name") if self.name.is_some() => self.name.clone(),
            Some(_) => self.values.get(self.names.iter().position(|name| name == key)?).cloned(),
            None => self.values.get(key.as_usize()?).cloned(),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.values.len())
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        let pairs = self.names.iter().cloned().zip(self.values.iter().cloned());
        Ok(match method {
            "values" => hindsql_jinja::tuple(self.values.clone()),
            "keys" => hindsql_jinja::tuple(self.names.to_vec()),
            "items" => {
                list(pairs.map(|(name, value)| hindsql_jinja::tuple(vec![name, value])).collect())
            }
            "dict" => dict(pairs),
            "values_without_nulls" => {
                list(self.values.iter().filter(|value| !value.is_none()).cloned().collect())
            }
            "values_distinct" => list(
                self.values
                    .iter()
                    .cloned()
                    .collect::<indexmap::IndexSet<_>>()
                    .into_iter()
                    .collect(),
            ),
            "get" => {
                let [key, default] = arguments(method, args, ["key", "default"])?;
                self.get_value(&key.unwrap_or_default()).or(default).unwrap_or(Value::from(()))
            }
            _ => return Err(ErrorKind::UnknownMethod.into()),
        })
    }
}

#[derive(Debug)]
struct Table {
    names: Arc<[Value]>,
    rows: Value,
    columns: Value,
    basics: Arc<Basics>,
}

impl Object for Table {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str() {
            Some("rows") => Some(self.rows.clone()),
            Some("columns") => Some(self.columns.clone()),
            Some("column_names") => Some(hindsql_jinja::tuple(self.names.to_vec())),
            _ => self.rows.as_object()?.get_value(key),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.rows.len().unwrap_or(0))
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        _: &[Value],
    ) -> Result<Value, Error> {
        if !["print_table", "print_csv"].contains(&method) {
            return Err(ErrorKind::UnknownMethod.into());
        }
        let rows = self.rows.try_iter()?.map(|row| Ok(row.try_iter()?.collect()));
        for row in std::iter::once(Ok::<_, Error>(self.names.to_vec())).chain(rows) {
            self.basics.host.say(|text| Event::Printed(text), &joined(&row?, text));
        }
        Ok(Value::from(()))
    }
}
