//! `ls` and `plan`.

use std::io::Write;
use std::process::ExitCode;

use clap::{Args, ValueEnum};
use hindsql_project::{Command, Fields, Flags, Node, Verdict};
use serde_json::{Value, json};

use super::Session;
use super::progress::printable;
use crate::Failure;

const JSON_KEYS: [&str; 10] = [
    "name",
    "resource_type",
    "package_name",
    "original_file_path",
    "unique_id",
    "alias",
    "source_name",
    "config",
    "tags",
    "depends_on",
];

#[derive(Clone, Copy, Default, ValueEnum)]
enum ListForm {
    #[default]
    Selector,
    Name,
    Path,
    Json,
}

#[derive(Args)]
pub(crate) struct ListArguments {
    /// What to print of each node
    #[arg(long, value_enum, default_value_t)]
    output: ListForm,
    /// The fields that --output json prints, such as name or config.materialized
    #[arg(long, num_args = 1.., value_name = "KEY")]
    output_keys: Vec<String>,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum PlanForm {
    #[default]
    Text,
    Json,
    Mermaid,
}

#[derive(Args)]
pub(crate) struct PlanArguments {
    /// A line for each node, JSON lines, or a diagram
    #[arg(long, value_enum, default_value_t)]
    output: PlanForm,
    #[command(flatten)]
    pub flags: Flags,
}

pub(super) fn print(
    session: &Session,
    lines: impl IntoIterator<Item = String>,
) -> Result<ExitCode, Failure> {
    let text: String = lines.into_iter().map(|line| line + "\n").collect();
    std::io::stdout().write_all(session.host.hide_secrets(&text).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn fields(node: &Node, keys: &[&str]) -> Value {
    let whole = json!(node);
    let field = |key: &&str| {
        Some((
            key.to_string(),
            key.split('.').try_fold(&whole, |value, part| value.get(part))?.clone(),
        ))
    };
    keys.iter().filter_map(field).collect::<Fields>().into()
}

pub(super) fn list(session: &Session, arguments: &ListArguments) -> Result<ExitCode, Failure> {
    let given: Vec<_> =
        arguments.output_keys.iter().flat_map(|keys| keys.split_whitespace()).collect();
    let keys = if given.is_empty() { &JSON_KEYS[..] } else { &given };
    let nodes = session.load(Command::List, &arguments.flags)?.list()?;
    print(
        session,
        nodes.into_iter().map(|node| match arguments.output {
            ListForm::Selector => node.selector_name(),
            ListForm::Name => node.search_name(),
            ListForm::Path => node.original_file_path.clone(),
            ListForm::Json => fields(node, keys).to_string(),
        }),
    )
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Run => "run",
        Verdict::Maybe => "maybe",
        Verdict::Skip => "skip",
    }
}

pub(super) fn plan(session: &Session, arguments: &PlanArguments) -> Result<ExitCode, Failure> {
    let forecast = session.load(Command::Build, &arguments.flags)?.forecast()?;
    let (steps, verdicts) = (&forecast.plan.steps, &forecast.verdicts);
    let rows = steps.iter().zip(verdicts).map(|(step, (verdict, why))| (step, word(*verdict), why));
    let is_selective = !arguments.flags.selection.select.is_empty()
        || arguments.flags.selection.selector.is_some();
    match arguments.output {
        PlanForm::Mermaid => {
            let describe = |step: usize| Some((verdicts[step].1.clone(), verdicts[step].0 != Verdict::Skip));
            print(session, [forecast.plan.to_mermaid(describe).trim_end().to_owned()])
        }
        PlanForm::Json => print(session, rows.map(|(step, verdict, why)| {
            json!({"unique_id": step.node.unique_id, "action": verdict, "reason": why, "selected_by": step.reason}).to_string()
        })),
        PlanForm::Text => {
            let code = print(session, rows.map(|(step, verdict, why)| {
                let selected = if is_selective { format!(" [selected: {}]", step.reason) } else { String::new() };
                printable(&format!("{verdict:<5} {:<9} {}: {why}{selected}", step.node.resource_type.name(), step.node.search_name()))
            }));
            let [run, maybe, skip] = [Verdict::Run, Verdict::Maybe, Verdict::Skip].map(|wanted| verdicts.iter().filter(|(verdict, _)| *verdict == wanted).count());
            if !arguments.flags.project.quiet {
                eprintln!("\n{run} would run, {maybe} might, and {skip} would not.");
            }
            code
        }
    }
}
