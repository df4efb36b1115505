//! Iceberg's types, as a schema's JSON gives them.

use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time,
    Timestamp { in_nanos: bool, is_utc: bool },
    String,
    Uuid,
    Fixed(u16),
    Binary,
}

#[derive(Debug, Clone)]
pub(crate) enum Kind {
    Primitive(Primitive),
    Struct(Vec<Field>),
    List(Box<Field>),
    /// The key and the value.
    Map(Box<[Field; 2]>),
    /// A type that cannot be rewritten, by its name.
    Other(String),
}

#[derive(Debug, Clone)]
pub(crate) struct Field {
    pub id: i32,
    pub name: String,
    pub is_required: bool,
    pub kind: Kind,
    /// The JSON of the value that it has in files that lack it. Never null.
    pub default: Option<String>,
}

pub(crate) const NANOS_PER_DAY: i64 = 86_400_000_000_000;

impl Primitive {
    fn parse(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase().replace(' ', "");
        if let Some(length) = name.strip_prefix("fixed[") {
            return length.strip_suffix(']')?.parse().ok().filter(|length| *length > 0).map(Primitive::Fixed);
        }
        if let Some(digits) = name.strip_prefix("decimal(") {
            let (precision, scale) = digits.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
            return ((1..=38).contains(&precision) && scale <= precision)
                .then_some(Primitive::Decimal { precision, scale });
        }
        Some(match name.as_str() {
            "boolean" => Primitive::Boolean,
            "int" => Primitive::Int,
            "long" => Primitive::Long,
            "float" => Primitive::Float,
            "double" => Primitive::Double,
            "date" => Primitive::Date,
            "time" => Primitive::Time,
            "timestamp" | "timestamptz" | "timestamp_ns" | "timestamptz_ns" => {
                Primitive::Timestamp { in_nanos: name.ends_with("_ns"), is_utc: name.contains("tz") }
            }
            "string" => Primitive::String,
            "uuid" => Primitive::Uuid,
            "binary" => Primitive::Binary,
            _ => return None,
        })
    }

    /// How many nanoseconds one step of a date, a time or a timestamp is.
    pub(crate) fn tick(self) -> Option<i64> {
        match self {
            Primitive::Date => Some(NANOS_PER_DAY),
            Primitive::Timestamp { in_nanos: true, .. } => Some(1),
            Primitive::Time | Primitive::Timestamp { .. } => Some(1_000),
            _ => None,
        }
    }
}

impl Field {
    pub(crate) fn new(id: i32, name: &str, is_required: bool, kind: Kind) -> Self {
        Field { id, name: name.to_owned(), is_required, kind, default: None }
    }

    pub(crate) fn children(&self) -> &[Field] {
        match &self.kind {
            Kind::Struct(fields) => fields,
            Kind::List(element) => std::slice::from_ref(element),
            Kind::Map(pair) => &pair[..],
            Kind::Primitive(_) | Kind::Other(_) => &[],
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct WrittenField<'a> {
    id: i32,
    name: String,
    required: Option<bool>,
    #[serde(borrow, rename = "type")]
    kind: &'a RawValue,
    #[serde(borrow)]
    initial_default: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct WrittenType<'a> {
    #[serde(borrow)]
    fields: Option<Vec<WrittenField<'a>>>,
    #[serde(borrow)]
    element: Option<&'a RawValue>,
    element_id: Option<i32>,
    element_required: bool,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_id: Option<i32>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_id: Option<i32>,
    value_required: bool,
}

impl Kind {
    pub(crate) fn parse(json: &str, depth: usize) -> serde_json::Result<Self> {
        const DEEPEST: usize = 64;
        if let Ok(name) = serde_json::from_str::<String>(json) {
            return Ok(Primitive::parse(&name).map_or(Kind::Other(name), Kind::Primitive));
        }
        if depth > DEEPEST {
            return Ok(Kind::Other(format!("nested more than {DEEPEST} deep")));
        }
        let part = |id, name, is_required, json: &RawValue| {
            Kind::parse(json.get(), depth + 1).map(|kind| Field::new(id, name, is_required, kind))
        };
        Ok(match serde_json::from_str(json)? {
            WrittenType { fields: Some(written), .. } => {
                let mut fields = Vec::new();
                for field in written {
                    let default = field.initial_default.map(|json| json.get().to_owned());
                    let kind = Kind::parse(field.kind.get(), depth + 1)?;
                    // Such a field is always null, and no file stores it.
                    if !matches!(&kind, Kind::Other(name) if name == "unknown") {
                        fields.push(Field {
                            default,
                            ..Field::new(field.id, &field.name, field.required == Some(true), kind)
                        });
                    }
                }
                if fields.is_empty() { Kind::Other("empty struct".to_owned()) } else { Kind::Struct(fields) }
            }
            WrittenType { element: Some(element), element_id: Some(id), element_required, .. } => {
                Kind::List(Box::new(part(id, "element", element_required, element)?))
            }
            WrittenType {
                key: Some(key),
                key_id: Some(key_id),
                value: Some(value),
                value_id: Some(id),
                value_required,
                ..
            } => Kind::Map(Box::new([part(key_id, "key", true, key)?, part(id, "value", value_required, value)?])),
            _ => Kind::Other("that is no struct, list or map".to_owned()),
        })
    }
}
