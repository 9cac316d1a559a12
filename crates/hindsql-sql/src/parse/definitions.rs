//! `CREATE` and `DROP`.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{
    ColumnDefinition, Existing, Hindsql, ObjectKind, Script, SourceQuery, Statement, parse_query,
};

const CONSTRAINTS: [K; 6] =
    [K::PRIMARY, K::UNIQUE, K::FOREIGN, K::REFERENCES, K::CHECK, K::CONSTRAINT];

impl Script<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        let replace = self.parser.parse_keywords(&[K::OR, K::REPLACE]);
        let kind = self.object_kind()?;
        let existing = match (replace, self.parser.parse_keywords(&[K::IF, K::NOT, K::EXISTS])) {
            (true, true) => {
                return plan_err!("OR REPLACE and IF NOT EXISTS contradict each other; keep one");
            }
            (true, false) => Existing::Replace,
            (false, true) => Existing::Keep,
            (false, false) => Existing::Fail,
        };
        let name = self.table_name()?;
        match kind {
            ObjectKind::Schema if replace => {
                plan_err!("a schema cannot be replaced; use CREATE SCHEMA IF NOT EXISTS")
            }
            ObjectKind::Schema => Ok(Statement::CreateSchema { name, existing }),
            ObjectKind::Snapshot => self.create_snapshot(name, existing),
            ObjectKind::View => {
                Ok(Statement::CreateView { name, existing, source: self.view_query()? })
            }
            ObjectKind::Table if self.word("AS") => {
                let query = self.parser.parse_query()?;
                Ok(Statement::CreateTableAs { name, existing, query, with_data: self.with_data()? })
            }
            ObjectKind::Table => {
                Ok(Statement::CreateTable { name, existing, columns: self.list(Self::column)? })
            }
        }
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        let kind = self.object_kind()?;
        let if_exists = self.parser.parse_keywords(&[K::IF, K::EXISTS]);
        let name = self.table_name()?;
        // Only a schema has anything to cascade to: a view is just text until it is read.
        let cascade = !self.word("RESTRICT") && self.word("CASCADE");
        Ok(Statement::Drop { kind, name, if_exists, cascade })
    }

    fn object_kind(&mut self) -> Result<ObjectKind> {
        use ObjectKind::*;
        let kinds = [("TABLE", Table), ("VIEW", View), ("SNAPSHOT", Snapshot), ("SCHEMA", Schema)];
        match kinds.into_iter().find(|(word, _)| self.word(word)) {
            Some((_, kind)) => Ok(kind),
            None => self.expected("TABLE, VIEW, SNAPSHOT or SCHEMA"),
        }
    }

    /// False after `WITH NO DATA`.
    pub(super) fn with_data(&mut self) -> Result<bool> {
        if !self.word("WITH") {
            return Ok(true);
        }
        let with_data = !self.word("NO");
        self.expect_word("DATA").map(|()| with_data)
    }

    /// `[(columns)] AS query`, with the column names folded into the query.
    fn view_query(&mut self) -> Result<SourceQuery> {
        let has_names = self.parser.peek_token() == Token::LParen;
        let names =
            has_names.then(|| self.text_of(|script| script.list(Self::name))).transpose()?;
        self.expect_word("AS")?;
        let source = self.source_query()?;
        let Some((_, names)) = names else { return Ok(source) };
        let sql = format!("SELECT * FROM ({}) AS renamed {names}", source.sql);
        Ok(SourceQuery { query: parse_query(&sql)?, sql })
    }

    fn column(&mut self) -> Result<ColumnDefinition> {
        self.refuse_constraint()?;
        let (name, data_type) = (self.name()?, self.parser.parse_data_type()?);
        let mut column = ColumnDefinition { name, data_type, nullable: true, default: None };
        loop {
            self.refuse_constraint()?;
            if self.parser.parse_keywords(&[K::NOT, K::NULL]) {
                column.nullable = false;
            } else if self.word("DEFAULT") {
                // Above `IS` and `NOT NULL`, which would otherwise be read as part of the value.
                let above = Hindsql.prec_value(Precedence::Is);
                column.default =
                    Some(self.text_of(|script| Ok(script.parser.parse_subexpr(above)?))?.1);
            } else if !self.word("NULL") {
                return Ok(column);
            }
        }
    }

    fn refuse_constraint(&self) -> Result<()> {
        match CONSTRAINTS.into_iter().find(|&keyword| self.parser.peek_keyword(keyword)) {
            Some(keyword) => not_impl_err!(
                "{keyword} constraints are not enforced, so they are refused; only NOT NULL is"
            ),
            None => Ok(()),
        }
    }
}
