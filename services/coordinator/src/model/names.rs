//! How tables are named and told apart.

use icesweep_settings::StoreKind;

/// The `catalog_name` of tables that are known by their paths. No catalog can have this name.
pub(crate) const PATH_CATALOG: &str = "_path";
const MAX_NAMESPACE_CHARS: usize = 128;
pub(crate) const MAX_NAME_CHARS: usize = 256;

/// A catalog, a namespace and a table. The last one or two may be empty.
pub(crate) type Address<'a> = (&'a str, &'a str, &'a str);

pub(crate) fn full_name(catalog: &str, namespace: &str, table: &str) -> String {
    [catalog, namespace, table].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
}

pub(crate) fn names_fit(namespace: &str, table: &str) -> bool {
    let fits = |name: &str, limit: usize| name.chars().count() <= limit && !name.contains('\0');
    fits(namespace, MAX_NAMESPACE_CHARS) && fits(table, MAX_NAME_CHARS)
}

/// A hash of a table's UUID and location. What is stored under it follows a rename, and never passes to a namesake.
pub(crate) fn table_key(uuid: &str, location: &str) -> String {
    icesweep_settings::digest(&format!("{uuid} {location}"))
}

/// The path in its plainest spelling, so that one folder gets one row.
pub(crate) fn as_path(text: &str) -> Option<String> {
    let after = |prefix: &str| {
        text.split_at_checked(prefix.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(prefix))
            .map(|(_, rest)| rest)
    };
    let local = ["file://localhost/", "file:///", "/"].into_iter().find_map(after);
    if let Some(path) = local.or_else(|| after("file:/").filter(|rest| !rest.starts_with('/'))) {
        return Some(format!(
            "/{}",
            path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
        ));
    }
    let (scheme, rest) =
        text.split_once("://").filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric()))?;
    // A path is shown and logged, so it may hold no password.
    if rest.split('/').next()?.rsplit_once('@').is_some_and(|(login, _)| login.contains(':')) {
        return None;
    }
    let scheme = scheme.to_ascii_lowercase();
    // Stored names depend on this, so the other stores keep the scheme that was typed.
    let scheme = if StoreKind::of_scheme(&scheme) == Some(StoreKind::S3) { StoreKind::S3.scheme() } else { &scheme };
    Some(format!("{scheme}://{}", rest.trim_end_matches('/')))
}
