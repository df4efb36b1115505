//! Reads a filter in Spark's SQL.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use sqlparser::ast::{BinaryOperator, Expr, InTarget, UnaryOperator, Value as Literal};
use sqlparser::dialect::DatabricksDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::predicate::{Predicate, Test};
use crate::Schema;
use crate::table::names::name_of;
use crate::table::types::Primitive;
use crate::table::value::Value;

type Outcome<T> = Result<T, String>;

pub(super) fn parse(text: &str, schema: &Schema) -> Outcome<Predicate> {
    let expression = Parser::new(&DatabricksDialect).try_with_sql(text).and_then(|mut parser| {
        let expression = parser.parse_expr()?;
        parser.expect_token(&Token::EOF).map(|_| expression)
    });
    Binder(schema).bind(&expression.map_err(|problem| problem.to_string())?, false)
}

struct Binder<'a>(&'a Schema);

impl Binder<'_> {
    fn bind(&self, expression: &Expr, is_negated: bool) -> Outcome<Predicate> {
        let join = |needs_all: bool, parts| if needs_all { Predicate::All(parts) } else { Predicate::Any(parts) };
        match expression {
            Expr::Nested(inner) => self.bind(inner, is_negated),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => self.bind(expr, !is_negated),
            Expr::BinaryOp { op: joint @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                // A long chain is as deep as it is long, so it is walked in a loop.
                let (mut rest, mut parts) = (expression, Vec::new());
                while let Expr::BinaryOp { left, op, right } = rest
                    && op == joint
                {
                    parts.push(self.bind(right, is_negated)?);
                    rest = left;
                }
                parts.push(self.bind(rest, is_negated)?);
                Ok(join((*joint == BinaryOperator::And) != is_negated, parts))
            }
            Expr::BinaryOp { left, op, right } => {
                let orders = orders_of(op).ok_or_else(|| format!("it cannot use the operator {op}"))?;
                match name_of(left).is_none() && name_of(right).is_some() {
                    true => {
                        self.compare(right, &Vec::from_iter(orders.iter().map(|one| one.reverse())), left, is_negated)
                    }
                    false => self.compare(left, orders, right, is_negated),
                }
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                let is_negated = is_negated != *negated;
                let parts = list.iter().map(|item| self.compare(expr, &[Equal], item, is_negated));
                Ok(join(is_negated, parts.collect::<Outcome<_>>()?))
            }
            Expr::Between { expr, negated, low, high } => {
                let is_negated = is_negated != *negated;
                let outside = [
                    self.compare(expr, &[Less], low, !is_negated)?,
                    self.compare(expr, &[Greater], high, !is_negated)?,
                ];
                Ok(join(!is_negated, outside.into()))
            }
            Expr::IsNull(column) | Expr::IsNotNull(column) => {
                let (id, kind) = self.0.column_named(column)?;
                let wants_null = matches!(expression, Expr::IsNull(_)) != is_negated;
                Ok(Predicate::Column(id, kind, if wants_null { Test::IsNull } else { Test::IsNotNull }))
            }
            Expr::Like { negated, expr, pattern, escape_char: None, any: false } => {
                self.starts_with(expr, pattern, is_negated != *negated)
            }
            Expr::Value(literal) if matches!(literal.value, Literal::Boolean(_)) => {
                Ok(join((literal.value == Literal::Boolean(true)) != is_negated, Vec::new()))
            }
            column if name_of(column).is_some() => {
                self.compare(column, &[Equal], &Expr::value(Literal::Boolean(true)), is_negated)
            }
            other => Err(format!("it cannot use {other}")),
        }
    }

    fn compare(&self, column: &Expr, orders: &[Ordering], literal: &Expr, is_negated: bool) -> Outcome<Predicate> {
        let (id, kind) = self.0.column_named(column)?;
        let value = text_of(literal).and_then(|text| Value::parse(kind, &text));
        let value = value.ok_or_else(|| format!("{literal} is no value of column {column}"))?;
        let passing = [Less, Equal, Greater].into_iter().filter(|order| orders.contains(order) != is_negated);
        Ok(Predicate::Any(
            passing.map(|order| Predicate::Column(id, kind, Test::Compares(order, value.clone()))).collect(),
        ))
    }

    /// No UTF-8 has the byte 0xff, so the strings that start so lie between the prefix and the prefix with that byte.
    fn starts_with(&self, column: &Expr, pattern: &Expr, is_negated: bool) -> Outcome<Predicate> {
        let ((id, kind), text) = (self.0.column_named(column)?, text_of(pattern).unwrap_or_default());
        let prefix =
            text.strip_suffix('%').filter(|prefix| kind == Primitive::String && !prefix.contains(['%', '_', '\\']));
        let prefix =
            prefix.ok_or_else(|| format!("LIKE takes only a string's start, as in 'abc%', and not {pattern}"))?;
        let test = |order, end: &[u8]| {
            Predicate::Column(id, kind, Test::Compares(order, Value::Bytes([prefix.as_bytes(), end].concat().into())))
        };
        Ok(match is_negated {
            true => Predicate::Any(vec![test(Less, b""), test(Greater, b"\xff")]),
            false => {
                Predicate::All(vec![Predicate::Any(vec![test(Equal, b""), test(Greater, b"")]), test(Less, b"\xff")])
            }
        })
    }
}

fn orders_of(operator: &BinaryOperator) -> Option<&'static [Ordering]> {
    Some(match operator {
        BinaryOperator::Eq => &[Equal],
        BinaryOperator::NotEq => &[Less, Greater],
        BinaryOperator::Lt => &[Less],
        BinaryOperator::LtEq => &[Less, Equal],
        BinaryOperator::Gt => &[Greater],
        BinaryOperator::GtEq => &[Greater, Equal],
        _ => return None,
    })
}

fn text_of(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => text_of(inner),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => text_of(expr).map(|number| format!("-{number}")),
        Expr::TypedString(typed) => typed.value.clone().into_string(),
        Expr::Value(literal) => match &literal.value {
            Literal::Number(number, _) => Some(number.clone()),
            Literal::Boolean(flag) => Some(flag.to_string()),
            other => other.clone().into_string(),
        },
        _ => None,
    }
}
