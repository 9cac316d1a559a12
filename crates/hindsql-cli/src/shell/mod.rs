//! The interactive shell.

mod completion;

use std::path::PathBuf;
use std::time::Instant;

use clap::ValueEnum;
use completion::Assistant;
use hindsql::Database;
use rustyline::completion::FilenameCompleter;
use rustyline::error::ReadlineError;
use rustyline::{CompletionType, Config, Editor};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, block_in_place};

use crate::Failure;
use crate::interrupts::{Watcher, way_out};
use crate::output::{Format, Printing};
use crate::running::{report, run_script};

const KEPT_LINES: usize = 5000;
const HELP: &str = "\
End a statement with ; and press Tab to complete a name or a path.
Ctrl-C cancels the statement, Ctrl-R searches the history, and Ctrl-D leaves.

.tables                           List the tables, views and snapshots
.read FILE                        Run a file of statements
.mode table|csv|json|markdown     Choose how rows are printed
.maxrows N                        Show at most N rows of a table
.timer on|off                     Print how long each entry took
.quit                             Leave";

struct Shell<'a> {
    database: Database,
    printing: Printing,
    is_timed: bool,
    watcher: &'a Watcher,
}

fn is_farewell(typed: &str) -> bool {
    [".quit", ".exit", ".q", "quit", "exit", r"\q"].contains(&typed.trim_end_matches(';'))
}

fn history_file() -> Option<PathBuf> {
    std::env::var_os("HINDSQL_HISTORY")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".hindsql_history")))
}

pub(crate) async fn run(
    database: Database,
    printing: Printing,
    watcher: &Watcher,
) -> Result<(), Failure> {
    eprintln!(
        "hindsql {}. End a statement with ; and type .help for more.",
        env!("CARGO_PKG_VERSION")
    );
    let config =
        Config::builder().completion_type(CompletionType::List).max_history_size(KEPT_LINES)?;
    let (mut editor, history, catalog) =
        (Editor::with_config(config.build())?, history_file(), database.clone());
    editor.set_helper(Some(Assistant {
        tables: Box::new(move || {
            Handle::current().block_on(catalog.columns_by_table()).unwrap_or_default()
        }),
        functions: database.function_names(),
        files: FilenameCompleter::new(),
    }));
    // The shell works without a history.
    let _ = history.as_ref().map(|file| editor.load_history(file));
    let mut shell = Shell { database, printing, is_timed: false, watcher };
    loop {
        let typed = match block_in_place(|| editor.readline("hindsql> ")) {
            Ok(typed) if !is_farewell(typed.trim()) => typed,
            Err(ReadlineError::Interrupted) => continue,
            Ok(_) | Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(cause.into()),
        };
        // A URL may hold a password.
        if !(typed.contains("://") && typed.contains('@')) {
            editor.add_history_entry(typed.trim())?;
        }
        let _ = history.as_ref().map(|file| editor.append_history(file));
        match shell.script_for(&typed) {
            Ok(Some(script)) => shell.run(script).await?,
            Ok(None) => {}
            Err(error) => report(&error, ""),
        }
    }
}

impl Shell<'_> {
    /// The SQL that `typed` stands for, or `None` for a command that is already done.
    fn script_for(&mut self, typed: &str) -> Result<Option<String>, Failure> {
        let command = typed.trim().trim_end_matches(';');
        let (name, argument) =
            command.split_once(' ').map_or((command, ""), |(name, rest)| (name, rest.trim()));
        match (name, argument) {
            _ if !name.starts_with('.') => return Ok(Some(typed.to_owned())),
            (".tables", "") => return Ok(Some("SHOW TABLES".to_owned())),
            (".read", file) => {
                return crate::sql::read_script(file.trim_matches('\'').as_ref()).map(Some);
            }
            (".help", _) => eprintln!("{HELP}"),
            (".mode", name) if let Ok(format) = Format::from_str(name, true) => {
                self.printing.format = format
            }
            (".maxrows", count) if let Ok(count) = count.parse() => {
                self.printing.most_rows = Some(count)
            }
            (".timer", "on" | "off") => self.is_timed = argument == "on",
            _ => return Err(format!("{command} is not a command; .help lists them").into()),
        }
        Ok(None)
    }

    /// Waits for a cancelled statement, which stops only between two steps of its work.
    async fn wait_for(&self, task: JoinHandle<()>) -> Result<(), Failure> {
        let left = self.watcher.spawn(way_out("\nstill stopping; Ctrl-C again leaves the shell"));
        tokio::select! {
            outcome = task => {
                if outcome.is_err() {
                    eprintln!("cancelled");
                }
                Ok(())
            }
            () = left => Err("left before the statement stopped".into()),
        }
    }

    /// Runs `script` until it ends or Ctrl-C is pressed.
    async fn run(&self, script: String) -> Result<(), Failure> {
        let (database, printing, started) = (self.database.clone(), self.printing, Instant::now());
        let mut task = tokio::spawn(async move {
            run_script(&database, &script, printing)
                .await
                .unwrap_or_else(|error| report(&error, &script));
        });
        tokio::select! {
            biased;
            pressed = tokio::signal::ctrl_c() => {
                task.abort();
                pressed?;
                self.wait_for(task).await?;
            }
            _ = &mut task => {}
        }
        if self.is_timed {
            eprintln!("{:.3} s", started.elapsed().as_secs_f64());
        }
        Ok(())
    }
}
