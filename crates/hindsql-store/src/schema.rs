//! A table's columns.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{exec_err, internal_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::types::{self, delta};

const LOGICAL_TYPE: &str = "hindsql.type";
/// JSON parsers, ours included, refuse a schema that nests much deeper.
const MAX_DEPTH: usize = 32;
const DEFAULT: &str = "hindsql.default";
const DOMAIN: &str = "hindsql.domain";
const COMMENT: &str = "comment";

/// Whether two identifiers name the same thing: they match in any case.
pub fn same_name(a: &str, b: &str) -> bool {
    a == b || a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The end of a message about the unknown `name`: the likeliest of `known`, or else all of them.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 30;
    let mut known: Vec<_> = known.into_iter().collect();
    let likeness = |other: &str| {
        strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase())
    };
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= 0.6 => format!("did you mean {nearest}?"),
        Some(_) => {
            if known.len() > LISTED {
                known.splice(LISTED.., ["..."]);
            }
            format!("expected one of {}", known.join(", "))
        }
        None => "there are none".to_owned(),
    }
}

/// The values that a text column is limited to.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Domain {
    /// UUIDs, in lower case with hyphens.
    Uuid,
    /// These labels, each with the number that also stands for it.
    Enum(Vec<(String, i16)>),
    /// At most this many bytes.
    MaxBytes(usize),
    /// Valid JSON.
    Json,
}

/// One column of a table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// As first spelt.
    pub name: String,
    /// Whether it may hold NULL.
    pub nullable: bool,
    /// The SQL text of the value that an insert gives it when it names no other.
    pub default: Option<String>,
    /// What its values are limited to, beyond its type. Whoever plans a write enforces it.
    pub domain: Option<Domain>,
    /// What its creator said of it.
    pub comment: Option<String>,
    logical: DataType,
    pub(crate) stored: DataType,
}

impl Column {
    /// A nullable column that holds values of `data_type`.
    pub fn new(name: &str, data_type: &DataType) -> Result<Self> {
        let logical = types::logical(data_type).map_err(|e| e.context(format!("column {name}")))?;
        if types::depth(&logical) > MAX_DEPTH {
            return plan_err!(
                "column {name} nests lists, structs or maps more than {MAX_DEPTH} deep; flatten it"
            );
        }
        if same_name(name, crate::ROW_ID) {
            return plan_err!("the column name {name} is reserved; choose another");
        }
        let stored = types::stored(&logical)?;
        Ok(Self {
            name: name.to_owned(),
            nullable: true,
            default: None,
            domain: None,
            comment: None,
            logical,
            stored,
        })
    }

    /// The type that queries see.
    pub fn data_type(&self) -> &DataType {
        &self.logical
    }

    fn to_json(&self) -> Value {
        let (declared, exact) = (delta::declared(&self.stored), delta::exact(&self.logical));
        let mut metadata = json!({});
        if exact != declared {
            metadata[LOGICAL_TYPE] = exact.to_string().into();
        }
        if let Some(default) = &self.default {
            metadata[DEFAULT] = default.as_str().into();
        }
        if let Some(domain) = &self.domain {
            metadata[DOMAIN] = json!(domain).to_string().into();
        }
        if let Some(comment) = &self.comment {
            metadata[COMMENT] = comment.as_str().into();
        }
        json!({"name": self.name, "type": declared, "nullable": self.nullable, "metadata": metadata})
    }

    fn from_json(json: &Value) -> Option<Self> {
        let declared = delta::parse_column(&json["type"])?;
        let logical = match json["metadata"][LOGICAL_TYPE].as_str() {
            Some(exact) => delta::parse_column(&serde_json::from_str(exact).ok()?)?,
            None => declared.clone(),
        };
        Some(Self {
            name: json["name"].as_str()?.to_owned(),
            nullable: json["nullable"].as_bool()?,
            default: json["metadata"][DEFAULT].as_str().map(str::to_owned),
            domain: json["metadata"][DOMAIN].as_str().map(serde_json::from_str).transpose().ok()?,
            comment: json["metadata"][COMMENT].as_str().map(str::to_owned),
            // Only this type has two stored forms.
            stored: if logical == DataType::UInt64 {
                declared
            } else {
                types::stored(&logical).ok()?
            },
            logical,
        })
    }
}

