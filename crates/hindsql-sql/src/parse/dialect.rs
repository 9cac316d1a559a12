//! DuckDB's grammar, with `FOR SYSTEM_TIME` and a few forms from other engines.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{
    Array, BinaryOperator, Expr, Ident, LambdaFunction, LambdaFunctionParameter, LambdaSyntax,
    OneOrManyWithParens, UnaryOperator,
};
use datafusion::sql::sqlparser::dialect::{Dialect, DuckDbDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::syntax::{balanced, call};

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
        // By default `||` binds as tightly as `*`, `->>` more loosely than `=`, and
        // `^`, read as XOR, more loosely than `+`.
        match parser.peek_token_ref().token {
            Token::StringConcat | Token::Arrow | Token::LongArrow | Token::CaretAt => {
                Some(Ok(self.prec_value(Precedence::Pipe)))
            }
            Token::Caret => Some(Ok(self.prec_value(Precedence::MulDivModOp) + 1)),
            _ if says_isnull(parser) => Some(Ok(self.prec_value(Precedence::Is))),
            _ => None,
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        if parser.consume_token(&Token::LBracket) {
            return Some(list(parser));
        }
        // sqlparser takes a bracket for a subquery only before `SELECT` or `WITH`.
        if let [Token::LParen, Token::Word(word)] = parser.peek_tokens_ref().map(|next| &next.token)
            && word.keyword == Keyword::FROM
        {
            parser.advance_token();
            let query = parser.parse_query();
            return Some(query.and_then(|query| {
                parser.expect_token(&Token::RParen).map(|_| Expr::Subquery(query))
            }));
        }
        if parser.peek_keyword(Keyword::LAMBDA)
            && matches!(parser.peek_nth_token_ref(2).token, Token::Colon | Token::Comma)
            && matches!(parser.peek_nth_token_ref(1).token, Token::Word(_))
            && let Ok(Some(parameters)) = parser.maybe_parse(|parser| {
                parser.advance_token();
                let names = parser.parse_comma_separated(Parser::parse_identifier)?;
                parser.expect_token(&Token::Colon).map(|_| names)
            })
        {
            return Some(parser.parse_expr().map(|body| lambda(parameters, body)));
        }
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
        for (word, op) in [(Keyword::AND, BinaryOperator::And), (Keyword::OR, BinaryOperator::Or)] {
            if parser.peek_keyword(word) {
                return Some(chain(parser, left, (word, op), precedence));
            }
        }
        if says_isnull(parser) {
            parser.advance_token();
            return Some(Ok(Expr::IsNull(Box::new(left.clone()))));
        }
        if parser.consume_token(&Token::CaretAt) {
            return Some(
                parser
                    .parse_subexpr(precedence)
                    .map(|right| call("starts_with", vec![left.clone(), right])),
            );
        }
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
        supports_in_empty_list,
        supports_limit_comma,
        supports_named_fn_args_with_assignment_operator,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_order_by_all,
        supports_parens_around_table_factor,
        supports_prewhere,
        supports_projection_trailing_commas,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_rename,
        supports_select_wildcard_replace,
        supports_settings,
        supports_string_escape_constant,
        supports_table_versioning,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    }
}

fn says_isnull(parser: &Parser) -> bool {
    let Token::Word(word) = &parser.peek_token_ref().token else { return false };
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull")
}

/// `a AND b AND c`, as a shallow tree.
fn chain(
    parser: &mut Parser,
    first: &Expr,
    (word, op): (Keyword, BinaryOperator),
    precedence: u8,
) -> Result<Expr, ParserError> {
    let mut operands = vec![first.clone()];
    while parser.parse_keyword(word) {
        operands.push(parser.parse_subexpr(precedence)?);
    }
    let join = |left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: op.clone(),
        right: Box::new(right),
    };
    Ok(balanced(operands, &join).unwrap_or_else(|| first.clone()))
}

fn lambda(parameters: Vec<Ident>, body: Expr) -> Expr {
    let parameters =
        parameters.into_iter().map(|name| LambdaFunctionParameter { name, data_type: None });
    let params = OneOrManyWithParens::Many(parameters.collect());
    Expr::Lambda(LambdaFunction {
        params,
        body: Box::new(body),
        syntax: LambdaSyntax::LambdaKeyword,
    })
}

/// What follows the `[` of `[a, b]`, or of `[value FOR x IN list IF condition]`.
fn list(parser: &mut Parser) -> Result<Expr, ParserError> {
    let mut items = Vec::new();
    while !parser.consume_token(&Token::RBracket) {
        items.push(parser.parse_expr()?);
        if items.len() == 1 && parser.parse_keyword(Keyword::FOR) {
            let name = parser.parse_identifier()?;
            parser.expect_keyword_is(Keyword::IN)?;
            let mut source = parser.parse_expr()?;
            if parser.parse_keyword(Keyword::IF) {
                source = call(
                    "list_filter",
                    vec![source, lambda(vec![name.clone()], parser.parse_expr()?)],
                );
            }
            parser.expect_token(&Token::RBracket)?;
            return Ok(call("list_transform", vec![source, lambda(vec![name], items.remove(0))]));
        }
        if !parser.consume_token(&Token::Comma) && parser.peek_token_ref().token != Token::RBracket
        {
            return parser.expected_ref("a comma or ]", parser.peek_token_ref());
        }
    }
    Ok(Expr::Array(Array { elem: items, named: false }))
}
