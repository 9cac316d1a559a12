//! DuckDB's grammar, with `FOR SYSTEM_TIME` and a few forms from other engines.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, DuckDbDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

#[derive(Debug)]
pub(super) struct Hindsql;

macro_rules! supports {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

impl Dialect for Hindsql {
    fn dialect(&self) -> TypeId {
        // The parser gates some of DuckDB's syntax on this id rather than on a method.
        TypeId::of::<DuckDbDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        DuckDbDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        DuckDbDialect.is_identifier_part(character)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        // By default `||` binds as tightly as `*`, and `^`, read as XOR, more loosely than `+`.
        match parser.peek_token_ref().token {
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::Pipe))),
            Token::Caret => Some(Ok(self.prec_value(Precedence::MulDivModOp) + 1)),
            _ => None,
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        // A sign binds more tightly still: -2 ^ 2 is 4.
        parser.consume_token(&Token::Minus).then(|| {
            let operand = parser.parse_subexpr(self.prec_value(Precedence::MulDivModOp) + 1)?;
            Ok(Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(operand) })
        })
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        // By default the right side runs on through AND and OR.
        let test = if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[
            Keyword::IS,
            Keyword::NOT,
            Keyword::DISTINCT,
            Keyword::FROM,
        ]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(
            parser
                .parse_subexpr(precedence)
                .map(|right| test(Box::new(left.clone()), Box::new(right))),
        )
    }

    fn is_column_alias(&self, word: &Keyword, parser: &mut Parser) -> bool {
        match word {
            Keyword::SETTINGS => parser.peek_nth_token_ref(1).token != Token::Eq,
            // Otherwise the comma before such a column would be taken for a trailing one.
            Keyword::TOP | Keyword::SORT | Keyword::VIEW | Keyword::CLUSTER => true,
            _ => DuckDbDialect.is_column_alias(word, parser),
        }
    }

    supports! {
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_lambda_functions,
        supports_limit_comma,
        supports_named_fn_args_with_assignment_operator,
        supports_nested_comments,
        supports_notnull_operator,
        supports_order_by_all,
        supports_parens_around_table_factor,
        supports_prewhere,
        supports_projection_trailing_commas,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_settings,
        supports_string_escape_constant,
        supports_table_versioning,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    }
}
