//! Every macro, by package and name, and the rules by which a name finds one.
//!
//! A plain name is looked for in the node's package, then in the project, then among the built-in
//! macros. Of those, one that is defined only as `default__NAME` is reached as `NAME` by dispatch.

use std::sync::Arc;

use foldhash::HashMap;
use hindsql_jinja::{BlockKind, Call, Macro, Origin, blocks};
use indexmap::IndexMap;
use rayon::prelude::*;
use serde_json::json;

use super::{File, Package};
use crate::data;
use crate::error::{BUILT_IN, Error, Place, Result, origin};

pub(crate) const BUILT_IN_PACKAGE: &str = "dbt";
const BUILT_IN_TEXTS: [&str; 3] = [
    include_str!("../macros/statements.sql"),
    include_str!("../macros/cross_database.sql"),
    include_str!("../macros/tests.sql"),
];
pub(crate) const ADAPTERS: [&str; 3] = ["hindsql", "duckdb", "default"];

#[derive(Debug)]
pub(crate) struct Defined {
    pub unique_id: String,
    pub package: String,
    pub code: Arc<Macro>,
    pub origin: Origin,
    file: String,
    text: String,
}

impl Defined {
    pub fn is_built_in(&self) -> bool {
        self.package == BUILT_IN_PACKAGE
    }
}

#[derive(Debug)]
pub(crate) struct Macros {
    /// The project's first.
    by_package: IndexMap<String, HashMap<String, Defined>, foldhash::fast::RandomState>,
    /// The packages that `dispatch` in `dbt_project.yml` gives for a namespace.
    search_orders: HashMap<String, Vec<String>>,
}

fn defined_in(package: &str, text: &str, start: &Origin, file: &str) -> Result<Vec<Defined>> {
    let blocks = blocks(text, start)?.into_iter();
    let macros =
        blocks.filter(|block| !matches!(block.kind, BlockKind::Docs | BlockKind::Snapshot));
    macros
        .map(|block| {
            let code = Macro::compile(&block)?;
            let unique_id = format!("macro.{package}.{}", code.name());
            let (package, file, text) =
                (package.to_owned(), file.to_owned(), block.text.to_owned());
            Ok(Defined { unique_id, package, code, origin: block.origin, file, text })
        })
        .collect()
}

impl Macros {
    pub fn load(packages: &[Package]) -> Result<Self> {
        let mut by_package = IndexMap::default();
        let mut add = |package: &str, files: Vec<Result<Vec<Defined>>>| {
            let macros: &mut HashMap<_, _> = by_package.entry(package.to_owned()).or_default();
            for defined in files.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten() {
                let (name, place) = (defined.code.name().to_owned(), defined.origin.clone());
                if let Some(Defined { origin, .. }) = macros.insert(name.clone(), defined) {
                    return Err(Error::at(
                        &place,
                        format!("the macro {name} is also defined at {}", Place(&origin)),
                    ));
                }
            }
            Ok(())
        };
        for package in packages {
            let files = package
                .files
                .par_iter()
                .filter(|file| file.holds_macros() && file.extension() == "sql");
            let read = |file: &File| {
                let (text, origin) = file.read_code()?;
                defined_in(&package.name, &text, &origin, &file.original)
            };
            add(&package.name, files.map(read).collect())?;
        }
        let read = |text| defined_in(BUILT_IN_PACKAGE, text, &origin(BUILT_IN, 1), BUILT_IN);
        add(BUILT_IN_PACKAGE, BUILT_IN_TEXTS.into_par_iter().map(read).collect())?;

        let rules = packages[0].rendered.list("dispatch")?.iter();
        let search_orders = rules
            .filter_map(|rule| {
                Some((rule.text("macro_namespace")?, data::texts(&rule.json("search_order"))))
            })
            .collect();
        Ok(Self { by_package, search_orders })
    }

    fn root(&self) -> &str {
        self.by_package.first().map_or("", |(name, _)| name)
    }

