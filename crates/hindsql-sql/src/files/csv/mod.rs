//! CSV files as a table.
//!
//! Every file is read twice: once to find the type of each column that the query may use, from
//! *all* its values, and once for the rows. So a value late in a file never fails a query or is
//! rounded to fit an early guess. Columns are matched across files by name.

mod candidates;
mod layout;
mod options;
mod records;
mod sniff;

use std::collections::HashMap;
use std::sync::Arc;

use candidates::Candidates;
use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use hindsql_store::SourceFile;
use hindsql_store::tasks::map_in_parallel;
use hindsql_store::types::sql_name;
use hindsql_store::{same_name, suggest};
use layout::{Layout, Rows};
use options::CsvOptions;

use super::bytes::{Block, Decoding};
use super::marks::Marks;
use super::table::{Columns, TextFiles};
use super::values::Reading;
use super::{Mentions, Options, in_order};
use crate::functions::casts::cast_values;

#[derive(Debug)]
struct CsvFiles {
    schema: SchemaRef,
    /// How each column's text is read in each file, before any cast to a type that was given.
    readings: Vec<Vec<Reading>>,
    files: Vec<Arc<Layout>>,
}

pub(super) async fn open(
    paths: Vec<SourceFile>,
    mut given: Options,
    mentions: &Mentions,
    workers: usize,
) -> Result<Arc<dyn TextFiles>> {
    let (decoding, options) = (Decoding::new(&mut given)?, Arc::new(CsvOptions::new(&mut given)?));
    given.finish()?;
    let (shared, mentions) = (Arc::clone(&options), Arc::new(mentions.clone()));
    let survey =
        move |path| survey(path, decoding, Arc::clone(&shared), Arc::clone(&mentions), workers);
    let surveys = map_in_parallel(paths, workers, survey).await?;
    let (mut columns, mut places, mut files) = (Vec::new(), HashMap::new(), Vec::new());
    let count = surveys.len();
    for (layout, found) in surveys {
        for (name, found) in layout.names.iter().zip(found) {
            let place = *places.entry(name.to_lowercase()).or_insert_with(|| {
                columns.push((name.clone(), vec![None; count]));
                columns.len() - 1
            });
            columns[place].1[files.len()] = found;
        }
        files.push(layout);
    }
    let named = options.types.iter().filter_map(|(name, _)| name.as_ref());
    if let Some(unknown) = named.into_iter().find(|name| !places.contains_key(&name.to_lowercase()))
    {
        return plan_err!(
            "types names a column {unknown} that is not there; {}",
            suggest(unknown, columns.iter().map(|(name, _)| name.as_str()))
        );
    }

    let (mut fields, mut readings) = (Vec::new(), Vec::new());
    for (position, (name, found)) in columns.iter().enumerate() {
        let given = options.type_of(position, name);
        let mut own = choose(name, found, &files, &options)?;
        for ((reading, file), found) in own.iter_mut().zip(&files).zip(found) {
            if let Some(to) = given
                && !(found.is_some() && matches!(reading, Reading::Date(_) | Reading::Timestamp(_)))
            {
                *reading = reading_for(to, file, &options)?;
            }
        }
        let given = given.filter(|_| !options.leaves_casts);
        fields.push(Field::new(name, given.cloned().unwrap_or(own[0].data_type()), true));
        readings.push(own);
    }
    Ok(Arc::new(CsvFiles { schema: Arc::new(Schema::new(fields)), readings, files }))
}

/// A reading for each file, all of one type. One that fits them all is best, as a file of `13/04`
/// settles another's `03/04`; but each may have a spelling of its own.
fn choose(
    column: &str,
    found: &[Option<Candidates>],
    files: &[Arc<Layout>],
    options: &CsvOptions,
) -> Result<Vec<Reading>> {
    let mut all = None;
    found.iter().for_each(|own| merge(&mut all, own.clone()));
    let shared = all.map_or(Ok(Reading::Text), |all| all.choose(column, &files[0], options))?;
    let doubles = Reading::Double { comma: false };
    for like in [doubles, Reading::Date(None), Reading::Timestamp(None)] {
        let giving = |own: &Option<Candidates>| match own {
            Some(own) => own.giving(&like.data_type()),
            None => Some(like.clone()),
        };
        if shared == Reading::Text
            && found.iter().flatten().count() > 1
            && let Some(each) = found.iter().map(giving).collect::<Option<Vec<_>>>()
        {
            let alone = found
                .iter()
                .zip(files)
                .filter_map(|(own, file)| Some(own.as_ref()?.choose(column, file, options)));
            if !alone.collect::<Result<Vec<_>>>()?.contains(&Reading::Text) {
                return Ok(each);
            }
        }
    }
    Ok(vec![shared; files.len()])
}

