//! `config.KEY:VALUE`: a setting equals the value, or is a list that holds it.

use serde_json::Value;

use crate::grammar::Term;
use crate::set::Set;
use crate::values::equal;
use crate::{Graph, ResourceType};

/// There are no wildcards here, and as in dbt the text `1` is not the number 1.
pub(super) fn find(graph: &Graph, term: &Term) -> Set {
    let keys: Vec<_> = term.method_name.split('.').skip(1).collect();
    let Some((first, inner)) = keys.split_first() else { return graph.set([]) };
    let any_case = keys == ["severity"];
    let fits = |setting: &Value| match (setting, &term.typed) {
        (Value::Bool(truth), _) => {
            term.value.eq_ignore_ascii_case(if *truth { "true" } else { "false" })
        }
        (_, Some(typed)) => equal(setting, typed),
        (Value::String(text), None) if any_case => text.eq_ignore_ascii_case(&term.value),
        (_, None) => setting.as_str() == Some(&term.value),
    };
    graph.filter(|node| {
        (node.resource_type.is_in_nodes() || node.resource_type == ResourceType::Source)
            && match inner.iter().fold(node.setting(first), |setting, key| &setting[key]) {
                Value::Array(items) => items.iter().any(fits),
                setting => fits(setting),
            }
    })
}
