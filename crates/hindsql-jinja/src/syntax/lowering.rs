//! Rewrites minijinja's syntax tree into one that owns its text, and generates code for it.
//!
//! minijinja's macros can be called only from the render that defined them, and give only text. So
//! no macro is left in the rewritten tree: each macro and `call` block becomes a [`Body`] of its
//! own, which finds its arguments and captured variables through its [`Scope`](crate::scope).
//! Names that start with `$` or `?` are the rewriting's own, as no template can spell them.

use std::sync::Arc;

use minijinja::Error;
use minijinja::machinery::{CodeGenerator, ast};

use super::names::intern;
use super::nodes::{Expr, Stmt};
use super::statements::name_of;
use crate::failure::error;
use crate::macros::{Call, closure};
use crate::program::{Body, Source};
use crate::scope::{self, Signature};

/// Bounds the recursion here and in the code generator.
const DEEPEST: usize = 1000;

/// The state of rewriting one body.
pub(crate) struct Lowering<'a> {
    source: &'a Arc<Source>,
    /// The line of the tag being rewritten.
    pub line: u16,
    /// The macros called so far, if they are wanted.
    pub calls: Option<Vec<Call>>,
    pub(super) depth: usize,
    /// Whether the current expression is more than Jinja2 would fold into a constant.
    pub(super) varies: bool,
    pub(super) reads: Vec<&'static str>,
    pub(super) writes: Vec<&'static str>,
    /// Whether `break` would leave nothing but a loop.
    pub(super) can_break: bool,
    /// How many loops and blocks with variables of their own are open.
    pub(super) nesting: usize,
    pub(super) defines_macros: bool,
}

impl<'a> Lowering<'a> {
    pub fn new(source: &'a Arc<Source>) -> Self {
        Self {
            source,
            line: 1,
            calls: None,
            depth: 0,
            varies: false,
            reads: Vec::new(),
            writes: Vec::new(),
            can_break: false,
            nesting: 0,
            defines_macros: false,
        }
    }

    pub fn template(&mut self, statements: &[ast::Stmt]) -> Result<Body, Error> {
        let statements = self.statements(statements)?;
        Ok(self.body(&statements, Signature::default()))
    }

    pub fn callable(&mut self, definition: &ast::Macro) -> Result<Body, Error> {
        let parameters: Vec<_> = definition.args.iter().filter_map(name_of).collect();
        let optional = &parameters[parameters.len().saturating_sub(definition.defaults.len())..];
        let mut statements = Vec::new();
        for (name, default) in optional.iter().zip(&definition.defaults) {
            let default = self.expression(default)?;
            let fill = self.set(self.variable(name), default);
            let is_missing = self.variable(intern(&format!("?{name}")));
            self.writes.push(name);
            statements.push(self.when(is_missing, vec![fill], Vec::new()));
        }
        statements.extend(self.statements(&definition.body)?);
        let takes = |name| self.reads.contains(&name) && !parameters.contains(&name);
        let signature = Signature {
            name: intern(definition.name),
            takes_caller: takes("caller"),
            takes_varargs: takes("varargs"),
            takes_kwargs: takes("kwargs"),
            parameters,
        };
        Ok(self.body(&statements, signature))
    }

    fn body(&self, statements: &[Stmt], signature: Signature) -> Body {
        let mut generator = CodeGenerator::new("", "");
        statements.iter().for_each(|statement| generator.compile_stmt(statement));
        Body { instructions: generator.finish().0, signature, source: self.source.clone() }
    }

    pub(super) fn descend(&mut self) -> Result<(), Error> {
        self.depth += 1;
        if self.depth > DEEPEST { Err(error("the code is nested too deeply")) } else { Ok(()) }
    }

    pub(super) fn read(&mut self, name: &'static str) -> Expr {
        self.varies = true;
        self.reads.push(name);
        self.variable(name)
    }

    /// An expression that makes a callable of `definition` and the variables that it uses.
    pub(super) fn closure(
        &mut self,
        definition: &ast::Macro,
        is_macro: bool,
    ) -> Result<Expr, Error> {
        let (line, depth, calls) = (self.line, self.depth, self.calls.take());
        let mut inner = Self { line, depth, calls, ..Self::new(self.source) };
        let body = inner.callable(definition);
        (self.line, self.calls) = (inner.line, inner.calls);
        let body = Arc::new(body?);
        self.line = line;
        let mut names = inner.reads;
        names.sort_unstable();
        names.dedup();
        self.reads.extend(&names);
        names.retain(|name| *name == "loop" || self.writes.contains(name));
        let values = names.iter().chain([&scope::ITSELF]).map(|name| self.variable(name)).collect();
        Ok(self.invoke(self.constant(closure(body, names, is_macro)), [self.tuple(values)]))
    }
}
