//! Sort orders: a table's own, or one that is written as in Spark.

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, OrderByExpr, OrderBySort};
use sqlparser::dialect::DatabricksDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use xxhash_rust::xxh3::xxh3_64;

use super::names::name_of;
use super::partition::Transform;
use super::schema::Schema;
use super::types::Primitive;

/// With more, each would have too few bits of the key to matter.
const MOST_Z_COLUMNS: usize = 16;

type Outcome<T> = Result<T, String>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SortOrder {
    pub(crate) fields: Vec<SortField>,
    /// The fields count alike, and not one after the other.
    pub(crate) is_z_order: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SortField {
    pub id: i32,
    pub kind: Primitive,
    pub transform: Transform,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

impl SortOrder {
    /// Each field has its column's id, its transform, and whether it is descending and has its nulls first. `None` if
    /// they order nothing.
    pub fn of_fields<'a>(
        schema: &Schema,
        fields: impl Iterator<Item = (Option<i32>, &'a str, bool, bool)>,
    ) -> Outcome<Option<Self>> {
        let field = |(id, name, is_descending, has_nulls_first): (Option<i32>, &str, _, _)| {
            let transform = Transform::parse(name).ok_or_else(|| format!("the transform {name:?} is not known"))?;
            let id = id.ok_or("a field has no single source column")?;
            let column = schema.column(id).filter(|_| schema.has_column(id));
            let (kind, column) = column.ok_or_else(|| format!("the table has no column with the id {id}"))?;
            let field = SortField { id, kind, transform, is_descending, has_nulls_first };
            field.is_possible().then_some(field).ok_or_else(|| format!("{name} does not take column {}", column.name))
        };
        let fields: Vec<_> = fields.filter(|(_, name, ..)| *name != "void").map(field).collect::<Outcome<_>>()?;
        Ok((!fields.is_empty()).then_some(SortOrder { fields, is_z_order: false }))
    }

    pub fn parse(text: &str, schema: &Schema) -> Outcome<Self> {
        let terms = Parser::new(&DatabricksDialect).try_with_sql(text).and_then(|mut parser| {
            let terms = parser.parse_comma_separated(Parser::parse_order_by_expr)?;
            parser.expect_token(&Token::EOF).map(|_| terms)
        });
        let terms = terms.map_err(|problem| problem.to_string())?;
        let z_order =
            terms.iter().find_map(|term| Some((term, call_of(&term.expr).filter(|(name, _)| name == "zorder")?.1)));
        let Some((term, columns)) = z_order else {
            let fields = terms.iter().map(|term| SortField::of_term(term, schema)).collect::<Outcome<_>>()?;
            return Ok(SortOrder { fields, is_z_order: false });
        };
        if terms.len() > 1 || term.options != Default::default() {
            return Err("zorder must be the whole order, and takes no direction".to_owned());
        }
        if !(1..=MOST_Z_COLUMNS).contains(&columns.len()) {
            return Err(format!("zorder takes 1 to {MOST_Z_COLUMNS} columns"));
        }
        let field = |column| {
            let (id, kind) = schema.column_named(column)?;
            Ok(SortField { id, kind, transform: Transform::Identity, is_descending: false, has_nulls_first: true })
        };
        let fields: Vec<_> = columns.into_iter().map(field).collect::<Outcome<_>>()?;
        Ok(SortOrder { is_z_order: fields.len() > 1, fields })
    }

    pub fn column_ids(&self) -> impl Iterator<Item = i32> {
        self.fields.iter().map(|field| field.id)
    }

    /// The same for every spelling of one order. It is stored in the names of files, so it must never change.
    pub fn digest(&self) -> u32 {
        let numbers = self.fields.iter().flat_map(|field| {
            let (transform, width) = match field.transform {
                Transform::Identity => (0, 0),
                Transform::Bucket(count) => (1, count),
                Transform::Truncate(width) => (2, width),
                Transform::Year => (3, 0),
                Transform::Month => (4, 0),
                Transform::Day => (5, 0),
                Transform::Hour => (6, 0),
            };
            [field.id as u32, transform, width, field.is_descending.into(), field.has_nulls_first.into()]
        });
        xxh3_64(&numbers.chain([self.is_z_order.into()]).flat_map(u32::to_le_bytes).collect::<Vec<_>>()) as u32
    }
}

impl SortField {
    fn of_term(term: &OrderByExpr, schema: &Schema) -> Outcome<Self> {
        let (transform, column) = match call_of(&term.expr) {
            Some((name, arguments)) => transform_of(&name, &arguments)?,
            None => (Transform::Identity, &term.expr),
        };
        let (id, kind) = schema.column_named(column)?;
        let is_descending = match term.options.sort {
            None | Some(OrderBySort::Asc) => false,
            Some(OrderBySort::Desc) => true,
            Some(_) => return Err(format!("it cannot use {term}")),
        };
        let has_nulls_first = term.options.nulls_first.unwrap_or(!is_descending);
        let field = SortField { id, kind, transform, is_descending, has_nulls_first };
        field
            .is_possible()
            .then_some(field)
            .ok_or_else(|| format!("in {}, column {column} has the wrong type", term.expr))
    }

    /// By the table of transforms in Iceberg's spec.
    fn is_possible(&self) -> bool {
        use Primitive::*;
        match self.transform {
            Transform::Identity => true,
            Transform::Bucket(_) => !matches!(self.kind, Boolean | Float | Double),
            Transform::Truncate(_) => matches!(self.kind, Int | Long | Decimal { .. } | String | Binary),
            Transform::Hour => matches!(self.kind, Timestamp { .. }),
            Transform::Year | Transform::Month | Transform::Day => matches!(self.kind, Date | Timestamp { .. }),
        }
    }
}

/// The name in lower case, and the arguments, of a plain call.
fn call_of(expression: &Expr) -> Option<(String, Vec<&Expr>)> {
    let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expression else { return None };
    let plain = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    });
    Some((name.to_string().to_lowercase(), plain.collect::<Option<_>>()?))
}

