//! What a command takes from its surroundings, and what it tells them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use hindsql::Storage;
use hindsql_selector::Node;

use crate::{Outcome, Result};

pub(crate) const SECRET_PREFIX: &str = "DBT_ENV_SECRET_";

/// Something to tell the user while a command runs. Its text holds no secret.
#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// This many nodes are about to be taken in hand.
    Planned(usize),
    /// One of them has started.
    Started(&'a Node),
    /// One has ended, or will not start.
    Finished(&'a Outcome),
    /// A remark of ours.
    Note(&'a str),
    /// Something that is probably a mistake.
    Warning(&'a str),
    /// From a macro's `log(..., info=true)`.
    Logged(&'a str),
    /// From a macro's `print`.
    Printed(&'a str),
}

/// Everything ambient, passed in so that tests can replace it.
#[derive(Clone)]
pub struct Host {
    /// What relative paths in flags start from.
    pub directory: PathBuf,
    /// The environment's variables.
    pub env: HashMap<String, String>,
    /// Hears of each event, on any thread.
    pub listener: Arc<dyn Fn(Event<'_>) + Send + Sync>,
    /// Runs the database's work. Commands block, so call them from outside it.
    pub runtime: tokio::runtime::Handle,
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host").field("directory", &self.directory).finish_non_exhaustive()
    }
}

impl Host {
    /// `text` with stars in place of every secret.
    pub fn hide_secrets(&self, text: &str) -> String {
        hide_secrets(text, &self.env)
    }

    /// Does `work`, and hides the secrets in its error.
    pub(crate) fn discreetly<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().map_err(|cause| cause.reworded(|text| self.hide_secrets(text)))
    }

    pub(crate) fn say(&self, event: for<'a> fn(&'a str) -> Event<'a>, text: &str) {
        (self.listener)(event(&self.hide_secrets(text)));
    }
}

/// The values of the `DBT_ENV_SECRET_` variables, also as SQL quotes them; longest first.
pub(crate) fn secrets(env: &HashMap<String, String>) -> Vec<String> {
    let secrets = env.iter().filter(|(name, _)| name.starts_with(SECRET_PREFIX));
    let spellings =
        |value: &str| [value.to_owned(), value.replace('\'', "''"), value.replace('"', "\"\"")];
    let mut values: Vec<_> = secrets.flat_map(|(_, value)| spellings(value.trim())).collect();
    values.retain(|value| !value.is_empty());
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values.dedup();
    values
}

/// `text` with stars in place of the value of every `DBT_ENV_SECRET_` variable of `env`.
pub fn hide_secrets(text: &str, env: &HashMap<String, String>) -> String {
    hide(text, &secrets(env))
}

pub(crate) fn hide(text: &str, secrets: &[impl AsRef<str>]) -> String {
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret.as_ref(), "*****"))
}

/// The clock and the ids.
pub(crate) fn ambient() -> &'static Storage {
    static AMBIENT: std::sync::LazyLock<Storage> = std::sync::LazyLock::new(Storage::in_memory);
    &AMBIENT
}

pub(crate) fn now_micros() -> i64 {
    ambient().clock.now_micros()
}
