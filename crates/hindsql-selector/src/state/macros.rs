//! Which macros have changed, or call one that has.
//!
//! Only the macros of the project and its packages are compared. The built-in ones belong to
//! whichever program wrote the manifest, and one side may not list them at all.

use foldhash::{HashMap, HashSet};

use crate::{Macro, Manifest};

/// For the unique id of each affected macro, the name of the changed one that it reaches.
pub(super) fn changed<'m>(current: &'m Manifest, state: &'m Manifest) -> HashMap<&'m str, &'m str> {
    let packages = packages(current, state);
    let differs = |id: &str, one: &Macro, other: &Manifest| {
        packages.contains(one.package_name.as_str())
            && other.macros.get(id).is_none_or(|other| other.macro_sql != one.macro_sql)
    };
    let edited = current.macros.iter().filter(|(id, new)| differs(id, new, state));
    let removed = state.macros.iter().filter(|(id, old)| differs(id, old, current));
    let mut queue: Vec<_> = edited.chain(removed).map(|(id, m)| (&**id, &*m.name)).collect();
    let mut affected: HashMap<_, _> = queue.iter().copied().collect();

    let mut callers = HashMap::<&str, Vec<&str>>::default();
    for (id, caller) in &current.macros {
        for called in &caller.depends_on.macros {
            callers.entry(called).or_default().push(id);
        }
    }
    while let Some((id, name)) = queue.pop() {
        for caller in callers.remove(id).unwrap_or_default() {
            queue.push((caller, *affected.entry(caller).or_insert(name)));
        }
    }
    affected
}

fn packages<'m>(current: &'m Manifest, state: &Manifest) -> HashSet<&'m str> {
    let of_macros = current.macros.values().map(|found| found.package_name.as_str());
    let of_nodes = current.all().map(|node| node.package_name.as_str());
    let mut packages: HashSet<_> = of_macros.chain(of_nodes).collect();
    let adapters = [current, state].map(|manifest| manifest.metadata.get("adapter_type")?.as_str());
    for adapter in adapters.into_iter().flatten().chain(["duckdb", "hindsql"]) {
        packages.remove(format!("dbt_{adapter}").as_str());
    }
    packages.remove("dbt");
    packages.extend(current.project_name());
    packages
}
