//! What is known about each setting.

use crate::value::Kind;

#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    /// Empty where the setting has no default of its own.
    pub default: &'static str,
    /// What it means, in Markdown.
    pub about: &'static str,
    pub(crate) kind: Kind,
}

impl Setting {
    /// Whoever writes a table can set its properties, so those can neither loosen a guard nor spend what is shared.
    pub fn is_operator_only(&self) -> bool {
        ["safety.", "storage.", "inventory.", "discovery.", "dispatch."]
            .iter()
            .any(|family| self.name.starts_with(family))
    }

    /// True if its value sends a worker to a place of the caller's choosing.
    pub fn names_a_place(&self) -> bool {
        ["safety.allowed-outside-locations", "safety.exclusive-locations", "inventory.location"].contains(&self.name)
    }

    /// True if it means nothing for a namespace or a table.
    pub fn is_catalog_wide(&self) -> bool {
        ["discovery.", "dispatch."].iter().any(|family| self.name.starts_with(family))
    }
}

/// Declares a static for each setting, given as `CONSTANT = "name", "default", kind;`. Its doc comment says what it
/// means, and goes into the settings reference.
macro_rules! settings {
    ($($(#[doc = $about:literal])+ $constant:ident = $name:literal, $default:literal, $kind:expr;)*) => {$(
        $(#[doc = $about])+
        pub static $constant: Setting = Setting { name: $name, default: $default, about: concat!($($about),+), kind: $kind };
    )*};
}
pub(crate) use settings;
