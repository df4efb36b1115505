//! Writes `docs/settings-reference.md`, and fails if the page in the repository differs.

use std::fmt::Write;

use crate::action::table::ROWS;
use crate::duration::{MILLISECOND, MINUTE};
use crate::names::{SHARED, Setting};
use crate::value::Kind;

const REFRESH: &str = "UPDATE_DOCS=1 cargo test --workspace --lib reference";

fn table<'a>(page: &mut String, title: &str, intro: &str, settings: impl Iterator<Item = &'a &'a Setting>) {
    write!(page, "\n## {title}\n\n{intro}\n\n| Setting | Default | Meaning |\n|---|---|---|\n").unwrap();
    for setting in settings {
        let default = if setting.default.is_empty() { "none".to_owned() } else { format!("`{}`", setting.default) };
        let form = match setting.kind {
            Kind::Span(Some(MINUTE)) | Kind::SignedSpan(MINUTE) => " A bare number is minutes.".to_owned(),
            Kind::Span(Some(MILLISECOND)) | Kind::SignedSpan(MILLISECOND) | Kind::Retention => {
                " A bare number is milliseconds.".to_owned()
            }
            Kind::Choice(choices) => format!(" One of `{}`.", choices.join("`, `")),
            Kind::Choices(choices) => format!(" Any of `{}`.", choices.join("`, `")),
            _ => String::new(),
        };
        writeln!(page, "| `{}` | {default} | {}{form} |", setting.name, setting.about.trim()).unwrap();
    }
}

fn page() -> String {
    let mut page = format!(
        "# Settings reference\n\n<!-- Generated from the code. To refresh it, run: {REFRESH} -->\n\n\
         This page lists every setting. [Settings](settings.md) explains where to set them, and how to write a \
         duration.\n"
    );
    for row in ROWS.iter().filter(|row| !row.settings.is_empty()) {
        table(&mut page, row.name, &format!("This action {}.", row.facts.effect), row.settings.iter());
    }
    let shared = |is_operator_only, is_catalog_wide| {
        SHARED
            .iter()
            .filter(move |one| (one.is_operator_only(), one.is_catalog_wide()) == (is_operator_only, is_catalog_wide))
    };
    table(&mut page, "All actions", "These can be set anywhere.", shared(false, false));
    let intro = "Set these on a run, a policy or a catalog. A table's properties are ignored for them.";
    table(&mut page, "Guards and storage", intro, shared(true, false));
    table(
        &mut page,
        "Whole catalogs",
        "Set these on a catalog, or in the policy for a whole catalog.",
        shared(true, true),
    );
    page
}

#[test]
fn the_reference_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings-reference.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page(), "the settings reference is out of date; run {REFRESH}");
}
