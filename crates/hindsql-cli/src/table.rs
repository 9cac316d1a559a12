//! Rows as aligned columns: all of them to a pipe, and the first and last to a terminal.

use std::collections::VecDeque;

use futures::TryStreamExt;
use hindsql::arrow::array::RecordBatch;
use hindsql::{Rows, text};
use unicode_width::UnicodeWidthStr;

use crate::Failure;
use crate::output::Sink;

/// The rows that set the widths for a pipe. A wider cell after them widens its column from there on.
const MEASURED_ROWS: usize = 10_000;
/// No column is cut to less, and one that does not fit even so is left out.
const NARROWEST: usize = 12;
const BORDER: usize = " | ".len();

/// The room for a result on a terminal.
#[derive(Clone, Copy)]
pub(crate) struct Screen {
    pub rows: usize,
    pub columns: usize,
}

type Line = Vec<String>;

/// Control characters would break the lines, or command the terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_debug())
        } else {
            shown.push(character)
        }
    }
    shown
}

fn lines(batch: &RecordBatch) -> Result<Vec<Line>, Failure> {
    let columns = batch
        .columns()
        .iter()
        .map(|column| text::formatter(column))
        .collect::<Result<Vec<_>, _>>()?;
    let line = |row| {
        columns.iter().map(|column| Ok(printable(&column.value(row).try_to_string()?))).collect()
    };
    (0..batch.num_rows()).map(line).collect()
}

struct Grid {
    header: Line,
    is_number: Vec<bool>,
    widths: Vec<usize>,
}

impl Grid {
    fn new(rows: &Rows) -> Self {
        let schema = rows.schema();
        let header: Line = schema.fields().iter().map(|field| printable(field.name())).collect();
        let is_number =
            schema.fields().iter().map(|field| field.data_type().is_numeric()).collect();
        Self { widths: header.iter().map(|name| name.width()).collect(), header, is_number }
    }

    fn widen(&mut self, lines: &[Line]) {
        for line in lines {
            self.widths
                .iter_mut()
                .zip(line)
                .for_each(|(width, cell)| *width = cell.width().max(*width));
        }
    }

    /// Narrows the widest columns, and then drops the last, until a line fits.
    fn fit(&mut self, room: usize) {
        let total = |widths: &[usize], most: usize| {
            widths.iter().map(|width| most.min(*width) + BORDER).sum::<usize>() + 1
        };
        while self.widths.len() > 1 && total(&self.widths, NARROWEST) > room {
            self.widths.pop();
        }
        let most =
            (NARROWEST..room).rfind(|&most| total(&self.widths, most) <= room).unwrap_or(NARROWEST);
        self.widths.iter_mut().for_each(|width| *width = most.min(*width));
    }

    fn rule(&self, out: &mut String) {
        self.widths.iter().for_each(|width| out.extend(["+", &"-".repeat(width + 2)]));
        out.push_str("+\n");
    }

    fn line(&self, cells: &Line, is_header: bool, out: &mut String) {
        for ((cell, &width), &is_number) in cells.iter().zip(&self.widths).zip(&self.is_number) {
            let cell = if cell.width() > width {
                console::truncate_str(cell, width, "…")
            } else {
                cell.into()
            };
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            out.extend(if is_number && !is_header {
                ["| ", &padding, &cell, " "]
            } else {
                ["| ", &cell, &padding, " "]
            });
        }
        out.push_str("|\n");
    }

    fn head(&self, out: &mut String) {
        self.rule(out);
        self.line(&self.header, true, out);
        self.rule(out);
    }
}

pub(crate) async fn print_all(mut rows: Rows, sink: &Sink) -> Result<(), Failure> {
    let (mut grid, mut held, mut out, mut has_head) =
        (Grid::new(&rows), Vec::new(), String::new(), false);
    loop {
        let batch = rows.try_next().await?;
        held.extend(batch.as_ref().map(lines).transpose()?.unwrap_or_default());
        if has_head || batch.is_none() || held.len() >= MEASURED_ROWS {
            grid.widen(&held);
            if !std::mem::replace(&mut has_head, true) {
                grid.head(&mut out);
            }
            held.drain(..).for_each(|cells| grid.line(&cells, false, &mut out));
            sink.flush(&mut out)?;
        }
        if batch.is_none() {
            grid.rule(&mut out);
            return sink.flush(&mut out);
        }
    }
}

pub(crate) async fn print_ends(mut rows: Rows, screen: Screen, sink: &Sink) -> Result<(), Failure> {
    let (mut grid, mut first, mut last, mut count) =
        (Grid::new(&rows), Vec::new(), VecDeque::new(), 0);
    let (in_first, in_last) = (screen.rows.div_ceil(2), screen.rows / 2);
    while let Some(batch) = rows.try_next().await? {
        let taken = batch.num_rows().min(in_first - first.len());
        let kept = (batch.num_rows() - taken).min(in_last);
        first.extend(lines(&batch.slice(0, taken))?);
        last.extend(lines(&batch.slice(batch.num_rows() - kept, kept))?);
        last.drain(..last.len().saturating_sub(in_last));
        count += batch.num_rows();
    }
    let shown = first.len() + last.len();
    first.extend((shown < count).then(|| vec!["…".to_owned(); grid.header.len()]));
    first.extend(last);
    grid.widen(&first);
    grid.fit(screen.columns);

    let mut out = String::new();
    grid.head(&mut out);
    first.iter().for_each(|cells| grid.line(cells, false, &mut out));
    grid.rule(&mut out);
    let (columns, shown_columns) = (grid.header.len(), grid.widths.len());
    if shown < count || shown_columns < columns {
        out += &format!(
            "{shown} of {count} rows and {shown_columns} of {columns} columns; a pipe, or the format csv, gets them all\n"
        );
    }
    sink.flush(&mut out)
}