/// A column whose type was given is text to be cast, unless the file spells it another way.
fn reading_for(to: &DataType, file: &Layout, options: &CsvOptions) -> Result<Reading> {
    Ok(match (to, &options.date_format, &options.timestamp_format) {
        (DataType::Date32, Some(format), _) => Reading::Date(Some(candidates::spelling(format)?)),
        (DataType::Timestamp(..), _, Some(format)) => {
            Reading::Timestamp(Some(candidates::spelling(format)?))
        }
        _ if to.is_string() => Reading::Text,
        _ => {
            let is_usual = file.dialect.delimiter == b';' && !to.is_integer();
            let comma = options.decimal_comma.unwrap_or(is_usual && options.thousands.is_none());
            let marks = Marks { comma, thousands: options.thousands };
            Reading::Uncast(Some(marks).filter(|_| to.is_numeric()).unwrap_or_default())
        }
    })
}

fn merge(known: &mut Option<Candidates>, found: Option<Candidates>) {
    match (known, found) {
        (Some(known), Some(found)) => known.merge(found),
        (known @ None, found) => *known = found,
        (Some(_), None) => {}
    }
}

/// The first pass over one file. A column that needs no type found has no candidates.
async fn survey(
    path: SourceFile,
    decoding: Decoding,
    options: Arc<CsvOptions>,
    mentions: Arc<Mentions>,
    workers: usize,
) -> Result<(Arc<Layout>, Vec<Option<Candidates>>)> {
    let layout = Arc::new(Layout::find(path, decoding, Arc::clone(&options))?);
    let is_open = |(at, name): (usize, &String)| {
        // A time whose type is given still has a spelling to be found.
        let is_unknown = match options.type_of(at, name) {
            None => !options.all_text,
            Some(DataType::Date32) => options.date_format.is_none() && !layout.looks_iso[at],
            Some(DataType::Timestamp(..)) => {
                options.timestamp_format.is_none()
                    && (options.date_format.is_some() || !layout.looks_iso[at])
            }
            Some(_) => false,
        };
        is_unknown && mentions.may_use(name)
    };
    let open: Arc<[bool]> = layout.names.iter().enumerate().map(is_open).collect();
    let readings = candidates::readings(&options, layout.dialect.delimiter)?;
    let mut columns: Vec<_> = open
        .iter()
        .map(|is_open| is_open.then(|| Candidates::of(&readings, std::iter::empty())))
        .collect();
    if open.contains(&true) {
        let file = Arc::clone(&layout);
        let mut blocks = in_order(stream::iter(layout.blocks()?), workers, move |block: Block| {
            let rows = file.rows(&block)?;
            let fitting = |(at, is_open): (usize, &bool)| {
                is_open.then(|| Candidates::of(&readings, rows.column(at)))
            };
            Ok(open.iter().enumerate().map(fitting).collect::<Vec<_>>())
        });
        while let Some(found) = blocks.try_next().await? {
            columns.iter_mut().zip(found).for_each(|(known, found)| merge(known, found));
        }
    }
    Ok((layout, columns))
}

impl CsvFiles {
    fn column(&self, column: usize, file: usize, rows: &Rows, position: usize) -> Result<ArrayRef> {
        let (reading, to) = (&self.readings[column][file], self.schema.field(column).data_type());
        let values = reading.convert(rows.column(position));
        let values = values
            .map_err(|text| exec_datafusion_err!("'{text}' cannot be read as {}", sql_name(to)))?;
        if values.data_type() == to { Ok(values) } else { cast_values(&values, to, false) }
    }
}

impl TextFiles for CsvFiles {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn read(
        self: Arc<Self>,
        file: usize,
        columns: Vec<usize>,
        workers: usize,
    ) -> Result<BoxStream<'static, Result<Columns>>> {
        let (number, file) = (file, Arc::clone(&self.files[file]));
        let place = |&column: &usize| {
            (
                column,
                file.names
                    .iter()
                    .position(|name| same_name(name, self.schema.field(column).name())),
            )
        };
        let places: Arc<[_]> = columns.iter().map(place).collect();
        let blocks = in_order(stream::iter(file.blocks()?), workers, move |block: Block| {
            let rows = file.rows(&block)?;
            let column = |&(column, position): &(usize, Option<usize>)| {
                let field = self.schema.field(column);
                let Some(position) = position else {
                    return Ok(new_null_array(field.data_type(), rows.count()));
                };
                let named = || format!("{}, column {}", file.path.display(), field.name());
                self.column(column, number, &rows, position).map_err(|cause| cause.context(named()))
            };
            Ok((places.iter().map(column).collect::<Result<_>>()?, rows.count()))
        });
        Ok(blocks.boxed())
    }
}
