//! The files that a pattern names, and the columns that their paths give.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{exec_datafusion_err, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use hindsql_store::same_name;

use super::values::Reading;
use crate::functions::casts::cast_values;

/// Stands for NULL in a folder's name.
pub(super) const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Debug, Clone)]
pub(crate) struct Found {
    pub path: PathBuf,
    /// As its pattern would spell it.
    pub shown: String,
}

/// The files that `pattern` names, in order of their paths; at least one.
pub(super) fn expand(directory: &Path, pattern: &str) -> Result<Vec<Found>> {
    if pattern.contains("://") {
        return not_impl_err!(
            "{pattern} is not a file on this machine, and only those can be read"
        );
    }
    let literal = directory.join(pattern);
    if literal.is_dir() {
        return plan_err!(
            "{pattern} is a folder; name its files with a pattern such as '{}'",
            Path::new(pattern).join("**/*.parquet").display()
        );
    }
    // A file's name may itself hold `[` or `*`.
    if literal.exists() {
        return Ok(vec![Found { path: literal, shown: pattern.to_owned() }]);
    }
    if !pattern.contains(['*', '?', '[']) {
        return plan_err!("there is no file {}; check the path", literal.display());
    }
    let mut escaped = Path::new(&glob::Pattern::escape(&directory.to_string_lossy())).join(pattern);
    if escaped.ends_with("**") {
        escaped.push("*");
    }
    // Hidden files are other programs' leftovers, or files still being written.
    let visible =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&escaped.to_string_lossy(), visible);
    let matches = matches
        .map_err(|cause| plan_datafusion_err!("{pattern} is not a valid pattern: {}", cause.msg))?;
    let mut paths =
        matches.collect::<Result<Vec<_>, _>>().map_err(|cause| exec_datafusion_err!("{cause}"))?;
    paths.retain(|path| !path.is_dir() && !path.ends_with("_SUCCESS"));
    paths.sort();
    paths.dedup();
    if paths.is_empty() {
        return plan_err!("no file matches {}; check the pattern", literal.display());
    }
    let found = |path: PathBuf| {
        let shown = path.strip_prefix(directory).ok().filter(|_| Path::new(pattern).is_relative());
        Found { shown: shown.unwrap_or(&path).to_string_lossy().into_owned(), path }
    };
    Ok(paths.into_iter().map(found).collect())
}

/// The files that a query would read for `pattern`, in its order; at least one.
pub fn files_matching(directory: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    Ok(expand(directory, pattern)?.into_iter().map(|file| file.path).collect())
}

/// The `key=value` folders of a path.
fn partition_of(file: &Found) -> BTreeMap<String, Option<String>> {
    let decoded =
        |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = Path::new(&file.shown).parent().into_iter().flatten();
    let pairs = folders
        .filter_map(|folder| folder.to_str()?.split_once('='))
        .filter(|(key, _)| !key.is_empty());
    pairs
        .map(|(key, value)| {
            (decoded(key), (value != HIVE_NULL && value != "NULL").then(|| decoded(value)))
        })
        .collect()
}

/// A column for each key of the files' folders, with a row a file. Unless they are `required`, there
/// are none if the files do not all have the same keys.
pub(super) fn partition_columns(
    files: &[Found],
    required: bool,
    types: &[(Option<String>, DataType)],
) -> Result<Vec<(String, ArrayRef)>> {
    let partitions: Vec<_> = files.iter().map(partition_of).collect();
    let Some(first) = partitions.first() else { return Ok(Vec::new()) };
    if let Some(odd) = partitions.iter().position(|each| !each.keys().eq(first.keys())) {
        let (first, odd) = (&files[0].shown, &files[odd].shown);
        return if required {
            plan_err!("{first} and {odd} are not partitioned by the same keys")
        } else {
            Ok(Vec::new())
        };
    }
    let is_key = |name: &Option<String>, key: &String| {
        name.as_ref().is_some_and(|name| same_name(name, key))
    };
    if let Some((name, _)) =
        types.iter().find(|(name, _)| !first.keys().any(|key| is_key(name, key)))
    {
        return plan_err!(
            "hive_types names {}, which no folder does",
            name.as_deref().unwrap_or("no key")
        );
    }
    let column = |key: &String| {
        let texts: StringViewArray = partitions.iter().map(|each| each[key].as_deref()).collect();
        let mut readings =
            [Reading::Integer, Reading::Date(None), Reading::Timestamp(None)].into_iter();
        let found = readings.find(|reading| texts.iter().flatten().all(|text| reading.fits(text)));
        let given =
            types.iter().find(|(name, _)| is_key(name, key)).map(|(_, given)| given.clone());
        let to = given.unwrap_or(found.unwrap_or(Reading::Text).data_type());
        Ok((key.clone(), cast_values(&(Arc::new(texts) as _), &to, false)?))
    };
    first.keys().map(column).collect()
}