/// Spark takes a width before or after the column.
fn transform_of<'a>(name: &str, arguments: &[&'a Expr]) -> Outcome<(Transform, &'a Expr)> {
    let (columns, widths): (Vec<&Expr>, Vec<&Expr>) = arguments.iter().partition(|one| name_of(one).is_some());
    let (spelling, takes) = match (name, &widths[..]) {
        ("bucket" | "truncate", [width]) => (Some(format!("{name}[{width}]")), "a column and a number above 0"),
        ("bucket" | "truncate", _) => (None, "a column and a number above 0"),
        (
            "identity" | "year" | "years" | "month" | "months" | "day" | "days" | "date" | "hour" | "hours"
            | "date_hour",
            _,
        ) => {
            let name = name.trim_start_matches("date_").replace("date", "day");
            (widths.is_empty().then(|| name.trim_end_matches('s').to_owned()), "one column")
        }
        _ => return Err(format!("{name} is no transform")),
    };
    match (spelling.as_deref().and_then(Transform::parse), &columns[..]) {
        (Some(transform), [column]) => Ok((transform, column)),
        _ => Err(format!("{name} takes {takes}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema() -> Schema {
        let json = r#"{"type": "struct", "fields": [
            {"id": 1, "name": "id", "type": "long"}, {"id": 2, "name": "at", "type": "timestamp"},
            {"id": 3, "name": "tags", "type": {"type": "list", "element-id": 4, "element": "int"}},
            {"id": 5, "name": "in", "type": {"type": "struct", "fields": [{"id": 6, "name": "x", "type": "double"}]}}]}"#;
        Schema::parse([json], None).unwrap()
    }

    #[test]
    fn spellings_of_one_order_are_alike() {
        let fields =
            [(Some(1), "bucket[4]", false, true), (Some(1), "void", false, true), (Some(2), "day", true, false)];
        let stored = SortOrder::of_fields(&schema(), fields.into_iter()).unwrap().unwrap();
        for text in ["bucket(4, id), days(at) DESC", " BUCKET(ID,4) asc nulls first,\r\ndate(`at`) desc NULLS LAST "] {
            assert_eq!(SortOrder::parse(text, &schema()).as_ref(), Ok(&stored), "{text}");
        }
        assert_eq!(stored.digest(), 4_034_682_645);
        assert_ne!(SortOrder::parse("zorder(id, `in`.x)", &schema()), SortOrder::parse("id, `in`.x", &schema()));
    }

    #[test]
    fn a_bad_order_names_its_fault() {
        let cases = [
            ("id, nope", "the table has no column nope"),
            ("tags", "column tags holds no single value"),
            ("id downwards", "downwards"),
            ("id,", "EOF"),
            ("upper(id)", "upper is no transform"),
            ("bucket(0, id)", "bucket takes a column and a number above 0"),
            ("days(at, 2)", "days takes one column"),
            ("hours(id)", "in hours(id), column id has the wrong type"),
            ("id + 1", "id + 1"),
            ("zorder(id, at), id", "zorder must be the whole order"),
            ("zorder(id, at) DESC", "takes no direction"),
            ("zorder()", "1 to 16 columns"),
            ("zorder(id, days(at))", "days(at)"),
        ];
        for (text, words) in cases {
            let outcome = SortOrder::parse(text, &schema());
            assert!(outcome.as_ref().is_err_and(|problem| problem.contains(words)), "{text}: {outcome:?}");
        }
    }
}
