//! `CREATE` and `DROP`.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Existing, ObjectKind, Script, SourceQuery, Statement, parse_query};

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
            ObjectKind::Table => self.create_table(name, existing),
        }
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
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
}
