//! Files as tables (`FROM 'orders/*.parquet'`), and tables as files (`COPY ... TO`).
//!
//! A snapshot takes a missing row for a deleted one, so a reader here must fail rather than return
//! fewer rows: a pattern that matches nothing, a file cut short and an unclosed quote are errors.

mod bytes;
mod copy;
mod csv;
mod json;
mod marks;
mod options;
mod parquet;
mod paths;
mod table;
pub(crate) mod values;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use bytes::Packing;
pub use copy::{CopyOptions, copy_to};
use datafusion::arrow::array::StringViewArray;
use datafusion::catalog::TableProvider;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::{Stream, TryStreamExt};
use hindsql_exec::ParquetFiles;
use hindsql_store::{same_name, tasks};
pub(crate) use options::{Items, Options, items_of};
pub(crate) use paths::Found;
pub use paths::files_matching;
use table::{FileTable, Source};

use crate::Catalog;

pub(crate) const FILENAME: &str = "filename";
/// The option by which `COPY FROM` tells `read_csv` of the columns that it fills.
pub(crate) const TARGET: &str = "#target";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Parquet,
    Csv,
    Json,
}

impl Format {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "parquet" | "pq" => Some(Self::Parquet),
            "csv" | "tsv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            _ => None,
        }
    }

    /// The format that a path's ending stands for.
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        Self::named(Packing::of(path.as_ref()).1.extension()?.to_str()?)
    }

    /// The format that a table function reads.
    pub fn read_by(function: &str) -> Option<Self> {
        let name = function.to_lowercase().replace("parquet_scan", "read_parquet");
        Self::named(name.strip_prefix("read_")?.trim_end_matches("_auto"))
    }

    pub fn reader(self) -> &'static str {
        match self {
            Self::Parquet => "read_parquet",
            Self::Csv => "read_csv",
            Self::Json => "read_json",
        }
    }
}

/// What a query might use of a table's columns.
#[derive(Debug, Clone, Default)]
pub(crate) struct Mentions {
    /// Every identifier in it, in lower case.
    pub names: HashSet<String>,
    /// Whether it can reach a column without naming it, as `*` does.
    pub takes_all: bool,
}

impl Mentions {
    fn may_use(&self, column: &str) -> bool {
        self.takes_all || self.names.contains(&column.to_lowercase())
    }
}

/// Files to read as one table.
#[derive(Debug, PartialEq)]
pub(crate) struct FileSet {
    pub patterns: Vec<String>,
    /// By default, what the files' endings say.
    pub format: Option<Format>,
    pub options: Vec<(String, Items)>,
}

impl FileSet {
    pub fn new(patterns: Vec<String>) -> Self {
        Self { patterns, format: None, options: Vec::new() }
    }

    /// The name by which a query knows the table, unless it gives another.
    pub fn stem(&self) -> String {
        let first = self.patterns.first().map(|pattern| Packing::of(Path::new(pattern)).1);
        let stem = first.as_deref().and_then(Path::file_stem);
        stem.map_or_else(|| "files".to_owned(), |stem| stem.to_string_lossy().into_owned())
    }

    /// The files that the patterns name; at least one for each. `catalog` is told of them.
    pub async fn expand(&self, directory: &Path, catalog: &dyn Catalog) -> Result<Vec<Found>> {
        catalog.check_may_read_files()?;
        let mut all = Vec::new();
        for pattern in &self.patterns {
            let found = paths::expand(directory, pattern)?;
            let paths = found.iter().map(|file| file.path.clone()).collect();
            catalog.reads_files(directory, pattern, paths).await;
            all.extend(found);
        }
        Ok(all)
    }

    fn format_of(&self, files: &[Found]) -> Result<Format> {
        let by_ending = files.first().and_then(|file| Format::of(&*file.path));
        let odd =
            files.iter().find(|file| by_ending.is_none() || Format::of(&*file.path) != by_ending);
        match self.format.or(by_ending.filter(|_| odd.is_none())) {
            Some(format) => Ok(format),
            None => plan_err!(
                "cannot tell the format of {} from its name; match files of one format, or use read_parquet(...), read_csv(...) or read_json(...)",
                odd.map_or("", |odd| &odd.shown)
            ),
        }
    }

