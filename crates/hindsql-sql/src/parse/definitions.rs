//! `CREATE` and `DROP`.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::tokenizer::Token;
use hindsql_store::{Index, IndexKind};

use super::{Existing, ObjectKind, Script, SourceQuery, Statement, TableName, parse_query};

impl Script<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        let replace = self.parser.parse_keywords(&[K::OR, K::REPLACE]);
        let is_unique = self.word("UNIQUE");
        if is_unique || self.parser.peek_keyword(K::INDEX) {
            return self.create_index(is_unique);
        }
        let is_temporary = self.word("TEMP") || self.word("TEMPORARY");
        let kind = self.object_kind()?;
        let existing = match (replace, self.parser.parse_keywords(&[K::IF, K::NOT, K::EXISTS])) {
            (true, true) => {
                return plan_err!("OR REPLACE and IF NOT EXISTS contradict each other; keep one");
            }
            (true, false) => Existing::Replace,
            (false, true) => Existing::Keep,
            (false, false) => Existing::Fail,
        };
        let mut name = self.table_name()?;
        if is_temporary {
            if !matches!(kind, ObjectKind::Table | ObjectKind::View) || name.schema.is_some() {
                return plan_err!(
                    "only a table or a view can be temporary, and it takes no schema"
                );
            }
            (name.database, name.schema) =
                (Some(TableName::TEMPORARY.to_owned()), Some("main".to_owned()));
        }
        match kind {
            ObjectKind::Schema if replace => {
                plan_err!("a schema cannot be replaced; use CREATE SCHEMA IF NOT EXISTS")
            }
            ObjectKind::Schema => Ok(Statement::CreateSchema { name, existing }),
            ObjectKind::Snapshot => self.create_snapshot(name, existing),
            ObjectKind::View => {
                Ok(Statement::CreateView { name, existing, source: self.view_query()? })
            }
            ObjectKind::Table => self.create_table(name, existing),
        }
    }

    fn create_index(&mut self, is_unique: bool) -> Result<Statement> {
        self.expect_word("INDEX")?;
        let existing =
            if self.words(&["IF", "NOT", "EXISTS"]) { Existing::Keep } else { Existing::Fail };
        let name = Some(self.name()?);
        self.expect_word("ON")?;
        let table = self.table_name()?;
        if self.word("USING") {
            self.name()?;
        }
        let mut columns = Vec::new();
        for part in self.list(|script| Ok(script.parser.parse_order_by_expr()?))? {
            match part.expr {
                Expr::Identifier(column) => columns.push(column.value),
                other if is_unique => {
                    return plan_err!("a unique index takes columns, not {other}");
                }
                _ => {}
            }
        }
        let kind = if is_unique { IndexKind::Unique } else { IndexKind::Hint };
        Ok(Statement::CreateIndex { table, existing, index: Index { name, columns, kind } })
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        if self.word("INDEX") {
            let (if_exists, name) = (self.words(&["IF", "EXISTS"]), self.table_name()?);
            let _ = self.word("CASCADE") || self.word("RESTRICT");
            return Ok(Statement::DropIndex { name, if_exists });
        }
        let kind = self.object_kind()?;
        let if_exists = self.parser.parse_keywords(&[K::IF, K::EXISTS]);
        let name = self.table_name()?;
        self.on_cluster()?;
        // Only a schema has anything to cascade to: a view is just text until it is read.
        let cascade = !self.word("RESTRICT") && self.word("CASCADE");
        // A drop is always done by the time that it returns.
        self.word("SYNC");
        Ok(Statement::Drop { kind, name, if_exists, cascade })
    }

    pub(super) fn attach(&mut self) -> Result<Statement> {
        let replaces = self.words(&["OR", "REPLACE"]);
        self.word("DATABASE");
        let existing = match self.words(&["IF", "NOT", "EXISTS"]) {
            _ if replaces => Existing::Replace,
            true => Existing::Keep,
            false => Existing::Fail,
        };
        let url = self.parser.parse_literal_string()?;
        self.expect_word("AS")?;
        Ok(Statement::Attach { url, name: self.name()?, existing })
    }

    pub(super) fn detach(&mut self) -> Result<Statement> {
        self.word("DATABASE");
        let if_exists = self.words(&["IF", "EXISTS"]);
        Ok(Statement::Detach { name: self.name()?, if_exists })
    }

    fn object_kind(&mut self) -> Result<ObjectKind> {
        use ObjectKind::*;
        let kinds = [("TABLE", Table), ("VIEW", View), ("SNAPSHOT", Snapshot), ("SCHEMA", Schema)];
        match kinds.into_iter().find(|(word, _)| self.word(word)) {
            Some((_, kind)) => Ok(kind),
            None => self.expected("TABLE, VIEW, SNAPSHOT, SCHEMA or INDEX"),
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
}
