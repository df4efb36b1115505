//! The signs that a table or a file belongs to someone besides Iceberg. No other code knows them.
//!
//! Delta, Hudi and Paimon can publish their tables as Iceberg metadata. Their own logs then name files that the
//! Iceberg side has let go. Nessie serves one branch's view of a table whose other branches hold more.

use std::fmt;

use icesweep_lake::storage::{Child, Disposal};
use icesweep_lake::{self as lake, Place, Table};
use icesweep_settings::{Action, Settings, names};

use crate::{Job, Result};

struct Format {
    /// As `safety.former-owners` spells it.
    key: &'static str,
    name: &'static str,
    /// Any one of these, as a table property or in the current snapshot's summary.
    marks: &'static [&'static str],
    /// All of these, in the table's location. Hidden ones are also looked for among its data.
    folders: &'static [&'static str],
    /// What the path of one of its files holds, if it is a table of its own inside this one.
    nested: &'static str,
    advice: &'static str,
    /// False if it only needs the files to stay.
    minds_commits: bool,
}

const FORMATS: [Format; 5] = [
    Format {
        key: "delta",
        name: "Delta Lake",
        marks: &["delta-version"],
        folders: &["_delta_log"],
        nested: "/_delta_log/",
        advice: "clean it with Delta's VACUUM",
        minds_commits: true,
    },
    Format {
        key: "hudi",
        name: "Apache Hudi",
        marks: &[],
        folders: &[".hoodie"],
        nested: "/.hoodie/",
        advice: "leave it to Hudi's cleaner",
        minds_commits: true,
    },
    Format {
        key: "paimon",
        name: "Apache Paimon",
        marks: &["paimon-commit-identity"],
        folders: &["snapshot", "schema"],
        nested: "/schema/schema-",
        advice: "clean it with Paimon's own procedures",
        minds_commits: true,
    },
    Format {
        key: "xtable",
        name: "Apache XTable",
        marks: &["XTABLE_METADATA", "ONETABLE_LAST_INSTANT_SYNCED"],
        folders: &[],
        nested: "",
        advice: "clean the table that it mirrors",
        minds_commits: true,
    },
    Format {
        key: "nessie",
        name: "Nessie",
        marks: &["nessie.commit.id"],
        folders: &[],
        nested: "",
        advice: NESSIE_ADVICE,
        minds_commits: false,
    },
];
const NESSIE_ADVICE: &str = "only Nessie GC can tell which files its other branches need";
const NESSIE_CATALOG: &str = "nessie.is-nessie-catalog";
const BIGQUERY_FILE: &str = "v0.metadata.json";
const BIGQUERY_MARK: &str = "\"bigquery-table-id\"";
/// Where Spark's `rewrite_table_path` leaves what is yet to be copied to the table's new home.
const STAGING: &str = "/copy-table-staging-";

/// Someone else who decides what becomes of a table's files. It displays as the reason to skip.
pub(crate) struct Owner {
    reason: String,
    minds_commits: bool,
}

