//! Builds nodes of the rewritten tree. Each takes the line of the tag that it came from.

use std::sync::Arc;

use minijinja::machinery::Span;
use minijinja::machinery::ast::{self, CallArg, Spanned};
use minijinja::value::Object;
use minijinja::{Error, State, Value};

use super::Lowering;

pub(super) type Expr = ast::Expr<'static>;
pub(super) type Stmt = ast::Stmt<'static>;
pub(super) type Operation = fn(&mut State, &[Value]) -> Result<Value, Error>;

#[derive(Debug)]
struct Operator(Operation);

impl Object for Operator {
    fn call(self: &Arc<Self>, state: &mut State, args: &[Value]) -> Result<Value, Error> {
        (self.0)(state, args)
    }
}

impl Lowering<'_> {
    fn span(&self) -> Span {
        Span { start_line: self.line, end_line: self.line, ..Span::default() }
    }

    pub(super) fn node<T>(&self, node: T) -> Spanned<T> {
        Spanned::new(node, self.span())
    }

    /// A node that fails if `subject` is undefined. It spans the subject, for the message to quote.
    pub(super) fn node_on<T>(&self, subject: &ast::Expr, node: T) -> Spanned<T> {
        let mut first = subject;
        loop {
            first = match first {
                ast::Expr::GetAttr(inner) => &inner.expr,
                ast::Expr::GetItem(inner) => &inner.expr,
                ast::Expr::Slice(inner) => &inner.expr,
                ast::Expr::Call(inner) => &inner.expr,
                ast::Expr::Filter(inner) if let Some(input) = &inner.expr => input,
                _ => break,
            };
        }
        let (start_offset, end_offset) = (first.span().start_offset, subject.span().end_offset);
        Spanned::new(node, Span { start_offset, end_offset, ..self.span() })
    }

    pub(super) fn constant(&self, value: impl Into<Value>) -> Expr {
        Expr::Const(self.node(ast::Const { value: value.into() }))
    }

    pub(super) fn variable(&self, id: &'static str) -> Expr {
        Expr::Var(self.node(ast::Var { id }))
    }

    pub(super) fn operator(&self, operation: Operation) -> Expr {
        self.constant(Value::from_object(Operator(operation)))
    }

    pub(super) fn invoke(&self, callee: Expr, operands: impl IntoIterator<Item = Expr>) -> Expr {
        let args = operands.into_iter().map(CallArg::Pos).collect();
        Expr::Call(self.node(ast::Call { expr: callee, args }))
    }

    pub(super) fn apply(
        &self,
        operation: Operation,
        operands: impl IntoIterator<Item = Expr>,
    ) -> Expr {
        self.invoke(self.operator(operation), operands)
    }

    pub(super) fn tuple(&self, items: Vec<Expr>) -> Expr {
        Expr::Tuple(self.node(ast::Tuple { items }))
    }

    pub(super) fn emit(&self, expr: Expr) -> Stmt {
        Stmt::EmitExpr(self.node(ast::EmitExpr { expr }))
    }

    pub(super) fn set(&self, target: Expr, expr: Expr) -> Stmt {
        Stmt::Set(self.node(ast::Set { target, expr }))
    }

    /// minijinja's own `do` would leave the value on its stack.
    pub(super) fn discard(&self, expr: Expr) -> Stmt {
        self.set(self.variable("$discarded"), expr)
    }

    pub(super) fn when(&self, expr: Expr, true_body: Vec<Stmt>, false_body: Vec<Stmt>) -> Stmt {
        Stmt::IfCond(self.node(ast::IfCond { expr, true_body, false_body }))
    }
}
