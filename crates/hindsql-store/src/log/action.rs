//! The part of the Delta protocol that we write: one JSON object a line.

use std::collections::BTreeMap;

use datafusion::error::{DataFusionError, Result};
use serde::{Deserialize, Serialize};

pub(crate) type Strings = BTreeMap<String, String>;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Action {
    CommitInfo(CommitInfo),
    Protocol(Protocol),
    MetaData(MetaData),
    DomainMetadata(DomainMetadata),
    Add(Add),
    Remove(Remove),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CommitInfo {
    pub timestamp: i64,
    pub operation: String,
    pub operation_parameters: Strings,
    pub operation_metrics: Strings,
    pub engine_info: String,
    /// Lets a writer recognise its own entry after a put whose answer was lost.
    pub txn_id: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(default)]
    pub reader_features: Vec<String>,
    #[serde(default)]
    pub writer_features: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MetaData {
    pub id: String,
    pub name: Option<String>,
    pub format: Format,
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    pub created_time: Option<i64>,
    pub configuration: Strings,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Format {
    pub provider: String,
    #[serde(default)]
    pub options: Strings,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DomainMetadata {
    pub domain: String,
    pub configuration: String,
    pub removed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Add {
    pub path: String,
    pub partition_values: Strings,
    pub size: u64,
    pub modification_time: i64,
    pub data_change: bool,
    pub stats: String,
    #[serde(default, skip_serializing_if = "Strings::is_empty")]
    pub tags: Strings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Remove {
    pub path: String,
    pub deletion_timestamp: Option<i64>,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeletionVector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    pub offset: u32,
    pub size_in_bytes: u32,
    pub cardinality: u64,
}

pub(crate) fn to_lines(actions: &[Action]) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for action in actions {
        serde_json::to_writer(&mut lines, action)
            .map_err(|cause| DataFusionError::External(cause.into()))?;
        lines.push(b'\n');
    }
    Ok(lines)
}

pub(crate) fn from_lines(lines: &[u8]) -> serde_json::Result<Vec<Action>> {
    serde_json::Deserializer::from_slice(lines).into_iter().collect()
}
