//! What differs between a snapshot's rows at two times.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListBuilder, StringViewBuilder,
};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Column, DFSchema, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::named_struct;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, ident, lit, when,
};
use hindsql_store::keys::{Comparable, with_plain_floats};
use hindsql_store::{Planner, same_name};

use crate::Snapshot;
use crate::columns::time_literal;

/// For each row, the names of the columns that differ between the two sets; NULL where `compares` says so.
pub(crate) fn changed_columns<'a>(
    columns: impl Iterator<Item = (&'a String, [&'a ArrayRef; 2])>,
    compares: impl Iterator<Item = bool>,
) -> Result<ArrayRef> {
    let comparable = |array: &ArrayRef| Comparable::new(std::slice::from_ref(array));
    let columns = columns.map(|(name, [a, b])| Ok((name, comparable(a)?, comparable(b)?)));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for (row, compares) in compares.enumerate() {
        let differing = columns.iter().filter(|(_, a, b)| compares && !a.is_same(row, b, row));
        differing.for_each(|(name, ..)| lists.values().append_value(name));
        lists.append(compares);
    }
    Ok(Arc::new(lists.finish()))
}

/// The functions in a diff's plan.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Job {
    /// Of two structs, [`changed_columns`].
    ChangedColumns,
    /// Whether such a list is not empty.
    IsChange,
    /// A key in a form that a join finds equal when a snapshot does.
    PlainKey,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Job, Signature);

impl Job {
    fn of(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(Function(self, Signature::variadic_any(Volatility::Immutable)))
            .call(arguments)
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        match self.0 {
            Job::ChangedColumns => "changed_columns",
            Job::IsChange => "is_change",
            Job::PlainKey => "plain_key",
        }
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match self.0 {
            Job::ChangedColumns => Ok(DataType::new_list(DataType::Utf8View, true)),
            Job::IsChange => Ok(DataType::Boolean),
            Job::PlainKey => hindsql_store::types::logical(&arguments[0]),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = ColumnarValue::values_to_arrays(&call.args)?;
        Ok(ColumnarValue::Array(match self.0 {
            Job::ChangedColumns => {
                let [a, b] = take_function_args(self.name(), &arguments)?.map(AsArray::as_struct);
                let names = a.fields().iter().map(|field| field.name());
                let pairs = a.columns().iter().zip(b.columns()).map(<[_; 2]>::from);
                changed_columns(
                    names.zip(pairs),
                    (0..a.len()).map(|row| a.is_valid(row) && b.is_valid(row)),
                )?
            }
            Job::IsChange => {
                let lists = arguments[0].as_list::<i32>();
                let differs = |row| Some(lists.is_null(row) || lists.value_length(row) > 0);
                Arc::new((0..lists.len()).map(differs).collect::<BooleanArray>())
            }
            Job::PlainKey => with_plain_floats(&arguments[0])?,
        }))
    }
}

impl Snapshot {
    /// A row for each key whose live version at `to` differs from that at `from`: the key's parts,
    /// `change`, `changed_columns`, and the rows `before` and `after` as structs.
    pub fn diff(&self, planner: &dyn Planner, [from, to]: [i64; 2]) -> Result<LogicalPlan> {
        let (key, data) = (self.key(planner)?, self.data_columns()?);
        let types = DFSchema::try_from(Arc::clone(&data))?;
        let part_name = |side: &str, at: usize| format!("{side}{at}");
        let side = |name: &str, [time, other]: [i64; 2]| {
            let mut columns = Vec::new();
            for (at, part) in key.iter().cloned().enumerate() {
                let data_type = part.get_type(&types)?;
                let may_hold_floats = data_type.is_floating() || data_type.is_nested();
                let part = if may_hold_floats { Job::PlainKey.of(vec![part]) } else { part };
                columns.push(part.alias(part_name(name, at)));
            }
            let fields = data.fields().iter().flat_map(|f| [lit(f.name()), ident(f.name())]);
            columns.push(named_struct(fields.collect()).alias(name));
            // A version that is live at both times is its key's only one in between.
            let starts = ident(&self.options.meta.valid_from);
            let not_at_other = match other < time {
                true => starts.gt(time_literal(other)),
                false => self.has_ended_by(other),
            };
            self.plan_scan()?.filter(self.is_live_at(time).and(not_at_other))?.project(columns)
        };
        let parts = |side| (0..key.len()).map(move |at| Column::from_name(part_name(side, at)));
        let joined = side("before", [from, to])?.join_detailed(
            side("after", [to, from])?.build()?,
            JoinType::Full,
            (parts("before").collect(), parts("after").collect()),
            None,
            NullEquality::NullEqualsNull,
        )?;

        let [before, after] = ["before", "after"].map(ident);
        let mut columns = Vec::new();
        for (((part, text), old), new) in
            key.iter().zip(&self.options.unique_key).zip(parts("before")).zip(parts("after"))
        {
            let name = part.try_as_col().map_or(text, |column| &column.name);
            let is_taken = ["change", "changed_columns", "before", "after"]
                .iter()
                .any(|own| same_name(own, name));
            let value =
                when(after.clone().is_null(), Expr::Column(old)).otherwise(Expr::Column(new))?;
            columns.push(value.alias(if is_taken { format!("{name}_key") } else { name.clone() }));
        }
        let change = when(before.clone().is_null(), lit("inserted"))
            .when(after.clone().is_null(), lit("deleted"))
            .otherwise(lit("updated"))?;
        let changed = Job::ChangedColumns.of(vec![before.clone(), after.clone()]);
        columns.extend([change.alias("change"), changed.alias("changed_columns"), before, after]);
        joined.project(columns)?.filter(Job::IsChange.of(vec![ident("changed_columns")]))?.build()
    }
}
