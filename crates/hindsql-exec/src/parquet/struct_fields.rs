//! Reading only those fields of a struct that a query takes from it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;

use super::{ParquetScanExec, Reading};
use crate::{Expression, Plan};

/// For each column that is used, the names of the fields taken from it; `None` if it is used whole.
type Uses = HashMap<usize, Option<Vec<String>>>;

/// The optimizer has moved every `column.field` that it can to just above its scan.
pub(crate) fn read_fewer_fields(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let narrow = |node: Plan| {
        let projection = node.downcast_ref::<ProjectionExec>();
        let scan = projection.and_then(|above| above.input().downcast_ref::<ParquetScanExec>());
        let Some((projection, scan)) = projection.zip(scan) else {
            return Ok(Transformed::no(node));
        };
        let mut uses: Uses = scan.tested_columns().map(|column| (column, None)).collect();
        for each in projection.expr() {
            each.expr.apply(|part| Ok(note_use(part, &mut uses)))?;
        }
        if uses.values().all(Option::is_none) {
            return Ok(Transformed::no(node));
        }
        let scan = Arc::new(scan.with_reading(scan.reading().with_only(&uses)?));
        replace_children_if_necessary(node, vec![scan]).map(Transformed::yes)
    };
    plan.transform_up(narrow).data()
}

fn taken_field(part: &Expression) -> Option<(usize, &str)> {
    let call =
        part.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.name() == "get_field")?;
    let [column, name, ..] = call.args() else { return None };
    let name = name.downcast_ref::<Literal>()?.value().try_as_str()??;
    Some((column.downcast_ref::<Column>()?.index(), name))
}

fn note_use(part: &Expression, uses: &mut Uses) -> TreeNodeRecursion {
    if let Some((column, name)) = taken_field(part) {
        uses.entry(column)
            .or_insert(Some(Vec::new()))
            .iter_mut()
            .for_each(|names| names.push(name.into()));
        return TreeNodeRecursion::Jump;
    }
    uses.extend(part.downcast_ref::<Column>().map(|column| (column.index(), None)));
    TreeNodeRecursion::Continue
}

impl Reading {
    fn with_only(&self, uses: &Uses) -> Result<Self> {
        let mut fields = self.table.fields().to_vec();
        for (place, &column) in self.columns.iter().enumerate() {
            if let (DataType::Struct(all), Some(Some(names))) =
                (fields[column].data_type(), uses.get(&place))
                && names.iter().all(|name| all.find(name).is_some())
            {
                let is_taken = |field: &&FieldRef| names.contains(field.name());
                let taken = DataType::Struct(all.iter().filter(is_taken).cloned().collect());
                fields[column] = Arc::new(Field::clone(&fields[column]).with_data_type(taken));
            }
        }
        let table = Arc::new(Schema::new(fields));
        let output = Arc::new(table.project(&self.columns[..self.output.fields().len()])?);
        Ok(Self { table, output, ..self.clone() })
    }
}
