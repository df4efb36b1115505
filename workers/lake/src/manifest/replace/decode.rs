//! Reads Avro records field by field. Much of an entry is only passed on, so this makes no values of it.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::Value;

use crate::manifest::avro::{Problem, SURPLUS};
use crate::manifest::container::Container;
use crate::manifest::fields::is_field;
use crate::manifest::schema::{self, OWN_NAME, fields_of};
use crate::manifest::skip::{self, Shape};

pub(super) type Outcome<T> = Result<T, &'static str>;

const WRONG_TYPE: &str = "a field has another type than the spec gives it";
/// Above every id that the spec gives a field of a manifest or a list.
const KNOWN_IDS: i64 = 600;

/// A field of the file's schema.
pub(super) struct Field {
    /// The file's, or else the one that its name stands for. -1 if there is neither.
    pub id: i64,
    pub shape: Shape,
    /// Of the record that it is, or that each of its items is.
    pub fields: Vec<Field>,
}

fn fields(record: &Value, ids: &mut (impl Iterator<Item = i64> + Clone)) -> Vec<Field> {
    let field = |field: &Value| {
        let own = field["field-id"].as_i64().or_else(|| ids.clone().find(|id| is_field(field, &field[OWN_NAME], *id)));
        let kind = &field["type"];
        let list = kind.as_array().and_then(|union| union.iter().find(|branch| branch.is_object())).unwrap_or(kind);
        Field { id: own.unwrap_or(-1), shape: Shape::of(kind), fields: fields(list.get("items").unwrap_or(kind), ids) }
    };
    fields_of(record).iter().map(field).collect()
}

/// Calls `each` at the start of every record, which it must read to its end. `first_id` is the lowest of its kind.
pub(super) fn records(
    contents: &[u8],
    first_id: i64,
    mut each: impl FnMut(&mut Input<'_>, &[Field]) -> Result<(), Problem>,
) -> Result<(), Problem> {
    // A small file's schema costs more than its records, and a table's files mostly share one.
    thread_local!(static LAST: RefCell<(String, Rc<[Field]>)> = RefCell::default());
    let mut container = Container::open(contents)?;
    let known = LAST.with_borrow_mut(|(text, known)| {
        if text != container.schema || known.is_empty() {
            let plain = schema::plain(&serde_json::from_str(container.schema).map_err(|problem| problem.to_string())?)?;
            (*text, *known) = (container.schema.to_owned(), fields(&plain, &mut (first_id..KNOWN_IDS)).into());
        }
        Ok::<_, String>(known.clone())
    })?;
    while let Some((count, block)) = container.next_block()? {
        let mut input = Input(&block);
        (0..count).try_for_each(|_| each(&mut input, &known))?;
        if !input.0.is_empty() {
            return Err(SURPLUS.into());
        }
    }
    Ok(())
}

pub(super) struct Input<'a>(pub &'a [u8]);

/// A primitive value, whose meaning its type decides.
#[derive(Clone, Copy)]
pub(super) enum Raw<'a> {
    Null,
    Number(i64),
    /// Also a text, a flag and a float.
    Bytes(&'a [u8]),
}

impl<'a> Input<'a> {
    pub(super) fn long(&mut self) -> Outcome<i64> {
        let number;
        (number, self.0) = skip::long(self.0)?;
        Ok(number)
    }

    pub(super) fn sized(&mut self) -> Outcome<&'a [u8]> {
        let length = self.long()?.try_into().map_err(|_| "a length is negative")?;
        self.take(length)
    }

    fn take(&mut self, length: usize) -> Outcome<&'a [u8]> {
        self.0.split_off(..length).ok_or("a record is cut short")
    }

    pub(super) fn skip(&mut self, shape: &Shape) -> Outcome<()> {
        self.0 = shape.skip(self.0)?;
        Ok(())
    }

    /// The branch of a union that the value has. `None` for a null.
    pub(super) fn present<'s>(&mut self, shape: &'s Shape) -> Outcome<Option<&'s Shape>> {
        match shape {
            Shape::Union(branches) => {
                let branch = usize::try_from(self.long()?).ok().and_then(|index| branches.get(index));
                self.present(branch.ok_or("a value is of no branch of its union")?)
            }
            Shape::Fixed(0) => Ok(None),
            other => Ok(Some(other)),
        }
    }

    pub(super) fn raw(&mut self, shape: &Shape) -> Outcome<Raw<'a>> {
        match self.present(shape)? {
            None => Ok(Raw::Null),
            Some(Shape::Number) => self.long().map(Raw::Number),
            Some(Shape::Sized) => self.sized().map(Raw::Bytes),
            Some(Shape::Fixed(length)) => self.take(*length).map(Raw::Bytes),
            Some(_) => Err(WRONG_TYPE),
        }
    }

    pub(super) fn number(&mut self, shape: &Shape) -> Outcome<Option<i64>> {
        match self.raw(shape)? {
            Raw::Null => Ok(None),
            Raw::Number(number) => Ok(Some(number)),
            Raw::Bytes(_) => Err(WRONG_TYPE),
        }
    }

    pub(super) fn bytes(&mut self, shape: &Shape) -> Outcome<Option<&'a [u8]>> {
        match self.raw(shape)? {
            Raw::Null => Ok(None),
            Raw::Bytes(bytes) => Ok(Some(bytes)),
            Raw::Number(_) => Err(WRONG_TYPE),
        }
    }

    pub(super) fn text(&mut self, shape: &Shape) -> Outcome<Option<String>> {
        self.bytes(shape)?.map(|bytes| String::from_utf8(bytes.into()).map_err(|_| "a text is not UTF-8")).transpose()
    }

    /// Calls `each` at the start of every item of a list, with the shapes of its fields. False for a null.
    pub(super) fn items(
        &mut self,
        shape: &Shape,
        mut each: impl FnMut(&mut Self, &[Shape]) -> Outcome<()>,
    ) -> Outcome<bool> {
        let Some(shape) = self.present(shape)? else { return Ok(false) };
        let Shape::List(item) = shape else { return Err(WRONG_TYPE) };
        loop {
            let count = self.long()?;
            if count < 0 {
                // A negative count is followed by the size of its items.
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                match &item[..] {
                    [optional @ Shape::Union(_)] => match self.present(optional)?.ok_or("a list holds a null")? {
                        Shape::Record(fields) => each(self, fields)?,
                        only => each(self, std::slice::from_ref(only))?,
                    },
                    fields => each(self, fields)?,
                }
            }
            if count == 0 {
                return Ok(true);
            }
        }
    }
}
