//! Files as tables (`FROM 'orders/*.parquet'`), and tables as files (`COPY ... TO`).
//!
//! A snapshot takes a missing row for a deleted one, so a reader here must fail rather than return
//! fewer rows: a pattern that matches nothing, a file cut short and an unclosed quote are errors.

mod copy;
mod csv;
mod parquet;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use copy::{CopyOptions, copy_to};
use datafusion::catalog::TableProvider;
use datafusion::common::{exec_datafusion_err, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::{Stream, TryStreamExt};
use hindsql_store::tasks;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Parquet,
    Csv,
}

impl Format {
    /// The format that a path's ending stands for.
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        match path.as_ref().extension()?.to_str()?.to_lowercase().as_str() {
            "parquet" | "pq" => Some(Self::Parquet),
            "csv" | "tsv" => Some(Self::Csv),
            _ => None,
        }
    }
}

/// Files to read as one table.
#[derive(Debug, PartialEq)]
pub(crate) struct FileSet {
    pub patterns: Vec<String>,
    /// By default, what the files' endings say.
    pub format: Option<Format>,
    /// Names in lower case, and values.
    pub options: Vec<(String, String)>,
}

impl FileSet {
    pub fn new(patterns: Vec<String>) -> Self {
        Self { patterns, format: None, options: Vec::new() }
    }

    /// The name by which a query knows the table, unless it gives another.
    pub fn stem(&self) -> String {
        let first = self.patterns.first().map(Path::new).and_then(Path::file_stem);
        first.map_or_else(|| "files".to_owned(), |stem| stem.to_string_lossy().into_owned())
    }

    /// The files that the patterns name; at least one for each.
    pub fn expand(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let paths = self.patterns.iter().map(|pattern| expand(directory, pattern));
        Ok(paths.collect::<Result<Vec<_>>>()?.concat())
    }

    pub async fn open(
        &self,
        session: &SessionState,
        paths: Vec<PathBuf>,
    ) -> Result<Arc<dyn TableProvider>> {
        let by_ending = paths.first().and_then(Format::of);
        let odd = paths.iter().find(|path| by_ending.is_none() || Format::of(path) != by_ending);
        match (
            self.format.or(by_ending),
            odd.filter(|_| self.format.is_none()),
            self.options.first(),
        ) {
            (_, Some(odd), _) => plan_err!(
                "cannot tell the format of {} from its name; match only .parquet or only .csv files, or use read_parquet(...) or read_csv(...)",
                odd.display()
            ),
            (Some(Format::Csv), ..) => csv::open(session, paths, &self.options).await,
            (.., Some((option, _))) => not_impl_err!("read_parquet has no option {option}"),
            _ => parquet::open(session, paths).await,
        }
    }
}

/// The files that `pattern` names, in order of their paths; at least one.
fn expand(directory: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    if pattern.contains("://") {
        return not_impl_err!(
            "{pattern} is not a file on this machine, and only those can be read"
        );
    }
    let literal = directory.join(pattern);
    if literal.is_dir() {
        return plan_err!(
            "{pattern} is a folder; name its files with a pattern such as '{}'",
            Path::new(pattern).join("*.parquet").display()
        );
    }
    // A file's name may itself hold `[` or `*`.
    if literal.exists() {
        return Ok(vec![literal]);
    }
    if !pattern.contains(['*', '?', '[']) {
        return plan_err!("there is no file {}; check the path", literal.display());
    }
    let escaped = Path::new(&glob::Pattern::escape(&directory.to_string_lossy())).join(pattern);
    // Hidden files are other programs' leftovers, or files still being written.
    let visible =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&escaped.to_string_lossy(), visible);
    let matches = matches
        .map_err(|cause| plan_datafusion_err!("{pattern} is not a valid pattern: {}", cause.msg))?;
    let mut paths =
        matches.collect::<Result<Vec<_>, _>>().map_err(|cause| exec_datafusion_err!("{cause}"))?;
    paths.retain(|path| !path.is_dir());
    if paths.is_empty() {
        return plan_err!("no file matches {}; check the pattern", literal.display());
    }
    Ok(paths)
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
    items.map_ok(spawn).try_buffered(workers)
}

fn parse_delimiter(value: &str) -> Result<u8> {
    match value.as_bytes() {
        br"\t" => Ok(b'\t'),
        [single] if !b"\"\r\n".contains(single) => Ok(*single),
        _ => plan_err!("the delimiter must be one ASCII character, not '{value}'"),
    }
}
