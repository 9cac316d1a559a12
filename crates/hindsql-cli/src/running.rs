//! Running a script's statements, with a progress bar, and reporting their errors.

use std::io::IsTerminal;
use std::time::Duration;

use hindsql::{Database, Output, Statement};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use unicode_width::UnicodeWidthStr;

use crate::Failure;
use crate::output::{self, Printing, Sink};

/// Shorter work shows no bar.
const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);
/// How much of a long line is shown on each side of a mistake.
const CONTEXT_CHARACTERS: usize = 60;

pub(crate) async fn run_script(
    database: &Database,
    script: &str,
    printing: Printing,
) -> Result<(), Failure> {
    for statement in Statement::parse_all(script) {
        let sink = Sink(ProgressBar::hidden());
        let _shown =
            std::io::stderr().is_terminal().then(|| Shown::start(database.clone(), sink.0.clone()));
        if let Output::Rows(rows) = database.execute(&statement?).await? {
            output::print(rows, printing, &sink).await?;
        }
    }
    Ok(())
}

/// A bar that is kept up to date until this is dropped. It has a thread, since every task may be busy.
struct Shown(
    ProgressBar,
    #[expect(dead_code, reason = "dropping it stops the thread")] std::sync::mpsc::Sender<()>,
);

impl Shown {
    fn start(database: Database, bar: ProgressBar) -> Self {
        let (stop, stopped) = std::sync::mpsc::channel();
        let shown = Self(bar.clone(), stop);
        std::thread::spawn(move || {
            let waits = |time| {
                stopped.recv_timeout(time) == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
            };
            if waits(PATIENCE) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            while waits(TICK) && !bar.is_finished() {
                let progress = database.progress();
                let template = match (progress.rows_read, progress.rows_to_read) {
                    (read, Some(all)) if read < all => {
                        "{elapsed_precise} [{bar:30}] {percent}% of {human_len} rows read"
                    }
                    (0, _) => "{elapsed_precise} {spinner}",
                    _ => "{elapsed_precise} {spinner} {human_pos} rows read",
                };
                ProgressStyle::with_template(template)
                    .into_iter()
                    .for_each(|style| bar.set_style(style.progress_chars("=> ")));
                bar.update(|state| {
                    state.set_len(progress.rows_to_read.unwrap_or(u64::MAX));
                    state.set_pos(progress.rows_read);
                });
            }
        });
        shown
    }
}

impl Drop for Shown {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Prints an error and, if it is about one place in `script`, that line with a mark under it.
pub(crate) fn report(error: &Failure, script: &str) {
    eprintln!("error: {error}");
    let Some(place) = error.downcast_ref::<hindsql::Error>().and_then(hindsql::Error::place) else {
        return;
    };
    let Some(line) = script.lines().nth(place.line - 1) else { return };
    let characters: Vec<_> = hindsql::hide_passwords(line)
        .chars()
        .map(|each| if each.is_control() { ' ' } else { each })
        .collect();
    let [start, end] =
        [place.column - 1, place.column - 1 + place.length].map(|at| at.min(characters.len()));
    let (first, last) =
        (start.saturating_sub(CONTEXT_CHARACTERS), characters.len().min(end + CONTEXT_CHARACTERS));
    let [before, marked, after] =
        [first..start, start..end, end..last].map(|part| String::from_iter(&characters[part]));
    let margin = format!("{} | {}", place.line, if first > 0 { "…" } else { "" });
    eprintln!("{margin}{before}{marked}{after}{}", if last < characters.len() { "…" } else { "" });
    eprintln!(
        "{}{}",
        " ".repeat(margin.width() + before.width()),
        "^".repeat(marked.width().max(1))
    );
}
