//! `compile` and `show`.

use std::process::ExitCode;

use clap::{Args, ValueEnum};
use hindsql_project::{Command, Flags, Report};
use serde_json::json;

use super::listing::print;
use super::{COULD_NOT_RUN, Session};
use crate::Failure;
use crate::output::{Format, Printing};
use crate::running::{report, run_script};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Form {
    #[default]
    Text,
    Json,
}

#[derive(Args)]
pub(crate) struct CompileArguments {
    /// SQL with Jinja, in place of any node
    #[arg(long, value_name = "SQL", conflicts_with_all = ["select", "selector"], allow_hyphen_values = true)]
    inline: Option<String>,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    output: Form,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("subject").args(["inline", "select", "selector"]).required(true).multiple(true))]
pub(crate) struct ShowArguments {
    /// How many rows; -1 for all
    #[arg(long, default_value_t = 5, value_name = "N", allow_negative_numbers = true)]
    limit: i64,
    #[command(flatten)]
    pub what: CompileArguments,
}

/// `None` if something failed, which has been reported.
fn compiled(
    session: &Session,
    command: Command,
    arguments: &CompileArguments,
) -> Result<Option<Report>, Failure> {
    let project = session.load(command, &arguments.flags)?;
    let report = arguments
        .inline
        .as_ref()
        .map_or_else(|| project.run(), |text| project.compile_inline(text))?;
    if report.succeeded() {
        session.progress.clear();
        return Ok(Some(report));
    }
    session.progress.sum_up(&report);
    Ok(None)
}

pub(super) fn compile(
    session: &Session,
    arguments: &CompileArguments,
) -> Result<ExitCode, Failure> {
    let Some(report) = compiled(session, Command::Compile, arguments)? else {
        return Ok(COULD_NOT_RUN.into());
    };
    if arguments.inline.is_none() && arguments.flags.selection.select.is_empty() {
        return Ok(session.conclude(&report));
    }
    // Tests come along with the models that were asked for.
    let has_others = report.outcomes.iter().any(|outcome| !outcome.kind.ends_with("test"));
    let shown: Vec<_> =
        report.outcomes.iter().filter(|outcome| !has_others || outcome.kind != "test").collect();
    print(
        session,
        shown.iter().filter_map(|outcome| {
            let sql = outcome.compiled.as_ref()?.trim();
            Some(match arguments.output {
                Form::Json => json!({"node": outcome.name, "compiled": sql}).to_string(),
                Form::Text if shown.len() == 1 => sql.to_owned(),
                Form::Text => format!("-- {}\n{sql}\n", outcome.name),
            })
        }),
    )
}

pub(super) fn show(session: &Session, arguments: &ShowArguments) -> Result<ExitCode, Failure> {
    let Some(compiled) = compiled(session, Command::Show, &arguments.what)? else {
        return Ok(COULD_NOT_RUN.into());
    };
    let (database, runtime) = (compiled.database.session().read_only(), &session.host.runtime);
    for (name, sql) in compiled
        .outcomes
        .iter()
        .filter_map(|outcome| Some((&outcome.name, outcome.compiled.as_ref()?)))
    {
        let limit =
            if arguments.limit < 0 { String::new() } else { format!(" limit {}", arguments.limit) };
        let query = format!("select * from ({}\n){limit}", sql.trim_end().trim_end_matches(';'));
        let shown = match arguments.what.output {
            Form::Text => {
                print(session, (compiled.outcomes.len() > 1).then(|| format!("{name}:")))?;
                runtime.block_on(run_script(
                    &database,
                    &query,
                    Printing { format: Format::Table, most_rows: Some(usize::MAX) },
                ))
            }
            Form::Json => runtime
                .block_on(database.sql(&query).into_future())
                .map_err(Failure::from)
                .and_then(|batches| {
                    let mut rows = Vec::new();
                    for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
                        let mut text = String::new();
                        hindsql::text::write_json(batch, ",", &mut text)?;
                        rows.push(text);
                    }
                    print(
                        session,
                        [format!("{{\"node\":{},\"show\":[{}]}}", json!(name), rows.join(","))],
                    )
                    .map(drop)
                }),
        };
        match shown {
            Err(error) if error.is::<hindsql::Error>() => {
                let hidden = |text: &str| session.host.hide_secrets(text);
                let is_discreet =
                    hidden(&query) == query && hidden(&error.to_string()) == error.to_string();
                report(
                    &if is_discreet { error } else { hidden(&error.to_string()).into() },
                    &query,
                );
                return Ok(COULD_NOT_RUN.into());
            }
            other => other?,
        }
    }
    Ok(ExitCode::SUCCESS)
}
