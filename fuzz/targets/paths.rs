//! Two lines of text, as places, as a SQL catalog's URI, as a URI to hide secrets in, and as an inventory's key.
#![no_main]

#[allow(dead_code)]
#[path = "../../runtime/src/text.rs"]
mod text;

use icesweep_fuzz::{check_inventory, lines};
use icesweep_lake::{Place, fuzzing};
use percent_encoding::percent_decode_str;

const REPORT: &[u8] = br#"{"sourceBucket": "b", "fileFormat": "CSV", "fileSchema": "Key", "files": [{"key": "k"}]}"#;
const SECRET: &str = "\u{1f511}";

libfuzzer_sys::fuzz_target!(|input: &str| {
    let [first, second] = lines(input);
    check_place(first, second);
    check_sql_uri(first, second);
    check_redaction(first, second);
    check_inventory(REPORT, first.as_bytes());
});

fn check_place(text: &str, other: &str) {
    let Some(place) = Place::parse(text) else { return };
    let again = Place::parse(&place.to_string()).expect("what a place shows is absolute");
    assert_eq!((&again, again.to_string()), (&place, place.to_string()));
    assert_eq!(Place::parse(place.as_str()).as_ref(), Some(&place));
    assert!(place.is_at_or_below(&place.parent()), "{place} is not below {}", place.parent());

    let file = place.join("f");
    assert_eq!((file.below(&place), file.name(), file.parent()), (Some("f"), "f", place.clone()));
    assert_eq!(Place::parse(&file.to_string()), Some(file));
    if let Some(folder) = Place::parse(other) {
        assert_eq!(place.overlaps(&folder), folder.overlaps(&place));
        assert!(place.below(&folder).is_none_or(|rest| folder.join(rest) == place && folder.below(&place).is_none()));
    }
}

fn check_sql_uri(uri: &str, password: &str) {
    let without = fuzzing::sql_server(uri, &Default::default());
    if let Some(url) = fuzzing::sql_server(uri, &[("jdbc.password".into(), password.into())].into()) {
        assert_eq!(percent_decode_str(url.password().unwrap_or_default()).decode_utf8().unwrap(), password);
        assert_eq!(Some(url.host_str()), without.as_ref().map(|url| url.host_str()));
    }
}

fn check_redaction(password: &str, tail: &str) {
    assert!(!text::printable(password).contains(char::is_control));
    if tail.contains(SECRET) {
        return;
    }
    let secret = format!("{SECRET}{password}{SECRET}");
    let in_login = format!("postgresql://me:{secret}@db/{tail}");
    let in_query = format!("jdbc:mysql://db/{}?password={}&{tail}", tail.replace('?', ""), secret.replace('&', ""));
    for uri in [in_login, in_query] {
        assert!(!text::redact_uri(&uri).contains(SECRET), "{uri} is shown as {}", text::redact_uri(&uri));
    }
}
