//! The files that a pattern names, and the columns that their paths give.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{exec_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use futures::TryStreamExt;
use hindsql_store::remote::{self, Url};
use hindsql_store::{SourceFile, same_name};
use object_store::ObjectStoreExt;

use super::values::Reading;
use crate::functions::casts::cast_values;

/// Stands for NULL in a folder's name.
pub(super) const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// Hidden files are other programs' leftovers, or files still being written.
const VISIBLE: glob::MatchOptions = glob::MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

#[derive(Debug, Clone)]
pub(crate) struct Found {
    pub path: SourceFile,
    /// As its pattern would spell it.
    pub shown: String,
}

/// The files that `pattern` names, in order of their paths; at least one.
pub(super) fn expand(directory: &Path, pattern: &str) -> Result<Vec<Found>> {
    if let Some(url) = Url::parse(pattern)? {
        return remote::start(expand_in_bucket(url))();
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
        return Ok(vec![Found { path: literal.into(), shown: pattern.to_owned() }]);
    }
    if !pattern.contains(WILDCARDS) {
        return plan_err!("there is no file {}; check the path", literal.display());
    }
    let mut escaped = Path::new(&glob::Pattern::escape(&directory.to_string_lossy())).join(pattern);
    if escaped.ends_with("**") {
        escaped.push("*");
    }
    let matches = glob::glob_with(&escaped.to_string_lossy(), VISIBLE);
    let matches = matches.map_err(|cause| invalid(pattern, &cause))?;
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
        Found { shown: shown.unwrap_or(&path).to_string_lossy().into_owned(), path: path.into() }
    };
    Ok(paths.into_iter().map(found).collect())
}

fn invalid(pattern: &str, cause: &glob::PatternError) -> DataFusionError {
    plan_datafusion_err!("{pattern} is not a valid pattern: {}", cause.msg)
}

async fn expand_in_bucket(url: Url) -> Result<Vec<Found>> {
    let (store, key) = (url.store()?, url.key.as_ref());
    let mut objects = match store.head(&url.key).await {
        Ok(object) => vec![object],
        Err(object_store::Error::NotFound { .. }) if !key.contains(WILDCARDS) => {
            return plan_err!(
                "there is no file {url}; check the bucket and the key, and name a folder's files with a pattern"
            );
        }
        Err(cause) if !key.contains(WILDCARDS) => return Err(url.failed(cause)),
        Err(_) => {
            let whole = if key.ends_with("**") { format!("{key}/*") } else { key.to_owned() };
            let pattern = glob::Pattern::new(&whole).map_err(|cause| invalid(key, &cause))?;
            let folder =
                url.key.parts().take_while(|part| !part.as_ref().contains(WILDCARDS)).collect();
            let mut all: Vec<_> =
                store.list(Some(&folder)).try_collect().await.map_err(|cause| url.failed(cause))?;
            all.retain(|object| {
                // Consoles make an empty object for each folder.
                let is_marker =
                    object.size == 0 && super::Format::of(object.location.as_ref()).is_none();
                !is_marker && pattern.matches_with(object.location.as_ref(), VISIBLE)
            });
            all
        }
    };
    if objects.is_empty() {
        return plan_err!("no file matches {url}; check the pattern");
    }
    objects.sort_by(|a, b| a.location.parts().cmp(b.location.parts()));
    let files = objects.into_iter().map(|object| SourceFile::remote(&url, object));
    Ok(files.map(|path| Found { shown: path.display().to_string(), path }).collect())
}

/// The files that a query would read for `pattern`, in its order; at least one.
pub fn files_matching(directory: &Path, pattern: &str) -> Result<Vec<SourceFile>> {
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
