//! Reads the properties that say how to reach a catalog or a store. A value may be a secret, so no error quotes one.

use std::io;
use std::str::FromStr;

use icesweep_settings::Properties;

pub(crate) trait Lookup {
    /// The value of the first of `names` that has one.
    fn first(&self, names: &[&str]) -> Option<&str>;

    /// A number or a flag.
    fn parsed<T: FromStr>(&self, name: &str) -> io::Result<Option<T>> {
        let not_understood = |_| misconfigured(format!("the value of the property {name} is not understood"));
        self.first(&[name]).map(|text| text.to_ascii_lowercase().parse().map_err(not_understood)).transpose()
    }

    /// A property, or else a variable.
    fn or_env(&self, names: &[&str], variables: &[&str]) -> Option<String> {
        self.first(names).map(str::to_owned).or_else(|| variables.iter().find_map(|name| env(name)))
    }
}

impl Lookup for Properties {
    fn first(&self, names: &[&str]) -> Option<&str> {
        let values = |name| self.iter().filter(move |(key, _)| key.eq_ignore_ascii_case(name));
        names.iter().flat_map(|name| values(*name)).map(|(_, value)| value.trim()).find(|value| !value.is_empty())
    }
}

pub(crate) fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// An error that only an operator can mend.
pub(crate) fn misconfigured(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, problem.into())
}
