//! `CREATE`, `REFRESH` and `ALTER SNAPSHOT`.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, Query, Value};
use datafusion::sql::sqlparser::tokenizer::Token;
use hindsql_snapshot::{ChangeLog, RunOptions, Setting};

use super::{Existing, Script, Statement, TableName};

impl Script<'_> {
    pub(super) fn create_snapshot(
        &mut self,
        name: TableName,
        existing: Existing,
    ) -> Result<Statement> {
        if existing == Existing::Replace {
            return plan_err!(
                "OR REPLACE would discard a history; change a snapshot with ALTER SNAPSHOT, or remove it with DROP SNAPSHOT"
            );
        }
        self.expect_word("WITH")?;
        let settings = self.list(Self::setting)?;
        let history =
            self.words(&["HISTORY", "FROM"]).then(|| self.enclosed_query()).transpose()?;
        self.expect_word("AS")?;
        let source = self.source_query()?;
        Ok(Statement::CreateSnapshot {
            name,
            existing,
            settings,
            history,
            source,
            with_data: self.with_data()?,
        })
    }

    pub(super) fn refresh_snapshot(&mut self) -> Result<Statement> {
        self.expect_word("SNAPSHOT")?;
        let name = self.table_name()?;
        let (mut at, mut query, mut run) = (None, None, RunOptions::default());
        // The clauses come in any order, each once.
        loop {
            if at.is_none() && self.word("AT") {
                at = Some(self.text_of(|script| Ok(script.parser.parse_expr()?))?.1);
            } else if query.is_none() && self.word("FROM") {
                let is_log = self.word("CHANGES");
                query = Some(self.enclosed_query()?);
                run.change_log = is_log.then(|| self.change_log()).transpose()?;
            } else if run.settings.is_empty() && self.word("WITH") {
                run.settings = self.list(Self::setting)?;
            } else if !run.is_dry && self.words(&["DRY", "RUN"]) {
                run.is_dry = true;
            } else if self.word("DELETE") {
                return plan_err!("DELETE WHEN must follow FROM CHANGES (query)");
            } else {
                return Ok(Statement::RefreshSnapshot { name, at, query, run });
            }
        }
    }

    fn change_log(&mut self) -> Result<ChangeLog> {
        let deletes = self.words(&["DELETE", "WHEN"]);
        let condition = deletes.then(|| self.text_of(|script| Ok(script.parser.parse_expr()?)));
        Ok(ChangeLog { delete_when: condition.transpose()?.map(|(_, sql)| sql) })
    }

    fn enclosed_query(&mut self) -> Result<Box<Query>> {
        if self.parser.peek_token() != Token::LParen {
            return self
                .expected("a query in parentheses, such as (SELECT * FROM 'extract.parquet')");
        }
        Ok(self.parser.parse_query()?)
    }

    pub(super) fn alter_snapshot(&mut self) -> Result<Statement> {
        let name = self.table_name()?;
        let settings = if self.word("SET") { self.list(Self::setting)? } else { Vec::new() };
        let source = if self.word("AS") { Some(self.source_query()?) } else { None };
        if settings.is_empty() && source.is_none() {
            return self.expected("SET (option = value) or AS query");
        }
        Ok(Statement::AlterSnapshot { name, settings, source })
    }

    fn setting(&mut self) -> Result<(String, Setting)> {
        let name = self.name()?;
        self.parser.expect_token(&Token::Eq)?;
        let (value, sql) = self.text_of(|script| Ok(script.parser.parse_expr()?))?;
        let setting = match value {
            Expr::Value(literal) if literal.value == Value::Null => Some(Setting::Null),
            Expr::Value(literal) if let Value::Boolean(flag) = literal.value => {
                Some(Setting::Flag(flag))
            }
            Expr::Array(list) => {
                list.elem.into_iter().map(text).collect::<Option<_>>().map(Setting::List)
            }
            Expr::Dictionary(pairs) => {
                let pairs =
                    pairs.into_iter().map(|pair| Some((pair.key.value, text(*pair.value)?)));
                pairs.collect::<Option<_>>().map(Setting::Map)
            }
            Expr::Value(literal) if matches!(literal.value, Value::Number(..)) => {
                Some(Setting::Text(sql.clone()))
            }
            // Such as DATE '9999-12-31', or a condition in parentheses.
            Expr::TypedString(_) | Expr::Nested(_) | Expr::Cast { .. } | Expr::Function(_) => {
                Some(Setting::Text(sql.clone()))
            }
            other => text(other).map(Setting::Text),
        };
        match setting {
            Some(setting) => Ok((name, setting)),
            None => plan_err!(
                "{name} cannot be {sql}; write text in single quotes, and a list as ['a', 'b']"
            ),
        }
    }
}

fn text(value: Expr) -> Option<String> {
    match value {
        Expr::Value(literal) => literal.value.into_string(),
        Expr::Identifier(word) => Some(word.value),
        _ => None,
    }
}
