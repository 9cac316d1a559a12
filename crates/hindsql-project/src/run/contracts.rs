//! A model's enforced contract: its columns' names and types, and its constraints.

use hindsql_selector::Node;
use serde_json::Value;

use super::job::Job;
use crate::data;
use crate::error::{Result, refuse};
use crate::sql::{joined, literal, quoted};

/// How to build a model so that it keeps its contract.
pub(super) struct Contract {
    /// What follows the table's name in `CREATE TABLE`.
    pub definition: String,
    /// The model's query, with its columns in the contract's order.
    pub query: String,
}

pub(super) fn is_enforced(node: &Node) -> bool {
    data::is_true(&node.setting("contract")["enforced"])
}

impl Job<'_> {
    /// Fails if the query's columns are not those promised.
    pub fn contract(&self) -> Result<Contract> {
        if !is_enforced(self.node) {
            return Ok(Contract { definition: String::new(), query: self.sql.clone() });
        }
        let columns: Vec<_> =
            self.node.detail("columns").as_object().into_iter().flatten().collect();
        if columns.is_empty() || columns.iter().any(|(_, column)| column["data_type"].is_null()) {
            refuse!("an enforced contract needs every column listed, each with its data_type");
        }
        let nulls = joined(&columns, |(name, column)| {
            format!("cast(null as {}) as {}", data::text(&column["data_type"]), quoted(name))
        });
        let (promised, given) =
            (self.columns_of(&format!("select {nulls}"))?, self.columns_of(&self.sql)?);
        let type_in = |columns: &[hindsql::ColumnType], name: &str| {
            let column =
                columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase());
            column.map_or("missing".to_owned(), |column| column.data_type.clone())
        };
        let mut faults = indexmap::IndexSet::new();
        for name in promised.iter().chain(&given).map(|column| column.name.to_lowercase()) {
            let (promised, given) = (type_in(&promised, &name), type_in(&given, &name));
            faults.extend(
                (promised != given).then(|| {
                    format!("{name} is {given} in the query and {promised} in the contract")
                }),
            );
        }
        if !faults.is_empty() {
            refuse!("the model breaks its contract: {}", Vec::from_iter(faults).join("; "));
        }

        let own = columns.iter().flat_map(|(name, column)| {
            data::items(&column["constraints"]).iter().map(|rule| (rule, vec![name.to_string()]))
        });
        let shared = data::items(self.node.detail("constraints"))
            .iter()
            .map(|rule| (rule, data::texts(&rule["columns"])));
        let (mut required, mut keys, mut checks) = (Vec::new(), String::new(), String::new());
        for (rule, names) in
            own.chain(shared).filter(|_| self.node.setting("materialized") != "view")
        {
            match (rule["type"].as_str().unwrap_or_default(), &rule["expression"]) {
                ("not_null", _) => {
                    // The query checks too, since a table that is only added to keeps its first definition.
                    for name in &names {
                        checks += &format!(
                            " when {} is null then error({})",
                            quoted(name),
                            literal(&format!("{name} is NULL in a row, against its constraint"))
                        );
                    }
                    required.extend(names);
                }
                (kind @ ("primary_key" | "unique"), _)
                    if self.node.setting("materialized") == "replacing" =>
                {
                    if names != data::texts(self.node.setting("unique_key")) {
                        refuse!(
                            "a replacing model can have a {kind} constraint only on its unique_key"
                        );
                    }
                }
                (kind @ ("primary_key" | "unique"), _) => {
                    keys += &format!(
                        ", {} ({})",
                        kind.replace('_', " "),
                        joined(&names, |name| quoted(name))
                    )
                }
                ("check", Value::String(condition)) => {
                    let message = literal(&format!("a row breaks the constraint {condition}"));
                    checks += &format!(" when not ({condition}) then error({message})");
                }
                (kind, _) => refuse!(
                    "a {kind} constraint cannot be enforced here; use a data test in its place"
                ),
            }
        }
        let column = |column: &hindsql::ColumnType| {
            let rule = if required.contains(&column.name) { " not null" } else { "" };
            format!("{} {}{rule}", quoted(&column.name), column.data_type)
        };
        let filter =
            if checks.is_empty() { checks } else { format!(" where case{checks} else true end") };
        Ok(Contract {
            definition: format!(" ({}{keys})", joined(&promised, column)),
            query: format!(
                "select {} from (\n{}\n){filter}",
                joined(&promised, |column| quoted(&column.name)),
                self.sql
            ),
        })
    }
}
