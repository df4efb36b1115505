//! Page sizes and tokens. A token is the key of the last item, so pages stay right while rows come and go.

use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::api::checks::given;
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct PageSize(pub usize);

impl PageSize {
    pub(super) fn new(asked: i32) -> Result<Self> {
        Self::within(asked, 50, 1_000)
    }

    pub(super) fn within(asked: i32, default: usize, most: usize) -> Result<Self> {
        let asked = usize::try_from(asked).map_err(|_| Error::Invalid("page_size must not be negative".to_owned()))?;
        Ok(PageSize(if asked == 0 { default } else { asked.min(most) }))
    }

    /// One more than fits, which shows whether there is another page.
    pub(super) fn limit(self) -> u64 {
        self.0 as u64 + 1
    }

    /// Cuts `items` down to the page, and returns the token for the next.
    pub(super) fn cut<T>(self, items: &mut Vec<T>, key: impl Fn(&T) -> String) -> String {
        let has_more = items.len() > self.0;
        items.truncate(self.0);
        items.last().filter(|_| has_more).map(|last| token(&key(last))).unwrap_or_default()
    }
}

pub(super) fn token(key: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(key)
}

pub(super) fn key<T: FromStr>(token: &str) -> Result<Option<T>> {
    let parse = |token: &str| {
        let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        Some(text).filter(|text| !text.contains(char::is_control))?.parse().ok()
    };
    given(token).map(|token| parse(token).ok_or_else(bad_token)).transpose()
}

/// A key of two numbers, written `first second`.
pub(super) fn pair(token: &str) -> Result<Option<(i64, i64)>> {
    let parse =
        |text: String| text.split_once(' ').and_then(|(first, second)| first.parse().ok().zip(second.parse().ok()));
    key::<String>(token)?.map(|text| parse(text).ok_or_else(bad_token)).transpose()
}

/// A key of three names, written as a JSON array.
pub(super) fn triple(token: &str) -> Result<Option<[String; 3]>> {
    let parse =
        |text: String| serde_json::from_str::<[String; 3]>(&text).ok().filter(|names| !names.concat().contains('\0'));
    key::<String>(token)?.map(|text| parse(text).ok_or_else(bad_token)).transpose()
}

fn bad_token() -> Error {
    Error::Invalid("page_token is not one that this call returned".to_owned())
}
