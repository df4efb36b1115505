//! Thrift values of any shape. A table is read and written back as one, so that fields we do not know survive.

use std::collections::BTreeMap;

use thrift::protocol::{
    TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier, TOutputProtocol, TSetIdentifier, TType,
};
use thrift::{ProtocolErrorKind, new_protocol_error};

const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Value {
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Struct(BTreeMap<i16, Value>),
    List(TType, Vec<Value>),
    Set(TType, Vec<Value>),
    Map(TType, TType, Vec<(Value, Value)>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Value::Bytes(text.into())
    }
}

impl Value {
    pub(super) fn record<const N: usize>(fields: [(i16, Value); N]) -> Self {
        Value::Struct(fields.into())
    }

    pub(super) fn text_map(pairs: &[(&str, &str)]) -> Self {
        Value::Map(
            TType::String,
            TType::String,
            pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect(),
        )
    }

    pub(super) fn field(&self, id: i16) -> Option<&Value> {
        if let Value::Struct(fields) = self { fields.get(&id) } else { None }
    }

    pub(super) fn text(&self) -> Option<&str> {
        if let Value::Bytes(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub(super) fn items(&self) -> &[Value] {
        if let Value::List(_, items) = self { items } else { &[] }
    }

    /// A text in a map of texts.
    pub(super) fn entry(&self, key: &str) -> Option<&str> {
        let Value::Map(.., pairs) = self else { return None };
        pairs.iter().find(|(known, _)| known.text() == Some(key))?.1.text()
    }

    /// Puts a text into the map in field `id`.
    pub(super) fn set_entry(&mut self, id: i16, key: &str, text: &str) {
        if let Value::Struct(fields) = self
            && let Some(Value::Map(.., pairs)) = fields.get_mut(&id)
        {
            pairs.retain(|(known, _)| known.text() != Some(key));
            pairs.push((key.into(), text.into()));
        }
    }

    pub(super) fn read(input: &mut dyn TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        if depth > MAX_DEPTH {
            return Err(new_protocol_error(ProtocolErrorKind::DepthLimit, "the answer is nested too deeply"));
        }
        let inner = |input: &mut dyn TInputProtocol, kind: TType| Value::read(input, kind, depth + 1);
        Ok(match kind {
            TType::Bool => Value::Bool(input.read_bool()?),
            TType::I08 => Value::I8(input.read_i8()?),
            TType::I16 => Value::I16(input.read_i16()?),
            TType::I32 => Value::I32(input.read_i32()?),
            TType::I64 => Value::I64(input.read_i64()?),
            TType::Double => Value::Double(input.read_double()?),
            TType::String => Value::Bytes(input.read_bytes()?),
            TType::Struct => {
                let mut fields = BTreeMap::new();
                loop {
                    match input.read_field_begin()? {
                        TFieldIdentifier { field_type: TType::Stop, .. } => break Value::Struct(fields),
                        field => _ = fields.insert(field.id.unwrap_or_default(), inner(input, field.field_type)?),
                    }
                }
            }
            TType::List => {
                let TListIdentifier { element_type, size } = input.read_list_begin()?;
                Value::List(element_type, (0..size).map(|_| inner(input, element_type)).collect::<Result<_, _>>()?)
            }
            TType::Set => {
                let TSetIdentifier { element_type, size } = input.read_set_begin()?;
                Value::Set(element_type, (0..size).map(|_| inner(input, element_type)).collect::<Result<_, _>>()?)
            }
            TType::Map => {
                let map = input.read_map_begin()?;
                let (key, value) = (map.key_type.unwrap_or(TType::Stop), map.value_type.unwrap_or(TType::Stop));
                let pairs = (0..map.size).map(|_| Ok((inner(input, key)?, inner(input, value)?)));
                Value::Map(key, value, pairs.collect::<thrift::Result<_>>()?)
            }
            _ => return Err(new_protocol_error(ProtocolErrorKind::InvalidData, "the answer holds an unknown type")),
        })
    }

    /// For the binary protocol, in which nothing but a struct has an end.
    pub(super) fn write(&self, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Value::Bool(flag) => output.write_bool(*flag),
            Value::I8(number) => output.write_i8(*number),
            Value::I16(number) => output.write_i16(*number),
            Value::I32(number) => output.write_i32(*number),
            Value::I64(number) => output.write_i64(*number),
            Value::Double(number) => output.write_double(*number),
            Value::Bytes(bytes) => output.write_bytes(bytes),
            Value::Struct(fields) => {
                for (id, value) in fields {
                    output.write_field_begin(&TFieldIdentifier::new("", value.kind(), *id))?;
                    value.write(output)?;
                }
                output.write_field_stop()
            }
            Value::List(kind, items) | Value::Set(kind, items) => {
                output.write_list_begin(&TListIdentifier::new(*kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(output))
            }
            Value::Map(key, value, pairs) => {
                output.write_map_begin(&TMapIdentifier::new(*key, *value, pairs.len() as i32))?;
                pairs.iter().flat_map(|(key, value)| [key, value]).try_for_each(|item| item.write(output))
            }
        }
    }

    fn kind(&self) -> TType {
        match self {
            Value::Bool(_) => TType::Bool,
            Value::I8(_) => TType::I08,
            Value::I16(_) => TType::I16,
            Value::I32(_) => TType::I32,
            Value::I64(_) => TType::I64,
            Value::Double(_) => TType::Double,
            Value::Bytes(_) => TType::String,
            Value::Struct(_) => TType::Struct,
            Value::List(..) => TType::List,
            Value::Set(..) => TType::Set,
            Value::Map(..) => TType::Map,
        }
    }
}
