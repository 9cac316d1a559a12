//! A snapshot's options, under dbt's names.

use std::collections::BTreeMap;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use hindsql_store::{same_name, suggest};
use serde::{Deserialize, Serialize};

/// The value of one option, as written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Setting {
    /// Unsets the option.
    Null,
    /// `true` or `false`.
    Flag(bool),
    /// A word, a column's name or the text of an expression.
    Text(String),
    /// Several columns or expressions.
    List(Vec<String>),
    /// Names to names.
    Map(BTreeMap<String, String>),
}

const NAMES: [&str; 9] = [
    "unique_key",
    "strategy",
    "updated_at",
    "check_cols",
    "hard_deletes",
    "invalidate_hard_deletes",
    "dbt_valid_to_current",
    "snapshot_meta_column_names",
    "backdated",
];

/// The options as written: what is stored.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings(BTreeMap<String, Setting>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Strategy {
    Timestamp,
    CheckAll,
    Check(Vec<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HardDeletes {
    Ignore,
    Invalidate,
    NewRecord,
}

/// The names of the columns that a snapshot adds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct MetaNames {
    pub id: String,
    pub updated_at: String,
    pub valid_from: String,
    pub valid_to: String,
    pub is_deleted: String,
}

/// The options, checked against each other.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub unique_key: Vec<String>,
    pub strategy: Strategy,
    pub updated_at: Option<String>,
    pub hard_deletes: HardDeletes,
    pub valid_to_current: Option<String>,
    pub meta: MetaNames,
    pub keep_backdated: bool,
}

impl Settings {
    /// These settings with `changes` applied.
    pub fn with(&self, changes: &[(String, Setting)]) -> Result<Self> {
        let mut settings = self.0.clone();
        for (position, (name, value)) in changes.iter().enumerate() {
            let Some(known) = NAMES.into_iter().find(|known| same_name(known, name)) else {
                return plan_err!("unknown snapshot option {name}; {}", suggest(name, NAMES));
            };
            if changes[..position].iter().any(|(earlier, _)| same_name(earlier, name)) {
                return plan_err!("the option {known} is given twice; keep one");
            }
            match value {
                Setting::Null => settings.remove(known),
                value => settings.insert(known.to_owned(), value.clone()),
            };
        }
        Ok(Self(settings))
    }

    pub fn options(&self) -> Result<Options> {
        let Some(unique_key) = self.list("unique_key")? else {
            return plan_err!(
                "a snapshot needs unique_key: the column or columns that identify a row"
            );
        };
        let updated_at = self.text("updated_at")?.map(str::to_owned);
        Ok(Options {
            unique_key,
            strategy: self.strategy(updated_at.is_some())?,
            updated_at,
            hard_deletes: self.hard_deletes()?,
            valid_to_current: self.text("dbt_valid_to_current")?.map(str::to_owned),
            meta: self.meta_names()?,
            keep_backdated: self
                .choice("backdated", &[("keep", true), ("adjust", false)])?
                .unwrap_or(false),
        })
    }

    fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.0.get(name) {
            None => Ok(None),
            Some(Setting::Text(text)) if !text.trim().is_empty() => Ok(Some(text)),
            Some(_) => plan_err!("{name} takes one piece of text in quotes, not empty"),
        }
    }

    fn list(&self, name: &str) -> Result<Option<Vec<String>>> {
        match self.0.get(name) {
            None => Ok(None),
            Some(Setting::Text(one)) if !one.trim().is_empty() => Ok(Some(vec![one.clone()])),
            Some(Setting::List(several)) if !several.is_empty() => Ok(Some(several.clone())),
            Some(_) => plan_err!("{name} takes a column in quotes, or a list such as ['a', 'b']"),
        }
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.text(name)? else { return Ok(None) };
        let chosen = choices.iter().find(|(choice, _)| same_name(choice, word));
        let hint = || suggest(word, choices.iter().map(|(choice, _)| *choice));
        chosen
            .map(|(_, value)| Some(*value))
            .ok_or_else(|| plan_datafusion_err!("{name} cannot be '{word}'; {}", hint()))
    }

    fn strategy(&self, has_updated_at: bool) -> Result<Strategy> {
        let by_timestamp = self.choice("strategy", &[("timestamp", true), ("check", false)])?;
        let checks_all =
            matches!(self.0.get("check_cols"), Some(Setting::Text(all)) if same_name(all, "all"));
        match (by_timestamp, self.list("check_cols")?) {
            (None, _) => plan_err!("a snapshot needs a strategy: 'timestamp' or 'check'"),
            (Some(true), Some(_)) => plan_err!(
                "check_cols does nothing under strategy 'timestamp'; leave it out (in ALTER, set it to NULL) or use strategy 'check'"
            ),
            (Some(true), None) if has_updated_at => Ok(Strategy::Timestamp),
            (Some(true), None) => {
                plan_err!("strategy 'timestamp' needs updated_at: the column that dates each row")
            }
            (Some(false), None) => {
                plan_err!("strategy 'check' needs check_cols: a list of columns, or 'all'")
            }
            (Some(false), Some(_)) if checks_all => Ok(Strategy::CheckAll),
            (Some(false), Some(columns)) => Ok(Strategy::Check(columns)),
        }
    }

    fn hard_deletes(&self) -> Result<HardDeletes> {
        use HardDeletes::*;
        let modes = [("ignore", Ignore), ("invalidate", Invalidate), ("new_record", NewRecord)];
        match (self.choice("hard_deletes", &modes)?, self.0.get("invalidate_hard_deletes")) {
            (mode, None) => Ok(mode.unwrap_or(Ignore)),
            (None, Some(Setting::Flag(invalidate))) => {
                Ok(if *invalidate { Invalidate } else { Ignore })
            }
            (None, Some(_)) => plan_err!("invalidate_hard_deletes takes true or false"),
            (Some(_), Some(_)) => plan_err!(
                "hard_deletes and invalidate_hard_deletes cannot both be set; leave out invalidate_hard_deletes (in ALTER, set it to NULL)"
            ),
        }
    }

    fn meta_names(&self) -> Result<MetaNames> {
        const DEFAULTS: [&str; 5] =
            ["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted"];
        let mut names = DEFAULTS.map(str::to_owned);
        match self.0.get("snapshot_meta_column_names") {
            None => {}
            Some(Setting::Map(renamed)) => {
                for (old, new) in renamed {
                    let Some(position) =
                        DEFAULTS.iter().position(|default| same_name(default, old))
                    else {
                        return plan_err!(
                            "{old} in snapshot_meta_column_names is no meta column; {}",
                            suggest(old, DEFAULTS)
                        );
                    };
                    names[position].clone_from(new);
                }
            }
            Some(_) => {
                return plan_err!(
                    "snapshot_meta_column_names takes a map such as {{'dbt_valid_from': 'starts'}}"
                );
            }
        }
        for (position, name) in names.iter().enumerate() {
            if name.is_empty() || names[..position].iter().any(|earlier| same_name(earlier, name)) {
                return plan_err!(
                    "each meta column needs a name of its own, but {} is named '{name}'",
                    DEFAULTS[position]
                );
            }
        }
        let [id, updated_at, valid_from, valid_to, is_deleted] = names;
        Ok(MetaNames { id, updated_at, valid_from, valid_to, is_deleted })
    }
}