    pub fn has_package(&self, name: &str) -> bool {
        self.by_package.contains_key(name)
    }

    pub fn names_in(&self, package: &str) -> impl Iterator<Item = &str> {
        self.by_package.get(package).into_iter().flat_map(HashMap::keys).map(String::as_str)
    }

    fn exact(&self, package: &str, name: &str) -> Option<&Defined> {
        self.by_package.get(package)?.get(name)
    }

    /// `package.name`.
    pub fn qualified(&self, package: &str, name: &str) -> Option<&Defined> {
        self.exact(package, name).or_else(|| {
            self.exact(package, &format!("default__{name}"))
                .filter(|default| default.is_built_in())?;
            self.dispatch(package, name, Some(package))
        })
    }

    /// A name written in a node of `package`, if a user defined it.
    pub fn own(&self, package: &str, name: &str) -> Option<&Defined> {
        self.exact(package, name).or_else(|| self.exact(self.root(), name))
    }

    /// A name written in a node of `package`.
    pub fn plain(&self, package: &str, name: &str) -> Option<&Defined> {
        self.own(package, name).or_else(|| self.qualified(BUILT_IN_PACKAGE, name))
    }

    /// The same, or failing that any package's.
    pub fn anywhere(&self, package: &str, name: &str) -> Option<&Defined> {
        self.plain(package, name)
            .or_else(|| self.by_package.values().find_map(|macros| macros.get(name)))
    }

    /// `adapter.dispatch(name, namespace)` in a node of `package`.
    pub fn dispatch(&self, package: &str, name: &str, namespace: Option<&str>) -> Option<&Defined> {
        let order = match namespace {
            Some(namespace) if let Some(order) = self.search_orders.get(namespace) => {
                order.iter().map(String::as_str).collect()
            }
            Some(namespace) if self.has_package(namespace) => vec![self.root(), namespace],
            _ => {
                let find = |adapter| {
                    let name = format!("{adapter}__{name}");
                    self.own(package, &name).or_else(|| self.exact(BUILT_IN_PACKAGE, &name))
                };
                return ADAPTERS.into_iter().find_map(find);
            }
        };
        let names = ADAPTERS.map(|adapter| format!("{adapter}__{name}"));
        order
            .into_iter()
            .find_map(|package| names.iter().find_map(|name| self.exact(package, name)))
    }

    /// The manifest's macros: all but the built-in ones.
    pub fn to_manifest(&self) -> IndexMap<String, hindsql_selector::Macro> {
        let all = self.by_package.values().flat_map(HashMap::values);
        let mut described: IndexMap<_, _> = all
            .filter(|defined| !defined.is_built_in())
            .map(|defined| (defined.unique_id.clone(), self.describe(defined)))
            .collect();
        described.sort_keys();
        described
    }

    fn describe(&self, defined: &Defined) -> hindsql_selector::Macro {
        let called = defined.code.calls().iter().filter_map(|call| match call {
            Call::Plain(name) => self.anywhere(&defined.package, name),
            Call::Qualified { package, name } => self.qualified(package, name),
            Call::Dispatch { name, namespace } => {
                self.dispatch(&defined.package, name, namespace.as_deref())
            }
        });
        let mut depends_on = hindsql_selector::DependsOn::default();
        for called in called.filter(|called| !called.is_built_in()) {
            if !depends_on.macros.contains(&called.unique_id) {
                depends_on.macros.push(called.unique_id.clone());
            }
        }
        let arguments: Vec<_> =
            defined.code.parameters().iter().map(|name| json!({"name": name})).collect();
        hindsql_selector::Macro {
            unique_id: defined.unique_id.clone(),
            name: defined.code.name().to_owned(),
            package_name: defined.package.clone(),
            macro_sql: defined.text.clone(),
            depends_on,
            details: data::fields(json!({
                "resource_type": "macro", "path": defined.file, "original_file_path": defined.file,
                "description": "", "meta": {}, "arguments": arguments,
            })),
        }
    }
}
