//! What a project's command says as it goes: a line for each node that ran, and on a terminal a bar
//! with those that are running.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use console::style;
use hindsql_project::{Event, Outcome, Report, Status};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const TICK: Duration = Duration::from_millis(200);

pub(super) struct Progress {
    is_quiet: bool,
    logs_are_results: AtomicBool,
    bar: ProgressBar,
    /// Unique ids and names.
    running: Mutex<Vec<(String, String)>>,
}

/// With nothing in it that a terminal would obey.
pub(super) fn printable(text: &str) -> String {
    text.lines().map(crate::table::printable).collect::<Vec<_>>().join("\n")
}

impl Progress {
    pub fn new(is_quiet: bool) -> Self {
        Self {
            is_quiet,
            logs_are_results: false.into(),
            bar: ProgressBar::hidden(),
            running: Mutex::default(),
        }
    }

    /// A macro that is run alone gives its answer by `log`.
    pub fn take_logs_as_results(&self) {
        self.logs_are_results.store(true, Ordering::Relaxed);
    }

    /// A reader that has gone must not stop a build.
    fn write(&self, mut stream: impl Write, text: &str) {
        self.bar.suspend(|| drop(stream.write_all(format!("{text}\n").as_bytes())));
    }

    fn say(&self, text: &str) {
        self.write(std::io::stderr(), text);
    }

    fn show_running(&self, change: impl FnOnce(&mut Vec<(String, String)>)) {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut running);
        self.bar.set_message(printable(
            &running.iter().map(|(_, name)| name.as_str()).collect::<Vec<_>>().join(", "),
        ));
    }

    pub fn hear(&self, event: Event<'_>) {
        match event {
            Event::Printed(text) => self.write(std::io::stdout(), text),
            _ if self.is_quiet => {}
            Event::Logged(text) if self.logs_are_results.load(Ordering::Relaxed) => {
                self.write(std::io::stdout(), text)
            }
            Event::Logged(text) | Event::Note(text) => self.say(&printable(text)),
            Event::Warning(text) => self.say(&format!(
                "{} {}",
                style("warning:").for_stderr().yellow(),
                printable(text)
            )),
            Event::Planned(count) if std::io::stderr().is_terminal() => {
                let template = ProgressStyle::with_template(
                    "{elapsed_precise} [{bar:30}] {pos}/{len} {wide_msg}",
                );
                template
                    .into_iter()
                    .for_each(|style| self.bar.set_style(style.progress_chars("=> ")));
                self.bar.set_length(count as u64);
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
                self.bar.enable_steady_tick(TICK);
            }
            Event::Planned(_) => {}
            Event::Started(node) => self
                .show_running(|running| running.push((node.unique_id.clone(), node.name.clone()))),
            Event::Finished(outcome) => {
                self.show_running(|running| running.retain(|(id, _)| *id != outcome.unique_id));
                self.bar.inc(u64::from(outcome.kind != "operation"));
                // One that was only compiled has nothing to say.
                if !outcome.is_unchanged
                    && (![Status::Success, Status::NoOp].contains(&outcome.status)
                        || !outcome.message.is_empty())
                {
                    self.say(&line(outcome));
                }
            }
        }
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    /// Repeats what went wrong, in full, and counts the rest.
    pub fn sum_up(&self, report: &Report) {
        self.clear();
        let outcomes = &report.outcomes;
        for outcome in outcomes {
            let word = match outcome.status {
                Status::Error | Status::RuntimeError | Status::Fail => style("error:").red(),
                Status::Skipped if outcome.message.starts_with("not run") => style("error:").red(),
                Status::Warn if !self.is_quiet => style("warning:").yellow(),
                _ => continue,
            };
            self.say(&format!(
                "\n{} {}",
                word.for_stderr(),
                printable(&format!("{}: {}", outcome.name, outcome.message))
            ));
        }
        if !self.is_quiet {
            let count = |statuses: &[Status]| {
                outcomes.iter().filter(|outcome| statuses.contains(&outcome.status)).count()
            };
            let unchanged = outcomes.iter().filter(|outcome| outcome.is_unchanged).count();
            self.say(&format!(
                "\nDone in {:.2} s. PASS={} WARN={} ERROR={} SKIP={} NO-OP={} TOTAL={}{}",
                report.seconds,
                count(&[Status::Success, Status::Pass]),
                count(&[Status::Warn]),
                count(&[Status::Error, Status::RuntimeError, Status::Fail]),
                count(&[Status::Skipped, Status::NotRun]),
                count(&[Status::NoOp]),
                outcomes.len(),
                if unchanged == 0 {
                    String::new()
                } else {
                    format!(" ({unchanged} unchanged, and not run again)")
                },
            ));
        }
    }
}

fn line(outcome: &Outcome) -> String {
    let word = |word| style(format!("{word:<7}")).for_stderr();
    let (word, details) = match outcome.status {
        Status::Success => (word("ok").green(), outcome.message.as_str()),
        Status::NoOp => (word("no-op"), ""),
        Status::Pass => (word("pass").green(), outcome.message.as_str()),
        Status::Warn => (word("WARN").yellow(), ""),
        Status::Fail => (word("FAIL").red(), ""),
        Status::Error | Status::RuntimeError => (word("ERROR").red(), ""),
        Status::Skipped | Status::NotRun => (word("skipped").yellow(), outcome.message.as_str()),
    };
    let seconds = format!("{:.2} s", outcome.seconds);
    let details = [details, &seconds]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(", ");
    let reason = outcome.reason.as_ref().map(|reason| format!("; {reason}")).unwrap_or_default();
    let rest = style(printable(&format!("({details}{reason})"))).for_stderr().dim();
    format!("{word} {:<11} {} {rest}", printable(&outcome.kind), printable(&outcome.name))
}
