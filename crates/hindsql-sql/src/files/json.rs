//! JSON files as a table: an object a line, objects one after another, or one list of them.
//!
//! As with CSV, the files are read once to find the columns from *all* the rows, and once more for
//! the rows. Values that are not objects make one column, `json`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use hindsql_store::SourceFile;
use hindsql_store::tasks::map_in_parallel;
use parking_lot::Mutex;

use super::bytes::{Block, Decoding};
use super::table::{Columns, TextFiles};
use super::{Options, in_order};
use crate::json::{Json, Kind, Shape, shaped_array, shortened};

#[derive(Debug, Clone)]
struct Reader {
    decoding: Decoding,
    /// By default, whether the file starts with `[`.
    is_list: Option<bool>,
    /// The file, line and checksum of each block that has been found to be a value a line. Checking is
    /// half of a reading's work, and need not be done to the same bytes again.
    checked: Arc<Mutex<HashSet<(PathBuf, usize, u32)>>>,
}

#[derive(Debug)]
struct JsonFiles {
    reader: Reader,
    paths: Vec<SourceFile>,
    schema: SchemaRef,
    shape: Shape,
    are_records: bool,
}

pub(super) async fn open(
    paths: Vec<SourceFile>,
    mut options: Options,
    workers: usize,
) -> Result<Arc<dyn TextFiles>> {
    let is_list = options.parsed(
        &["format"],
        "'auto', 'array', 'newline_delimited' or 'unstructured'",
        |name| match name {
            "auto" => Some(None),
            "array" => Some(Some(true)),
            "newline_delimited" | "nd" | "unstructured" => Some(Some(false)),
            _ => None,
        },
    )?;
    let reader = Reader {
        decoding: Decoding::new(&mut options)?,
        is_list: is_list.flatten(),
        checked: Arc::default(),
    };
    let columns = options.types(&["columns"])?;
    options.hints(&["auto_detect", "sample_size", "maximum_object_size", "maximum_sample_files"]);
    options.finish()?;

    let mut all = Shape::Unknown;
    let row = if columns.is_empty() {
        let shared = reader.clone();
        let shapes = map_in_parallel(paths.clone(), workers, move |path| {
            let reader = shared.clone();
            async move {
                let shapes = reader.blocks(&path, workers, |values| {
                    let mut shape = Shape::Unknown;
                    values.iter().for_each(|&value| shape.add(value, 0));
                    Ok(shape)
                })?;
                let merge = |mut all: Shape, shape| {
                    all.merge(shape, 0);
                    std::future::ready(Ok(all))
                };
                shapes.try_fold(Shape::Unknown, merge).await
            }
        });
        shapes.await?.into_iter().for_each(|shape| all.merge(shape, 0));
        all.settle(0);
        all.data_type()
    } else {
        let field = |(name, of): (Option<String>, _)| Some(Field::new(name?, of, true));
        let Some(fields) = columns.into_iter().map(field).collect() else {
            return plan_err!("columns takes names and types, as in {{'id': 'BIGINT'}}");
        };
        DataType::Struct(fields)
    };
    let (fields, are_records) = match row {
        DataType::Struct(fields) => (fields, true),
        other => (vec![Field::new("json", other, true)].into(), false),
    };
    Ok(Arc::new(JsonFiles {
        reader,
        paths,
        schema: Arc::new(Schema::new(fields)),
        shape: all,
        are_records,
    }))
}

/// A mistake, and where it is.
type Failure = (serde_json::Error, usize);

/// The whole values at the start of `text`, and where they end. In a list, each follows its `[` or `,`.
fn values(text: &[u8], is_list: bool) -> (Vec<Json<'_>>, usize, Option<Failure>) {
    let (mut found, mut end) = (Vec::new(), 0);
    loop {
        let start = match text[end..].trim_ascii_start() {
            [b'[' | b',', rest @ ..]
                if is_list && !(found.is_empty() && rest.trim_ascii() == b"]") =>
            {
                text.len() - rest.len()
            }
            rest if is_list || rest.is_empty() => return (found, end, None),
            _ => end,
        };
        let mut stream = serde_json::Deserializer::from_slice(&text[start..]).into_iter();
        match stream.next() {
            Some(Ok(value)) => found.push(value),
            None => return (found, end, None),
            Some(Err(cause)) => {
                let lines = text[start..].split_inclusive(|&byte| byte == b'\n');
                let above: usize = lines.take(cause.line().saturating_sub(1)).map(<[_]>::len).sum();
                let offset = start + above + cause.column().saturating_sub(1);
                return (found, end, Some((cause, offset)));
            }
        }
        end = start + stream.byte_offset();
    }
}

