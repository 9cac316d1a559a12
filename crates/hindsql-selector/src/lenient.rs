//! The several forms in which dbt's versions write one field.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::Checksum;

/// Reads null as the default.
pub(crate) fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Reads a list of names, one name, or null.
pub(crate) fn names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let items = match Value::deserialize(deserializer)? {
        Value::Array(items) => items,
        one => vec![one],
    };
    let name = |item| match item {
        Value::String(name) => Some(name),
        _ => None,
    };
    Ok(items.into_iter().filter_map(name).collect())
}

/// A checksum as it is written.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Digest {
    Named { name: String, checksum: String },
    Bare(String),
}

impl From<Digest> for Checksum {
    fn from(digest: Digest) -> Self {
        match digest {
            Digest::Named { name, checksum } => Self { name, checksum },
            Digest::Bare(checksum) => Self { name: String::new(), checksum },
        }
    }
}

impl From<Checksum> for Digest {
    fn from(Checksum { name, checksum }: Checksum) -> Self {
        if name.is_empty() { Self::Bare(checksum) } else { Self::Named { name, checksum } }
    }
}