    /// The table, and whether its last column is a `filename` that `*` should leave out.
    pub async fn open(
        &self,
        session: &SessionState,
        files: Vec<Found>,
        mentions: &Mentions,
    ) -> Result<(Arc<dyn TableProvider>, bool)> {
        let format = self.format_of(&files)?;
        let mut options = Options::new(format.reader(), self.options.clone());
        let filename =
            options.text(&[FILENAME])?.and_then(|given| match crate::flag(FILENAME, &given) {
                Ok(is_wanted) => is_wanted.then(|| FILENAME.to_owned()),
                Err(_) => Some(given),
            });
        let (is_hive, hive_types) =
            (options.flag(&["hive_partitioning"])?, options.types(&["hive_types"])?);
        // Columns are always matched by name.
        options.flag(&["union_by_name"])?;
        let (paths, workers) = (
            files.iter().map(|file| file.path.clone()).collect(),
            session.config().target_partitions(),
        );
        let source = match format {
            Format::Parquet => {
                options.finish()?;
                Source::Parquet(ParquetFiles::open(paths, workers).await?)
            }
            Format::Csv => Source::Text(csv::open(paths, options, mentions, workers).await?),
            Format::Json => Source::Text(json::open(paths, options, workers).await?),
        };

        let stored = source.schema();
        let is_stored =
            |name: &str| stored.fields().iter().any(|field| same_name(field.name(), name));
        let mut of_paths = match is_hive {
            Some(false) => Vec::new(),
            _ => paths::partition_columns(&files, is_hive.is_some(), &hive_types)?,
        };
        let is_taken =
            |name: &str| is_stored(name) || of_paths.iter().any(|(key, _)| same_name(key, name));
        let is_implicit =
            filename.is_none() && mentions.names.contains(FILENAME) && !is_taken(FILENAME);
        if let Some(name) = filename.as_ref().filter(|name| is_taken(name)) {
            return plan_err!(
                "the files have a column {name} already; choose another name with filename = 'name'"
            );
        }
        of_paths.retain(|(key, _)| !is_stored(key));
        if let Some(name) = filename.or(is_implicit.then(|| FILENAME.to_owned())) {
            let names = StringViewArray::from_iter_values(files.iter().map(|file| &file.shown));
            of_paths.insert(if is_implicit { of_paths.len() } else { 0 }, (name, Arc::new(names)));
        }
        let uuids = if let Source::Parquet(parquet) = &source {
            parquet.uuid_columns()
        } else {
            Vec::new()
        };
        let table = Arc::new(FileTable::new(source, files.len(), of_paths)?);
        Ok((parquet::with_uuids_as_text(table, &uuids)?, is_implicit))
    }
}

/// A name for each column: `column2` if it has none, and `name_1` for a repeat in any case.
pub(crate) fn unique_names<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    // Each name taken, and how many copies of it have been tried.
    let mut taken = HashMap::<String, usize>::new();
    let choose = |(position, name): (usize, &str)| {
        let name = if name.is_empty() { format!("column{position}") } else { name.to_owned() };
        let mut choice = name.clone();
        while taken.contains_key(&choice.to_lowercase()) {
            let copies = taken.entry(name.to_lowercase()).or_default();
            *copies += 1;
            choice = format!("{name}_{copies}");
        }
        taken.insert(choice.to_lowercase(), 0);
        choice
    };
    names.enumerate().map(choose).collect()
}

/// `work` of each of `items`, run on other tasks and returned in order.
fn in_order<I: Send + 'static, T: Send + 'static>(
    items: impl Stream<Item = Result<I>>,
    workers: usize,
    work: impl Fn(I) -> Result<T> + Clone + Send + 'static,
) -> impl Stream<Item = Result<T>> {
    let spawn = move |item| {
        let work = work.clone();
        tasks::spawn(async move { work(item) })
    };
    // One more than there are workers, so that none waits while the next item is read.
    items.map_ok(spawn).try_buffered(workers + 1)
}
