//! Settings for a catalog, a namespace or a table. They go by name, so they outlast a catalog's removal.

use icesweep_settings::{Properties, quote};
use sea_orm::EntityTrait;

use crate::db::clock;
use crate::db::entity::policy;
use crate::db::pool::Db;
use crate::db::queries::{self, catalogs, search, tables};
use crate::db::write::upsert;
use crate::error::{Error, Result};
use crate::model::names::names_fit;
use crate::model::policy::{Policy, Target};
use crate::scheduler::schedules;

const TABLES_AT_ONCE: u64 = 200;

/// By its spelling alone: `lake.a.b` is a table, and `lake.a` a namespace.
pub(crate) fn parse_target(text: &str) -> Result<Target> {
    let text = text.trim();
    let stem = text.strip_suffix(".*").unwrap_or(text);
    let (catalog, rest) = stem.split_once('.').unwrap_or((stem, ""));
    let (namespace, table) = rest.rsplit_once('.').filter(|_| stem == text).unwrap_or((rest, ""));
    if !names_fit(namespace, table) {
        return Err(Error::Invalid("a namespace must be at most 128 characters, and a table's name 256".to_owned()));
    }
    if stem.contains(['*', '\0']) || catalog.contains('/') || stem.split('.').any(str::is_empty) {
        return Err(Error::Invalid(format!(
            "{} is not a policy's target; expected catalog, catalog.namespace.* or catalog.namespace.table",
            quote(text)
        )));
    }
    Ok(Target::new((catalog, namespace, table)))
}

/// Returns the policy as it then is. One that has no settings left is removed.
pub(crate) async fn edit(
    db: &Db,
    target: &Target,
    may_edit_declared: bool,
    edit: impl FnOnce(&mut Properties),
) -> Result<Policy> {
    let txn = db.begin().await?;
    // This locks the row, whether or not it existed.
    upsert::<policy::Entity>(&txn, [queries::policies::row_of(target, &Properties::new(), false)], []).await?;
    let mut policy =
        policy::Entity::find_by_id(queries::policies::key_of(target)).one(&txn).await?.unwrap_or_default().policy();
    if policy.declared && !may_edit_declared {
        return Err(Error::Precondition(format!("policy {target} comes from the --config file; change it there")));
    }
    edit(&mut policy.settings);
    let row = queries::policies::row_of(target, &policy.settings, false);
    if policy.settings.is_empty() {
        policy::Entity::delete_by_id(queries::policies::key_of(target)).exec(&txn).await?;
    } else {
        upsert::<policy::Entity>(&txn, [row.clone()], [policy::Column::Settings, policy::Column::Declared]).await?;
    }
    txn.commit().await?;
    realign(db, target).await.map(|()| row.policy())
}

/// Brings the schedules of a target's tables into line. If this is cut short, the next discovery finishes it.
pub(crate) async fn realign(db: &Db, target: &Target) -> Result<()> {
    let Some(catalog) = catalogs::find(db, &target.catalog).await? else { return Ok(()) };
    let mut after_id = i64::MIN;
    loop {
        let mut page = match target.table.is_empty() {
            true => search::tables_after(db, Some(&catalog.name), after_id, TABLES_AT_ONCE).await?,
            false => {
                Vec::from_iter(tables::find_at(&db.pool, (&catalog.name, &target.namespace, &target.table)).await?)
            }
        };
        let next = page.last().filter(|_| page.len() as u64 == TABLES_AT_ONCE).map(|last| last.id());
        page.retain(|table| target.covers(&table.identifier.db_name, &table.identifier.table_name));
        let txn = db.begin().await?;
        schedules::align(&txn, &page, clock::now(&txn).await?).await?;
        txn.commit().await?;
        match next {
            Some(id) => after_id = id,
            None => return Ok(()),
        }
    }
}
