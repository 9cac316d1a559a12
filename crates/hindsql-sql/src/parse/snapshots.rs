//! `CREATE`, `REFRESH` and `ALTER SNAPSHOT`.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, Value};
use datafusion::sql::sqlparser::tokenizer::Token;
use hindsql_snapshot::Setting;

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
        self.expect_word("AS")?;
        let source = self.source_query()?;
        Ok(Statement::CreateSnapshot {
            name,
            existing,
            settings,
            source,
            with_data: self.with_data()?,
        })
    }

    pub(super) fn refresh_snapshot(&mut self) -> Result<Statement> {
        self.expect_word("SNAPSHOT")?;
        let name = self.table_name()?;
        let at = if self.word("AT") {
            Some(self.text_of(|script| Ok(script.parser.parse_expr()?))?.1)
        } else {
            None
        };
        let mut query = None;
        if self.word("FROM") {
            if self.parser.peek_token() != Token::LParen {
                return self
                    .expected("a query in parentheses, such as (SELECT * FROM 'extract.parquet')");
            }
            query = Some(self.parser.parse_query()?);
        }
        Ok(Statement::RefreshSnapshot { name, at, query })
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
            // Such as DATE '9999-12-31'.
            Expr::TypedString(_) | Expr::Cast { .. } | Expr::Function(_) => {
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
