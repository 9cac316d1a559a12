//! Macros as values that any render can call.
//!
//! `return(x)` is an error that carries `x` up to the nearest macro of a file. As in dbt, it passes
//! through `call` blocks and through macros defined inside a model.

use std::error::Error as _;
use std::fmt;
use std::sync::Arc;

use minijinja::machinery::ast::{self, CallArg, Expr};
use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, ErrorKind, State, Value};

use crate::arguments::{exactly, function_with_state};
use crate::builtins::operators::unpack;
use crate::environment::Mode;
use crate::failure::{Failure, error};
use crate::program::{Body, compile};
use crate::scope::{Outer, Scope};
use crate::syntax::Block;

/// A call that may be of a macro.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Call {
    /// `name(...)`, other than `ref`, `source` and `config`.
    Plain(String),
    /// `package.name(...)`, other than on `adapter`.
    Qualified {
        /// The name before the dot.
        package: String,
        /// The name after the dot.
        name: String,
    },
    /// `adapter.dispatch('name', 'namespace')`.
    Dispatch {
        /// The macro's name, without an adapter's prefix.
        name: String,
        /// The namespace, if it is given as a literal.
        namespace: Option<String>,
    },
}

impl Call {
    pub(crate) fn of(call: &ast::Call) -> Option<Self> {
        let literal = |position: usize, keyword: &str| {
            call.args.iter().enumerate().find_map(|(at, arg)| match arg {
                CallArg::Pos(Expr::Const(given)) if at == position => given.value.as_str(),
                CallArg::Kwarg(name, Expr::Const(given)) if *name == keyword => {
                    given.value.as_str()
                }
                _ => None,
            })
        };
        match &call.expr {
            Expr::Var(var) if matches!(var.id, "ref" | "source" | "config") => None,
            Expr::Var(var) => Some(Self::Plain(var.id.into())),
            Expr::GetAttr(get) if let Expr::Var(owner) = &get.expr => match (owner.id, get.name) {
                ("adapter", "dispatch") => Some(Self::Dispatch {
                    name: literal(0, "macro_name")?.into(),
                    namespace: literal(1, "macro_namespace").map(Into::into),
                }),
                ("adapter", _) => None,
                (package, name) => {
                    Some(Self::Qualified { package: package.into(), name: name.into() })
                }
            },
            _ => None,
        }
    }
}

/// A compiled macro, generic test or materialization.
#[derive(Debug)]
pub struct Macro {
    body: Body,
    parameters: Vec<String>,
    calls: Vec<Call>,
}

impl Macro {
    /// Compiles a block of one of those three kinds.
    pub fn compile(block: &Block) -> Result<Arc<Self>, Failure> {
        compile(block.text.trim(), &block.origin, |lowering, statements| {
            let [ast::Stmt::Macro(definition)] = statements else {
                return Err(error(format!("'{}' is not a macro", block.name)));
            };
            lowering.calls = Some(Vec::new());
            let body = lowering.callable(definition)?;
            let parameters = body.signature.parameters.iter().map(|&name| name.into()).collect();
            Ok(Arc::new(Self {
                body,
                parameters,
                calls: lowering.calls.take().unwrap_or_default(),
            }))
        })
    }

    /// Its name, which for the other kinds is `test_NAME` or `materialization_NAME_ADAPTER`.
    pub fn name(&self) -> &str {
        self.body.signature.name
    }

    /// The names of its parameters.
    pub fn parameters(&self) -> &[String] {
        &self.parameters
    }

    /// What its text calls, each once and in order. Names that are not macros are included.
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// A callable that runs it with these globals, and gives what it returns or else its text.
    pub fn bind(self: &Arc<Self>, globals: Value) -> Value {
        Value::from_object(Bound { definition: self.clone(), globals })
    }
}

pub(crate) struct Bound {
    definition: Arc<Macro>,
    globals: Value,
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<macro {}>", self.definition.name())
    }
}

impl Object for Bound {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, state: &mut State, args: &[Value]) -> Result<Value, Error> {
        let body = &self.definition.body;
        let arguments = body.signature.bind(args)?;
        // In dbt leniency belongs to the undefined value, so it enters a macro only with one.
        let is_lenient = Mode::of(state).is_lenient
            && arguments.iter().any(|(_, slot)| slot.as_ref().is_some_and(Value::is_undefined));
        let scope = Scope::new(arguments, Outer::Globals(self.globals.clone()));
        match body.run(scope, Mode { is_lenient, ..Mode::STRICT }) {
            Ok(output) => Ok(output.text.into()),
            Err(error) => returned(&error).cloned().ok_or(error),
        }
    }
}

/// A `call` block, or a macro defined inside another body.
pub(crate) struct Closure {
    body: Arc<Body>,
    captured: Vec<(&'static str, Value)>,
    scope: Arc<Scope>,
    is_macro: bool,
    mode: Mode,
}

impl fmt::Debug for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<macro {}>", self.body.signature.name)
    }
}

impl Closure {
    pub fn lookup(&self, name: &str) -> Option<Value> {
        let captured = || self.captured.iter().find(|(key, _)| *key == name);
        (self.is_macro.then(|| self.scope.published(name)).flatten())
            .or_else(|| captured().map(|(_, value)| value.clone()))
            .or_else(|| self.scope.published(name))
            .or_else(|| self.scope.get_value_by_str(name))
    }
}

impl Object for Closure {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, _: &mut State, args: &[Value]) -> Result<Value, Error> {
        let scope = Scope::new(self.body.signature.bind(args)?, Outer::Closure(self.clone()));
        Ok(self.body.run(scope, self.mode)?.text.into())
    }
}

/// A function that makes a [`Closure`] from one tuple: the values of `names`, then the scope.
pub(crate) fn closure(body: Arc<Body>, names: Vec<&'static str>, is_macro: bool) -> Value {
    function_with_state(move |state, args| {
        let mut values = unpack(args)?;
        let scope = values.pop().and_then(|scope| scope.downcast_object());
        Ok(Value::from_object(Closure {
            body: body.clone(),
            captured: names.iter().copied().zip(values).collect(),
            scope: scope.ok_or_else(|| error("a macro was defined outside any scope"))?,
            is_macro,
            mode: Mode::of(state),
        }))
    })
}

#[derive(Debug)]
struct Return(Value);

impl fmt::Display for Return {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("return")
    }
}

impl std::error::Error for Return {}

/// The global `return`.
pub(crate) fn raise_return(args: &[Value]) -> Result<Value, Error> {
    let [value] = exactly("return", args, ["data"])?;
    let outside = Error::new(ErrorKind::InvalidOperation, "return() was called outside a macro");
    Err(outside.with_source(Return(value)))
}

pub(crate) fn returned(error: &Error) -> Option<&Value> {
    error.source()?.downcast_ref::<Return>().map(|found| &found.0)
}