/// The columns of a table, in order. No two have the [`same_name`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableSchema {
    columns: Vec<Column>,
    positions: HashMap<String, usize>,
    arrow: SchemaRef,
}

impl TableSchema {
    /// Fails if there are no columns, or two of one name.
    pub fn new(columns: Vec<Column>) -> Result<Self> {
        if columns.is_empty() {
            return plan_err!("a table needs at least one column");
        }
        let mut positions = HashMap::new();
        for (position, column) in columns.iter().enumerate() {
            if positions.insert(column.name.to_lowercase(), position).is_some() {
                return plan_err!("two columns are named {}; give one another name", column.name);
            }
        }
        let fields = columns.iter().map(|c| Field::new(&c.name, c.logical.clone(), c.nullable));
        let arrow = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self { columns, positions, arrow })
    }

    /// A nullable column for each field of a query's result.
    pub fn for_rows(rows: &Schema) -> Result<Self> {
        let columns = rows.fields().iter().map(|f| Column::new(f.name(), f.data_type()));
        Self::new(columns.collect::<Result<_>>()?)
    }

    /// The columns, in order.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The schema that queries see.
    pub fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }

    /// The position of the column with this name, in any case.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(&name.to_lowercase()).copied()
    }

    /// The column with this name, in any case.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.position(name).map(|position| &self.columns[position])
    }

    /// The column with this name, or an error that suggests another.
    pub fn require(&self, name: &str) -> Result<&Column> {
        let known = || self.columns.iter().map(|column| column.name.as_str());
        let unknown =
            || plan_datafusion_err!("there is no column {name}; {}", suggest(name, known()));
        self.column(name).ok_or_else(unknown)
    }

    /// `rows`, whose columns are some of these by name, in their types. A value that does not fit
    /// its column is an error.
    pub(crate) fn conform(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let field = |field: &FieldRef| {
            let position = self.position(field.name());
            let position =
                position.ok_or_else(|| internal_datafusion_err!("no column {}", field.name()))?;
            Ok(Arc::clone(&self.arrow.fields()[position]))
        };
        let fields = rows.schema_ref().fields().iter().map(field).collect::<Result<Vec<_>>>()?;
        conformed(Arc::new(Schema::new(fields)), rows.columns())
    }

    /// The same for arrays that start with every column, in order.
    pub fn rows_of(&self, arrays: &[ArrayRef]) -> Result<RecordBatch> {
        conformed(Arc::clone(&self.arrow), arrays)
    }

    /// This schema with the named `UInt64` column stored in the form that holds any value.
    pub(crate) fn with_wide_unsigned(&self, name: &str) -> Self {
        let mut schema = self.clone();
        if let Some(position) = self.position(name) {
            schema.columns[position].stored = types::WIDE_UNSIGNED;
        }
        schema
    }

    pub(crate) fn to_delta(&self) -> String {
        let fields: Vec<_> = self.columns.iter().map(Column::to_json).collect();
        json!({"type": "struct", "fields": fields}).to_string()
    }

    pub(crate) fn from_delta(text: &str) -> Option<Self> {
        let json: Value = serde_json::from_str(text).ok()?;
        let columns = json["fields"].as_array()?.iter().map(Column::from_json);
        Self::new(columns.collect::<Option<_>>()?).ok()
    }
}

fn conformed(schema: SchemaRef, arrays: &[ArrayRef]) -> Result<RecordBatch> {
    let conform = |(field, array): (&FieldRef, &ArrayRef)| {
        let (name, array) = (field.name(), types::cast_exactly(array, field.data_type()));
        let array = array.map_err(|cause| cause.context(format!("column {name}")))?;
        if !field.is_nullable() && array.logical_null_count() > 0 {
            return exec_err!("column {name} is NOT NULL, but a row gives it NULL");
        }
        Ok(array)
    };
    let arrays = schema.fields().iter().zip(arrays).map(conform).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(schema, arrays)?)
}
