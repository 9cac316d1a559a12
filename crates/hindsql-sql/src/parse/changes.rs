//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, TableWithJoins, With};
use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::tokenizer::Token;
use hindsql_store::same_name;

use super::{
    Assigned, Insert, Merge, MergeAction, MergeCase, MergeClause, Script, Statement, Target,
};
use crate::settings::{self, PARTIAL_UPDATE};

impl Script<'_> {
    /// A query or a change that starts with `WITH`.
    pub(super) fn after_with(&mut self) -> Result<Statement> {
        let (with_token, recursive) = (self.parser.next_token().into(), self.word("RECURSIVE"));
        let cte_tables = self.separated(|script| Ok(script.parser.parse_cte()?))?;
        if self.parser.peek_keyword(K::WITH) {
            return self.expected("a comma, or the statement that WITH is for");
        }
        let mut statement = self.statement()?;
        let own = match &mut statement {
            Statement::Query(query) | Statement::Insert { rows: Insert { query, .. }, .. } => {
                &mut query.with
            }
            Statement::Update { target, .. }
            | Statement::Delete { target, .. }
            | Statement::Merge(target, _) => &mut target.with,
            _ => {
                return plan_err!(
                    "WITH can come only before a query, INSERT, UPDATE, DELETE or MERGE"
                );
            }
        };
        let own = own.get_or_insert(With { with_token, recursive, cte_tables: Vec::new() });
        own.recursive |= recursive;
        own.cte_tables.splice(..0, cte_tables);
        Ok(statement)
    }

    pub(super) fn insert(&mut self) -> Result<Statement> {
        if self.words(&["OR", "REPLACE"]) || self.words(&["OR", "IGNORE"]) {
            return not_impl_err!("INSERT OR REPLACE and OR IGNORE are not supported; use MERGE");
        }
        self.expect_word("INTO")?;
        self.word("TABLE");
        let table = self.table_name()?;
        let by_name = self.words(&["BY", "NAME"]);
        let has_columns =
            !by_name && !self.starts_query() && self.parser.peek_token() == Token::LParen;
        let columns = if has_columns { self.list(Self::name)? } else { Vec::new() };
        // ClickHouse takes an insert's settings before its rows as well as after them.
        let mut given = self
            .parser
            .parse_keyword(K::SETTINGS)
            .then(|| self.settings())
            .transpose()?
            .unwrap_or_default();
        if self.word("FORMAT") && !self.parser.peek_keyword(K::VALUES) {
            return self.expected("VALUES; to load a file, use INSERT INTO t SELECT * FROM 'file'");
        }
        let mut query = self.parser.parse_query()?;
        given.extend(query.settings.take().into_iter().flatten());
        let mut is_partial = false;
        for setting in given.extract_if(.., |setting| same_name(&setting.key.value, PARTIAL_UPDATE))
        {
            is_partial = settings::flag(PARTIAL_UPDATE, &settings::text_of(&setting.value)?)?;
        }
        query.settings = (!given.is_empty()).then_some(given);
        Ok(Statement::Insert { table, rows: Insert { columns, by_name, query }, is_partial })
    }

    pub(super) fn update(&mut self) -> Result<Statement> {
        let target = self.target()?;
        self.expect_word("SET")?;
        let (assignments, from) = (self.assignments(&target)?, self.tables_after("FROM")?);
        let filter = self.filter()?;
        self.trailing_hints().map(|()| Statement::Update { target, assignments, from, filter })
    }

    pub(super) fn delete(&mut self) -> Result<Statement> {
        self.expect_word("FROM")?;
        let (target, using, filter) = (self.target()?, self.tables_after("USING")?, self.filter()?);
        self.trailing_hints().map(|()| Statement::Delete { target, using, filter })
    }

    pub(super) fn merge(&mut self) -> Result<Statement> {
        self.word("INTO");
        let target = self.target()?;
        self.expect_word("USING")?;
        let source = Box::new(self.parser.parse_table_factor()?);
        let (on, using) = if self.word("USING") {
            (None, self.list(Self::name)?)
        } else {
            self.expect_word("ON")?;
            (Some(Box::new(self.parser.parse_expr()?)), Vec::new())
        };
        let mut clauses = Vec::new();
        while self.word("WHEN") {
            clauses.push(self.merge_clause(&target)?);
        }
        if clauses.iter().all(|clause| matches!(clause.action, MergeAction::Nothing)) {
            return self.expected("a WHEN clause that updates, deletes or inserts");
        }
        Ok(Statement::Merge(target, Merge { source, on, using, clauses }))
    }

    fn merge_clause(&mut self, target: &Target) -> Result<MergeClause> {
        let is_matched = !self.word("NOT");
        self.expect_word("MATCHED")?;
        let case = if is_matched {
            MergeCase::Matched
        } else if self.words(&["BY", "SOURCE"]) {
            MergeCase::OnlyInTarget
        } else {
            self.words(&["BY", "TARGET"]);
            MergeCase::OnlyInSource
        };
        let condition = self.word("AND").then(|| self.parser.parse_expr()).transpose()?;
        self.expect_word("THEN")?;
        let action = match case {
            _ if self.words(&["DO", "NOTHING"]) => MergeAction::Nothing,
            MergeCase::OnlyInSource => {
                self.expect_word("INSERT")?;
                MergeAction::Insert(self.inserted_values()?)
            }
            _ if self.word("DELETE") => MergeAction::Delete,
            _ if !self.word("UPDATE") => return self.expected("UPDATE, DELETE or DO NOTHING"),
            _ => {
                self.word("SET");
                MergeAction::Update(match self.whole_row().filter(|_| is_matched) {
                    Some(whole) => whole,
                    None => Assigned::Listed(self.assignments(target)?),
                })
            }
        };
        Ok(MergeClause { case, condition, action })
    }

    /// The forms that take the source's row as it is.
    fn whole_row(&mut self) -> Option<Assigned> {
        if self.parser.consume_token(&Token::Mul) {
            Some(Assigned::AllByName)
        } else if self.words(&["BY", "NAME"]) {
            Some(Assigned::ByName)
        } else {
            (self.words(&["BY", "POSITION"]) || self.at_end() || self.parser.peek_keyword(K::WHEN))
                .then_some(Assigned::ByPosition)
        }
    }

    fn inserted_values(&mut self) -> Result<Assigned> {
        if let Some(whole) = self.whole_row() {
            return Ok(whole);
        }
        let columns = if self.parser.peek_token() == Token::LParen {
            self.list(Self::name)?
        } else {
            Vec::new()
        };
        self.expect_word("VALUES")?;
        let values = self.list(|script| Ok(script.parser.parse_expr()?))?;
        match columns.len() {
            0 => Ok(Assigned::InOrder(values)),
            count if count == values.len() => {
                Ok(Assigned::Listed(columns.into_iter().zip(values).collect()))
            }
            count => plan_err!("INSERT names {count} columns, but gives {} values", values.len()),
        }
    }

    fn target(&mut self) -> Result<Target> {
        let table = self.table_name()?;
        self.on_cluster()?;
        let after = [K::SET, K::WHERE, K::USING, K::RETURNING, K::LIMIT, K::SETTINGS];
        Ok(Target {
            table,
            with: None,
            alias: self.parser.parse_optional_alias(&after)?.map(|alias| alias.value),
        })
    }

    pub(super) fn assignments(&mut self, target: &Target) -> Result<Vec<(String, Expr)>> {
        self.separated(|script| {
            let mut column = script.name()?;
            if same_name(&column, target.name()) && script.parser.consume_token(&Token::Period) {
                column = script.name()?;
            }
            script.parser.expect_token(&Token::Eq)?;
            Ok((column, script.parser.parse_expr()?))
        })
    }

    fn tables_after(&mut self, word: &str) -> Result<Vec<TableWithJoins>> {
        if !self.word(word) {
            return Ok(Vec::new());
        }
        self.separated(|script| Ok(script.parser.parse_table_and_joins()?))
    }

    fn filter(&mut self) -> Result<Option<Box<Expr>>> {
        Ok(if self.word("WHERE") { Some(Box::new(self.parser.parse_expr()?)) } else { None })
    }

    pub(super) fn required_filter(&mut self) -> Result<Option<Box<Expr>>> {
        if self.parser.peek_keyword(K::WHERE) { self.filter() } else { self.expected("WHERE") }
    }
}
