//! Rewrites statements, giving each the scope that it has in Jinja2.

use minijinja::machinery::ast;
use minijinja::{Error, Value};

use super::Lowering;
use super::names::intern;
use super::nodes::{Expr, Stmt};
use crate::failure::error;
use crate::scope;
use crate::values::text;

impl Lowering<'_> {
    pub(super) fn statements(&mut self, statements: &[ast::Stmt]) -> Result<Vec<Stmt>, Error> {
        self.descend()?;
        let mut out = Vec::with_capacity(statements.len());
        for statement in statements {
            let written = self.writes.len();
            out.push(self.statement(statement)?);
            let assigns = !matches!(statement, ast::Stmt::IfCond(_) | ast::Stmt::ForLoop(_));
            if assigns && self.defines_macros && self.nesting == 0 {
                for &name in &self.writes[written..] {
                    let operands =
                        [self.variable(scope::ITSELF), self.constant(name), self.variable(name)];
                    out.push(self.discard(self.apply(|_, args| scope::publish(args), operands)));
                }
            }
        }
        self.depth -= 1;
        Ok(out)
    }

    /// The statements of a loop or of a block that keeps its variables to itself.
    fn nested(&mut self, statements: &[ast::Stmt], can_break: bool) -> Result<Vec<Stmt>, Error> {
        let outer = (self.line, std::mem::replace(&mut self.can_break, can_break));
        self.nesting += 1;
        let lowered = self.statements(statements)?;
        self.nesting -= 1;
        (self.line, self.can_break) = outer;
        Ok(lowered)
    }

    fn enclosed(&mut self, statements: &[ast::Stmt]) -> Result<Vec<Stmt>, Error> {
        let node =
            ast::WithBlock { assignments: Vec::new(), body: self.nested(statements, false)? };
        Ok(vec![Stmt::WithBlock(self.node(node))])
    }

    fn statement(&mut self, statement: &ast::Stmt) -> Result<Stmt, Error> {
        self.line = line_of(statement);
        Ok(match statement {
            ast::Stmt::EmitRaw(raw) => self.emit(self.constant(raw.raw)),
            ast::Stmt::EmitExpr(emit) => {
                self.varies = false;
                let expr = self.expression(&emit.expr)?;
                // Jinja2 folds a constant into the text around it, even in a native render.
                self.emit(if self.varies { expr } else { self.apply(to_text, [expr]) })
            }
            ast::Stmt::Do(action) => {
                let call = self.call(&action.call, None)?;
                self.discard(call)
            }
            ast::Stmt::Set(set) => {
                let (expr, target) = (self.expression(&set.expr)?, self.target(&set.target)?);
                self.set(target, expr)
            }
            ast::Stmt::IfCond(choice) => {
                let expr = self.expression(&choice.expr)?;
                let yes = self.statements(&choice.true_body)?;
                let no = self.statements(&choice.false_body)?;
                self.when(expr, yes, no)
            }
            ast::Stmt::ForLoop(each) => self.for_loop(each)?,
            ast::Stmt::Break(_) if self.can_break => Stmt::Break(self.node(ast::Break)),
            ast::Stmt::Continue(_) if self.can_break => Stmt::Continue(self.node(ast::Continue)),
            ast::Stmt::Break(_) | ast::Stmt::Continue(_) => {
                return Err(error(
                    "break and continue must be in a loop, and not in a block within it",
                ));
            }
            ast::Stmt::SetBlock(set) => {
                let (body, filter) = (self.enclosed(&set.body)?, self.optional(&set.filter)?);
                let target = self.target(&set.target)?;
                Stmt::SetBlock(self.node(ast::SetBlock { target, filter, body }))
            }
            ast::Stmt::FilterBlock(block) => {
                let (body, filter) = (self.enclosed(&block.body)?, self.expression(&block.filter)?);
                let filter_span = filter.span();
                Stmt::FilterBlock(self.node(ast::FilterBlock { filter, filter_span, body }))
            }
            ast::Stmt::WithBlock(block) => {
                let mut assignments = Vec::new();
                for (target, expr) in &block.assignments {
                    assignments.push((self.target(target)?, self.expression(expr)?));
                }
                let body = self.nested(&block.body, false)?;
                Stmt::WithBlock(self.node(ast::WithBlock { assignments, body }))
            }
            ast::Stmt::Macro(definition) => {
                let (name, value) = (intern(definition.name), self.closure(definition, true)?);
                self.writes.push(name);
                self.defines_macros = true;
                self.set(self.variable(name), value)
            }
            ast::Stmt::CallBlock(block) => {
                let caller = self.closure(&block.macro_decl, false)?;
                let call = self.call(&block.call, Some(caller))?;
                self.emit(call)
            }
            _ => {
                return Err(error(
                    "include, import, extends, block and autoescape are not supported",
                ));
            }
        })
    }

    fn for_loop(&mut self, each: &ast::ForLoop) -> Result<Stmt, Error> {
        let (iter, target) = (self.expression(&each.iter)?, self.target(&each.target)?);
        let mut filter_expr = self.optional(&each.filter_expr)?;
        let read = self.reads.len();
        let mut body = self.nested(&each.body, true)?;
        // Jinja2 tests each item as it comes, so the condition sees what the body changed.
        let needs_items = self.reads[read..].contains(&"loop") || !each.else_body.is_empty();
        if let Some(condition) = filter_expr.take_if(|_| !needs_items) {
            body = vec![self.when(condition, body, Vec::new())];
        }
        let else_body = self.nested(&each.else_body, self.can_break)?;
        let recursive = each.recursive;
        let node = ast::ForLoop { target, iter, filter_expr, recursive, body, else_body };
        Ok(Stmt::ForLoop(self.node(node)))
    }

    fn target(&mut self, target: &ast::Expr) -> Result<Expr, Error> {
        if let Some(name) = name_of(target) {
            self.writes.push(name);
            return Ok(self.variable(name));
        }
        let ast::Expr::List(list) = target else { return self.expression(target) };
        let items = list.items.iter().map(|item| self.target(item)).collect::<Result<_, _>>()?;
        Ok(Expr::List(self.node(ast::List { items })))
    }
}

fn to_text(_: &mut minijinja::State, args: &[Value]) -> Result<Value, Error> {
    Ok(args.iter().map(text).collect::<String>().into())
}

pub(super) fn name_of(expr: &ast::Expr) -> Option<&'static str> {
    if let ast::Expr::Var(var) = expr { Some(intern(var.id)) } else { None }
}

fn line_of(statement: &ast::Stmt) -> u16 {
    macro_rules! span {
        ($($kind:ident)*) => {
            match statement { $(ast::Stmt::$kind(node) => node.span(),)* }
        };
    }
    let span = span!(Template EmitExpr EmitRaw ForLoop IfCond WithBlock Set SetBlock AutoEscape
        FilterBlock Block Import FromImport Extends Include Macro CallBlock Continue Break Do);
    span.start_line
}
