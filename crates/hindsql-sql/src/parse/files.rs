//! `COPY`, to a file or from one.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DictionaryField, Expr, FunctionArg, FunctionArgExpr, Ident, Query, SetExpr,
    TableFactor, TableFunctionArgs, Value,
};
use datafusion::sql::sqlparser::tokenizer::Token;
use hindsql_store::Column;

use super::syntax::{all_of, named_table, query_of, text, unnamed};
use super::{Insert, Script, Statement, TableName, parse_query};
use crate::files::{Format, TARGET, items_of};
use crate::{CopyOptions, settings};

impl Script<'_> {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        let query = if self.parser.consume_token(&Token::LParen) {
            let query = self.parser.parse_query()?;
            self.parser.expect_token(&Token::RParen).map(|_| query)?
        } else {
            let (table, name) = self.text_of(Self::table_name)?;
            let has_columns = self.parser.peek_token() == Token::LParen;
            let columns =
                has_columns.then(|| self.text_of(|script| script.list(Self::name))).transpose()?;
            let (columns, listed) = columns.unwrap_or((Vec::new(), "(*)".to_owned()));
            if self.word("FROM") {
                return self.copy_from(table, columns);
            }
            parse_query(&format!("SELECT {} FROM {name}", &listed[1..listed.len() - 1]))?
        };
        self.expect_word("TO")?;
        let (path, options) = self.file_and_options()?;
        let options = options.into_iter().map(|(name, value)| Ok((name, items_of(&value)?)));
        Ok(Statement::Copy {
            query,
            options: CopyOptions::new(&path, options.collect::<Result<_>>()?)?,
            path,
        })
    }

    fn file_and_options(&mut self) -> Result<(String, Vec<(String, Expr)>)> {
        let path = self.parser.parse_literal_string()?;
        self.word("WITH");
        let option = |script: &mut Self| {
            let name = script.name()?;
            let _ = script.parser.consume_token(&Token::Eq);
            let is_bare = matches!(script.parser.peek_token().token, Token::Comma | Token::RParen);
            Ok((
                name,
                if is_bare {
                    Expr::value(Value::Boolean(true))
                } else {
                    script.parser.parse_expr()?
                },
            ))
        };
        Ok((path, if self.at_end() { Vec::new() } else { self.list(option)? }))
    }

    /// An `INSERT` of what the format's reader gives.
    fn copy_from(&mut self, table: TableName, columns: Vec<String>) -> Result<Statement> {
        let (path, mut options) = self.file_and_options()?;
        let given = options.extract_if(.., |(name, _)| name.eq_ignore_ascii_case("format")).last();
        let format = match given {
            Some((_, name)) => Format::named(&settings::text_of(&name)?),
            None => Format::of(&path),
        };
        let format = format.ok_or_else(|| {
            plan_datafusion_err!(
                "cannot tell the format of {path}; add (FORMAT parquet), csv or json"
            )
        })?;
        if format == Format::Csv {
            options.push((TARGET.to_owned(), Expr::Dictionary(Vec::new())));
        }
        let named = |(name, value)| Expr::BinaryOp {
            left: Box::new(Expr::Identifier(Ident::new::<String>(name))),
            op: BinaryOperator::Eq,
            right: Box::new(value),
        };
        let mut reader = named_table(Ident::new(format.reader()), None);
        if let TableFactor::Table { args, .. } = &mut reader {
            let all = [text(path)].into_iter().chain(options.into_iter().map(named));
            *args = Some(TableFunctionArgs { args: all.map(unnamed).collect(), settings: None });
        }
        let (by_name, query) =
            (format == Format::Json && columns.is_empty(), Box::new(query_of(all_of(reader))));
        Ok(Statement::Insert { table, rows: Insert { columns, by_name, query }, is_partial: false })
    }
}

/// If `query` is that of a `COPY FROM` of CSV, tells its reader the columns that it fills. Their
/// names tell a header from a row, and their types keep `1.50` whole in a column of text.
pub(crate) fn describe_target(query: &mut Query, columns: &[&Column]) {
    let field = |column: &&Column| {
        let kind = match column.data_type() {
            DataType::Date32 => "DATE",
            DataType::Timestamp(..) => "TIMESTAMP",
            DataType::Boolean => "BOOLEAN",
            whole if whole.is_integer() => "BIGINT",
            number if number.is_numeric() => "DOUBLE",
            _ => "VARCHAR",
        };
        DictionaryField { key: Ident::new(&column.name), value: Box::new(text(kind)) }
    };
    if let SetExpr::Select(select) = &mut *query.body
        && let [from] = &mut select.from[..]
        && let TableFactor::Table { args: Some(arguments), .. } = &mut from.relation
        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(last))) = arguments.args.last_mut()
        && let Expr::BinaryOp { left, right, .. } = last
        && **left == Expr::Identifier(Ident::new(TARGET))
    {
        **right = Expr::Dictionary(columns.iter().map(field).collect());
    }
}