fn whole_values<'a>(
    (block, text): (&Block, &'a str),
    path: &Path,
    is_list: bool,
) -> Result<Vec<Json<'a>>> {
    let (found, end, failure) = values(text.as_bytes(), is_list);
    let rest = text[end..].trim_start();
    let is_closed = rest.trim_start_matches('[').trim() == "]";
    if failure.is_none() && if is_list && block.is_last { is_closed } else { rest.is_empty() } {
        return Ok(found);
    }
    let mistake = failure.as_ref().filter(|(cause, _)| !cause.is_eof());
    let offset = text.floor_char_boundary(mistake.map_or(text.len() - rest.len(), |(_, at)| *at));
    let problem = match mistake {
        Some((cause, _)) => {
            let (cause, near) = (cause.to_string(), text[offset..].lines().next().unwrap_or_default());
            let cause = cause.split(" at line").next().unwrap_or_default();
            format!("this is not JSON ({cause}): {}", shortened(near).replace(char::is_control, " "))
        }
        None if failure.is_some() || rest.trim_matches([',', ' ']).is_empty() => "the JSON never ends; the file may be cut short".to_owned(),
        None => "this is not one list; for a value a line, use read_json(path, format = 'newline_delimited')".to_owned(),
    };
    Err(block.error_at(path, offset, problem))
}

impl Reader {
    fn values_of<'a>(&self, block: &'a Block, path: &Path, is_list: bool) -> Result<Vec<Json<'a>>> {
        let text = block.text(path, "read_json")?;
        let lines = text.split('\n').map(str::trim_ascii).filter(|line| !line.is_empty());
        let mark = (!is_list)
            .then(|| (path.to_owned(), block.first_line, crc32fast::hash(text.as_bytes())));
        if mark.as_ref().is_some_and(|mark| self.checked.lock().contains(mark)) {
            return Ok(lines.map(Json::already_checked).collect());
        }
        let values = whole_values((block, text), path, is_list)?;
        if !is_list && lines.eq(values.iter().map(|value| value.raw())) {
            self.checked.lock().extend(mark);
        }
        Ok(values)
    }

    /// `work` of the values of each block of a file.
    fn blocks<T: Send + 'static, F>(
        &self,
        path: &SourceFile,
        workers: usize,
        work: F,
    ) -> Result<impl Stream<Item = Result<T>> + use<T, F>>
    where
        F: Fn(&[Json]) -> Result<T> + Clone + Send + 'static,
    {
        let mut blocks = self.decoding.open(path)?;
        let start = blocks.peek()?.trim_ascii_start();
        let is_list = self.is_list.unwrap_or(start.starts_with(b"["));
        let line_is_value = |line: &[u8]| {
            line.trim_ascii().is_empty() || serde_json::from_slice::<Json>(line).is_ok()
        };
        let is_by_line = !is_list && start.split(|&byte| byte == b'\n').take(2).all(line_is_value);
        let cut = move |text: &[u8]| match is_by_line {
            true => memchr::memrchr(b'\n', text).map(|at| at + 1),
            // The last value may be a number that goes on, so it is left for the next block.
            false => match values(text, is_list) {
                (_, _, Some((mistake, _))) if !mistake.is_eof() => Some(text.len()),
                (found, ..) => found.iter().nth_back(1).map(|value| {
                    value.raw().as_bytes().as_ptr_range().end.addr() - text.as_ptr().addr()
                }),
            },
        };
        let (reader, path) = (self.clone(), path.to_owned());
        Ok(in_order(stream::iter(blocks.cut_by(cut)), workers, move |block: Block| {
            work(&reader.values_of(&block, &path, is_list)?).map_err(|cause| match cause {
                named @ datafusion::error::DataFusionError::Context(..) => {
                    named.context(path.display().to_string())
                }
                other => exec_datafusion_err!("{}: {}", path.display(), other.message()),
            })
        }))
    }
}

impl TextFiles for JsonFiles {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn read(
        self: Arc<Self>,
        file: usize,
        columns: Vec<usize>,
        workers: usize,
    ) -> Result<BoxStream<'static, Result<Columns>>> {
        let (fields, are_records) = (self.schema.project(&columns)?.fields, self.are_records);
        let files = Arc::clone(&self);
        let columns = self.reader.blocks(&self.paths[file], workers, move |values| {
            let rows: Vec<_> =
                values.iter().map(|&value| (value.kind() != Kind::Null).then_some(value)).collect();
            let columns = match &fields[..] {
                [] => Vec::new(),
                [only] if !are_records => {
                    vec![shaped_array(&rows, only.data_type(), &files.shape, false)?]
                }
                _ => shaped_array(&rows, &DataType::Struct(fields.clone()), &files.shape, false)?
                    .as_struct()
                    .columns()
                    .to_vec(),
            };
            Ok((columns, rows.len()))
        });
        Ok(columns?.boxed())
    }
}
