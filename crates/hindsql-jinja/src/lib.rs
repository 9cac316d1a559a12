//! Jinja as Python runs it inside dbt, on minijinja.
//!
//! minijinja parses, generates code and runs it. This crate adds what dbt projects expect beyond
//! that: Python's mutable containers, operators and printing, macros that live in different files
//! and return values, and the `datetime`, `pytz`, `re` and `itertools` modules. It knows nothing of
//! projects or databases, which reach a template through its `globals`.
//!
//! ```
//! use hindsql_jinja::{Macro, Origin, Template, blocks, dict};
//!
//! let origin = Origin { file: "macros/pad.sql".into(), line: 1 };
//! let file = "{% macro pad(xs) %}{% do xs.append(none) %}{{ return(xs) }}{% endmacro %}";
//! let pad = Macro::compile(&blocks(file, &origin)?[0])?;
//! let globals = dict([("pad", pad.bind(Default::default()))]);
//!
//! let template = Template::compile("{{ pad(['a']) }}", &origin)?;
//! assert_eq!(template.render(&globals)?, "['a', None]");
//! # Ok::<(), hindsql_jinja::Failure>(())
//! ```
//!
//! # Differences from Python
//!
//! - Filters, `zip`, `itertools` and a dict's `keys`, `values` and `items` give lists where Python
//!   gives iterators or views. A set keeps the order of insertion.
//! - Integers have 128 bits, and there are no bytes. Dividing a decimal gives a float.
//! - Some things that Python refuses work, such as looping over `none`, sorting mixed types, and
//!   calling a macro that a model defines.
//! - `break` and `continue` cannot leave a `with`, `filter` or block `set`.
//! - `include`, `import`, `extends`, `block` and `autoescape` are refused.

mod arguments;
mod builtins;
mod environment;
mod failure;
mod macros;
mod modules;
mod native;
mod program;
mod scope;
mod syntax;
mod template;
mod values;
mod written;

pub use minijinja::value::{Enumerator, Object, ObjectRepr};
pub use minijinja::{Error, ErrorKind, State, Value};

pub use crate::arguments::{arguments, call, function, keywords, split_keywords};
pub use crate::failure::{Failure, Origin, error};
pub use crate::macros::{Call, Macro};
pub use crate::modules::{date, datetime, modules};
pub use crate::syntax::{Block, BlockKind, blocks};
pub use crate::template::{Template, has_jinja};
pub use crate::values::{decimal, dict, from_json, list, text, to_json, tuple};
pub use crate::written::written_keywords;
