//! Reads outside text, and makes it safe to show.

use std::io::{self, Read};
use std::path::Path;

const HIDDEN: &str = "***";

/// A UTF-8 file, without its byte order mark.
pub fn read_file(path: &Path, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", max_bytes >> 20)));
    }
    let text = str::from_utf8(&bytes).map_err(|_| io::Error::other("it is not UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Escapes what a terminal or a log would act on: control characters and direction overrides.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The value of a property or URI parameter, as it may be shown.
pub fn redact_value(name: &str, value: &str) -> String {
    if is_secret(name) { HIDDEN.to_owned() } else { redact_uri(value) }
}

fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["pass", "pwd", "secret", "token", "credential", "key", "auth", "connection-string", "header."]
        .iter()
        .any(|word| name.contains(word))
        || name == "sig"
}

/// Hides a URI's password and secret parameters. It works on the text, so a malformed URI is hidden too.
pub fn redact_uri(uri: &str) -> String {
    let Some((scheme, whole)) = uri.split_once("://") else { return redact_parameters(uri) };
    let rest = redact_parameters(whole);
    // What looked like a secret parameter may be the end of a password, unless a port follows the first colon.
    let is_port = |text: &str| text.split(['/', '?']).next().is_some_and(|port| port.parse::<u16>().is_ok());
    if rest.matches('@').count() < whole.matches('@').count()
        && let Some((user, _)) = rest.split_once(':').filter(|(_, after)| !is_port(after))
    {
        return format!("{scheme}://{user}:{HIDDEN}");
    }
    // A password may hold any character unescaped, so it is taken to run to the last `@`.
    match rest.rsplit_once('@').and_then(|(login, host)| Some((login.split_once(':')?.0, host))) {
        Some((user, host)) => format!("{scheme}://{user}:{HIDDEN}@{host}"),
        None => format!("{scheme}://{rest}"),
    }
}

fn redact_parameters(uri: &str) -> String {
    let Some((start, query)) = uri.split_once('?') else { return uri.to_owned() };
    let parameters = query.split('&').map(|parameter| match parameter.split_once('=') {
        // A value that looks like a URI may hold secrets of its own.
        Some((name, value)) if is_secret(name) || value.contains('?') || value.contains("://") => {
            format!("{name}={HIDDEN}")
        }
        _ => parameter.to_owned(),
    });
    format!("{start}?{}", parameters.collect::<Vec<_>>().join("&"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_hidden_wherever_they_stand() {
        assert_eq!(redact_uri("postgresql://me:p@ss/w?rd@db:5/x"), "postgresql://me:***@db:5/x");
        assert_eq!(redact_uri("jdbc:mysql://db:3/x?user=me&Password=a@b"), "jdbc:mysql://db:3/x?user=me&Password=***");
        assert_eq!(redact_uri("redis://:hunter2@cache"), "redis://:***@cache");
        assert_eq!(redact_uri(&"?=".repeat(100_000)), "?=***");
        assert_eq!(redact_value("s3.secret-access-key", "abc"), "***");
        assert_eq!(redact_uri("sqlite:////data/catalog.db"), "sqlite:////data/catalog.db");
    }

    #[test]
    fn a_password_that_looks_like_parameters_is_hidden_whole() {
        for password in ["ab?key=c", "a@b?x=y?z", "a?b=://c"] {
            assert_eq!(redact_uri(&format!("postgresql://me:{password}@db/x")), "postgresql://me:***");
        }
    }

    #[test]
    fn escapes_and_newlines_stay_text() {
        assert_eq!(printable("é\u{1b}[2J\nx"), "é\\u{1b}[2J\\nx");
    }
}
