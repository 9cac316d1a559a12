//! Rewrites expressions so that Python's rules apply where minijinja's differ.
//!
//! An operator or a literal container becomes a call of a constant: `[1] + x` runs as
//! `add(list((1,)), x)`. That also stops minijinja from folding a list into one shared constant.

use minijinja::machinery::ast::{self, BinOpKind, CallArg, CompareOpKind, UnaryOpKind};
use minijinja::{Error, Value};

use super::Lowering;
use super::names::intern;
use super::nodes::{Expr, Operation};
use crate::builtins::{invoke, operators, sliceable};
use crate::macros::Call;
use crate::values::{compare, list};

impl Lowering<'_> {
    pub(super) fn expression(&mut self, expr: &ast::Expr) -> Result<Expr, Error> {
        self.descend()?;
        let lowered = self.expression_unguarded(expr);
        self.depth -= 1;
        lowered
    }

    fn expression_unguarded(&mut self, expr: &ast::Expr) -> Result<Expr, Error> {
        Ok(match expr {
            ast::Expr::Const(constant) => self.constant(constant.value.clone()),
            ast::Expr::Var(var) => self.read(intern(var.id)),
            ast::Expr::GetAttr(get) => {
                let node =
                    ast::GetAttr { expr: self.expression(&get.expr)?, name: intern(get.name) };
                Expr::GetAttr(self.node_on(&get.expr, node))
            }
            ast::Expr::GetItem(get) => {
                let expr = self.expression(&get.expr)?;
                let subscript_expr = self.expression(&get.subscript_expr)?;
                Expr::GetItem(self.node_on(&get.expr, ast::GetItem { expr, subscript_expr }))
            }
            ast::Expr::Slice(slice) => {
                let args = vec![CallArg::Pos(self.expression(&slice.expr)?)];
                let subject = ast::Call { expr: self.operator(sliceable), args };
                let node = ast::Slice {
                    expr: Expr::Call(self.node_on(&slice.expr, subject)),
                    start: self.optional(&slice.start)?,
                    stop: self.optional(&slice.stop)?,
                    step: self.optional(&slice.step)?,
                };
                self.apply(|_, args| operators::own(args), [Expr::Slice(self.node(node))])
            }
            ast::Expr::UnaryOp(unary) => match (&unary.op, self.expression(&unary.expr)?) {
                (UnaryOpKind::Not, operand) => self.not(operand),
                (UnaryOpKind::Neg, operand) => self.apply(|_, a| operators::negate(a), [operand]),
            },
            ast::Expr::BinOp(binary) => {
                let (left, right) =
                    (self.expression(&binary.left)?, self.expression(&binary.right)?);
                self.binary(binary.op, left, right)
            }
            ast::Expr::Compare(chain) => self.chain(chain)?,
            ast::Expr::IfExpr(choice) => {
                let node = ast::IfExpr {
                    test_expr: self.expression(&choice.test_expr)?,
                    true_expr: self.expression(&choice.true_expr)?,
                    false_expr: self.optional(&choice.false_expr)?,
                };
                Expr::IfExpr(self.node(node))
            }
            ast::Expr::Filter(filter) => {
                let name = intern(filter.name);
                self.varies |= name.starts_with("as_")
                    || matches!(name, "map" | "select" | "reject" | "selectattr" | "rejectattr");
                let (expr, args) = (self.optional(&filter.expr)?, self.arguments(&filter.args)?);
                Expr::Filter(self.node(ast::Filter { name, expr, args }))
            }
            ast::Expr::Test(test) => {
                let (expr, args) = (self.expression(&test.expr)?, self.arguments(&test.args)?);
                Expr::Test(self.node(ast::Test { name: intern(test.name), expr, args }))
            }
            ast::Expr::Call(call) => self.call(call, None)?,
            ast::Expr::Tuple(tuple) => {
                let items = self.each(&tuple.items)?;
                self.tuple(items)
            }
            ast::Expr::List(literal) => {
                let items = self.each(&literal.items)?;
                self.apply(|_, args| Ok(list(operators::unpack(args)?)), [self.tuple(items)])
            }
            ast::Expr::Map(literal) => {
                let entries = literal.keys.iter().zip(&literal.values);
                let items = self.each(entries.flat_map(|(key, value)| [key, value]))?;
                self.apply(|_, args| operators::dict_literal(args), [self.tuple(items)])
            }
        })
    }

    pub(super) fn optional(&mut self, expr: &Option<ast::Expr>) -> Result<Option<Expr>, Error> {
        expr.as_ref().map(|expr| self.expression(expr)).transpose()
    }

    fn each<'e, 's: 'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e ast::Expr<'s>>,
    ) -> Result<Vec<Expr>, Error> {
        exprs.into_iter().map(|expr| self.expression(expr)).collect()
    }

    fn not(&self, expr: Expr) -> Expr {
        Expr::UnaryOp(self.node(ast::UnaryOp { op: UnaryOpKind::Not, expr }))
    }

    fn binary(&self, op: BinOpKind, left: Expr, right: Expr) -> Expr {
        macro_rules! by {
            ($function:path) => {
                |_, args| {
                    let (left, right) = operators::operands(args);
                    $function(left, right).map(Value::from)
                }
            };
        }
        let operation: Operation = match op {
            BinOpKind::ScAnd | BinOpKind::ScOr => {
                return Expr::BinOp(self.node(ast::BinOp { op, left, right }));
            }
            BinOpKind::Ne => return self.not(self.binary(BinOpKind::Eq, left, right)),
            BinOpKind::Eq => by!(compare::equal),
            BinOpKind::Lt => by!(compare::less),
            BinOpKind::Lte => by!(compare::at_most),
            BinOpKind::Gt => by!(compare::greater),
            BinOpKind::Gte => by!(compare::at_least),
            BinOpKind::In => by!(compare::is_in),
            BinOpKind::Add => by!(operators::add),
            BinOpKind::Sub => by!(operators::subtract),
            BinOpKind::Mul => by!(operators::multiply),
            BinOpKind::Div => by!(operators::divide),
            BinOpKind::FloorDiv => by!(operators::floor_divide),
            BinOpKind::Rem => by!(operators::remainder),
            BinOpKind::Pow => by!(operators::power),
            BinOpKind::Concat => by!(operators::concatenate),
        };
        self.apply(operation, [left, right])
    }

    /// `a < b < c` runs as `a < b and b < c`, so `b` is evaluated twice.
    fn chain(&mut self, chain: &ast::Compare) -> Result<Expr, Error> {
        let (mut all, mut left) = (self.constant(true), &chain.expr);
        for link in &chain.ops {
            let op = match link.op {
                CompareOpKind::Eq => BinOpKind::Eq,
                CompareOpKind::Ne => BinOpKind::Ne,
                CompareOpKind::Lt => BinOpKind::Lt,
                CompareOpKind::Lte => BinOpKind::Lte,
                CompareOpKind::Gt => BinOpKind::Gt,
                CompareOpKind::Gte => BinOpKind::Gte,
                CompareOpKind::In | CompareOpKind::NotIn => BinOpKind::In,
            };
            // Chains nested in chains would double in size at each level, so each link costs depth.
            self.depth += 100;
            let operands = (self.expression(left), self.expression(&link.expr));
            self.depth -= 100;
            let holds = self.binary(op, operands.0?, operands.1?);
            let holds =
                if matches!(link.op, CompareOpKind::NotIn) { self.not(holds) } else { holds };
            (all, left) = (self.binary(BinOpKind::ScAnd, all, holds), &link.expr);
        }
        Ok(all)
    }

    fn arguments(&mut self, args: &[CallArg]) -> Result<Vec<CallArg<'static>>, Error> {
        let mut lowered = Vec::with_capacity(args.len() + 1);
        for arg in args {
            lowered.push(match arg {
                CallArg::Pos(expr) => CallArg::Pos(self.expression(expr)?),
                CallArg::Kwarg(name, expr) => CallArg::Kwarg(intern(name), self.expression(expr)?),
                CallArg::PosSplat(expr) => CallArg::PosSplat(self.expression(expr)?),
                CallArg::KwargSplat(expr) => CallArg::KwargSplat(self.expression(expr)?),
            });
        }
        Ok(lowered)
    }

    pub(super) fn call(&mut self, call: &ast::Call, caller: Option<Expr>) -> Result<Expr, Error> {
        if let Some(calls) = &mut self.calls
            && let Some(found) = Call::of(call)
            && !calls.contains(&found)
        {
            calls.push(found);
        }
        self.varies = true;
        let callee = self.expression(&call.expr)?;
        let mut args = self.arguments(&call.args)?;
        args.extend(caller.map(|caller| CallArg::Kwarg("caller", caller)));
        let (subject, expr) = match &call.expr {
            ast::Expr::GetAttr(method) => (&method.expr, callee),
            // Only minijinja's own call instruction can re-enter a recursive loop.
            ast::Expr::Var(var) if var.id == "loop" => (&call.expr, callee),
            _ => {
                args.insert(0, CallArg::Pos(callee));
                (&call.expr, self.operator(invoke))
            }
        };
        Ok(Expr::Call(self.node_on(subject, ast::Call { expr, args })))
    }
}