impl Owner {
    pub(crate) fn forbids(&self, action: Action) -> bool {
        self.minds_commits || action.deletes_files()
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

impl Format {
    fn way_out(&self) -> String {
        format!("if {} no longer uses it, set {}={}", self.name, names::FORMER_OWNERS.name, self.key)
    }

    fn owner(&self, sign: &str) -> Owner {
        let reason = format!(
            "{sign} shows that {} has a claim on this table; {}, or {}",
            self.name,
            self.advice,
            self.way_out()
        );
        Owner { reason, minds_commits: self.minds_commits }
    }

    fn mark_on(&self, table: &Table) -> Option<Owner> {
        let metadata = &table.metadata;
        let current = metadata.snapshots.iter().find(|one| Some(one.snapshot_id) == metadata.current_snapshot_id);
        let is_set = |mark: &&&str| {
            metadata.properties.contains_key(**mark)
                || current.is_some_and(|current| current.summary.contains_key(**mark))
        };
        self.marks.iter().find(is_set).map(|mark| self.owner(&format!("the property {mark}")))
    }

    async fn folder_in(&self, job: &Job, table: &Table, children: &[Child]) -> Result<Option<Owner>> {
        let Some(first) = self.folders.first() else { return Ok(None) };
        if self.folders.iter().all(|name| children.iter().any(|child| child.name == *name)) {
            return Ok(Some(self.owner(&format!("{}/", table.location.join(first)))));
        }
        // XTable puts the log beside the data files.
        for folder in table.data_folders().iter().filter(|_| is_log_folder(first)).map(|data| data.join(first)) {
            if or_none_if_unreachable(job.storage.has_folder(&folder).await)? == Some(true) {
                return Ok(Some(self.owner(&format!("{folder}/"))));
            }
        }
        Ok(None)
    }
}

/// Nothing can be deleted in a store that icesweep cannot reach at all.
fn or_none_if_unreachable<T>(outcome: lake::Result<T>) -> lake::Result<Option<T>> {
    match outcome {
        Err(lake::Error::Storage { operation: "reach", .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn present_formats(settings: &Settings) -> Result<impl Iterator<Item = &'static Format> + use<>> {
    let former = settings.list(&names::FORMER_OWNERS)?;
    Ok(FORMATS.iter().filter(move |format| !former.iter().any(|key| key == format.key)))
}

/// The owner that the metadata alone shows.
pub(crate) fn marked(job: &Job, table: &Table) -> Result<Option<Owner>> {
    Ok(present_formats(&job.settings(table))?.find_map(|format| format.mark_on(table)))
}

/// The table's other owner, if it has one, and what its location holds.
pub(super) async fn find(job: &Job, table: &Table) -> Result<(Option<Owner>, Vec<Child>)> {
    let children = job.storage.children(&table.location).await?.unwrap_or_default();
    for format in present_formats(&job.settings(table))? {
        let owner = match format.mark_on(table) {
            None => format.folder_in(job, table, &children).await?,
            marked => marked,
        };
        if owner.is_some() {
            return Ok((owner, children));
        }
    }
    if is_bigquerys(table).await? {
        let reason =
            format!("its {BIGQUERY_FILE} shows that BigQuery manages this table, and it collects its own garbage");
        return Ok((Some(Owner { reason, minds_commits: true }), children));
    }
    let reason = if job.catalog.served_property(NESSIE_CATALOG).is_some_and(|flag| flag.eq_ignore_ascii_case("true")) {
        Some(format!("the catalog is Nessie, and {NESSIE_ADVICE}"))
    } else {
        (job.storage.disposal(&table.location).await? == Disposal::Forbidden).then(|| {
            "s3.delete-enabled is false; set s3.delete.tags.NAME too, and files are tagged for a lifecycle rule"
                .to_owned()
        })
    };
    Ok((reason.map(|reason| Owner { reason, minds_commits: false }), children))
}

/// BigQuery keeps no metadata log, which spares most tables the read.
async fn is_bigquerys(table: &Table) -> Result<bool> {
    if !table.metadata.metadata_log.is_empty() {
        return Ok(false);
    }
    match table.storage.read_start(&table.metadata_file.parent().join(BIGQUERY_FILE), 8_192).await {
        Err(error) if error.missing_file().is_some() => Ok(false),
        start => Ok(String::from_utf8_lossy(&start?).contains(BIGQUERY_MARK)),
    }
}

/// True for a hidden folder that a sweep must look into all the same, since it shows another table.
pub(crate) fn is_log_folder(name: &str) -> bool {
    name.starts_with(['.', '_']) && FORMATS.iter().any(|format| format.folders.contains(&name))
}

pub(crate) fn is_in_log_folder(file: &Place) -> bool {
    // Searching is much faster than splitting, and few paths have any hidden name.
    (file.as_str().contains("/.") || file.as_str().contains("/_")) && file.as_str().split('/').any(is_log_folder)
}

/// Splits a path around `sign`. The names of the folders above the table say nothing about its files.
fn split_at_sign<'a>(table: &Table, file: &'a Place, sign: &str) -> Option<(&'a str, &'a str)> {
    // Searching is much faster than splitting, and few paths have any sign.
    let path = Some(file.as_str()).filter(|path| !sign.is_empty() && path.contains(sign))?;
    let start = file.below(&table.location).map_or(0, |below| path.len() - below.len() - 1);
    Some(path.split_at(start + path[start..].find(sign)?))
}

/// The reason to refuse a sweep, if this file shows a table of another format inside the swept folders.
pub(super) fn nested_table(table: &Table, file: &Place, settings: &Settings) -> Result<Option<String>> {
    for format in &FORMATS {
        let Some((root, _)) = split_at_sign(table, file, format.nested) else { continue };
        // A former owner explains only the table's own signs. Another table of that format may be alive.
        let is_own = table.data_folders().iter().chain([&table.location]).any(|own| own.as_str() == root);
        if !is_own || present_formats(settings)?.any(|present| present.key == format.key) {
            return Ok(Some(format!(
                "{root} is a table of {} inside this one's folders; move it, or remove it if nothing uses it",
                format.name
            )));
        }
    }
    Ok(None)
}

pub(crate) fn staging_folder<'a>(table: &Table, file: &'a Place) -> Option<&'a str> {
    let (above, from_sign) = split_at_sign(table, file, STAGING)?;
    Some(&file.as_str()[..above.len() + 1 + from_sign[1..].find('/')?])
}

/// For a file in a metadata folder whose name is not one that Iceberg gives.
pub(super) fn looks_like_metadata(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains(".json") || name.contains(".metadata") || name.starts_with("version-hint")
}
