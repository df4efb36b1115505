//! Makes the database say what a `--config` file says. What was added by hand stays.

use std::collections::{BTreeMap, BTreeSet};

use icesweep_proto::v1::Catalog;
use icesweep_runtime::text::redact_uri;
use icesweep_settings::Properties;
use sea_orm::{ColumnTrait, EntityTrait, Iterable, QueryFilter};

use crate::db::entity::{catalog, policy};
use crate::db::pool::Db;
use crate::db::queries;
use crate::db::write::upsert;
use crate::error::Result;
use crate::inventory::catalogs;
use crate::model::policy::Target;
use crate::scheduler::policies;

#[derive(Debug, Default)]
pub(crate) struct Declared {
    pub catalogs: Vec<Catalog>,
    pub policies: BTreeMap<Target, Properties>,
}

/// What tells one catalog from another. A password does not.
fn address_of(catalog: &Catalog) -> (&str, String, &str) {
    (&catalog.r#type, redact_uri(&catalog.uri), &catalog.warehouse)
}

/// All or nothing.
pub(crate) async fn apply(db: &Db, declared: &Declared) -> Result<()> {
    let txn = db.begin().await?;
    let mut changed = BTreeSet::new();
    let mut stored = catalog::Entity::find().all(&txn).await?;
    // In the order in which a claim locks them.
    for new in declared.catalogs.iter().map(|new| (&new.name, new)).collect::<BTreeMap<_, _>>().into_values() {
        let old = stored.extract_if(.., |old| old.name.eq_ignore_ascii_case(&new.name)).next();
        // Its tables are recorded under the name as it was first spelled.
        let new = Catalog { name: old.as_ref().map_or(&new.name, |old| &old.name).clone(), ..new.clone() };
        // Pointed at another catalog, it would take all the tables of the old one for dropped.
        if old.as_ref().is_some_and(|old| address_of(&catalogs::with_secrets(old)) != address_of(&new)) {
            catalogs::forget_discoveries(&txn, &new.name).await?;
        }
        if old.is_none_or(|old| !old.declared || catalogs::with_secrets(&old) != new) {
            changed.insert(Target::new((&new.name, "", "")));
            let row = catalog::Model { confirmed: true, declared: true, ..catalogs::row_of(&new) };
            upsert::<catalog::Entity>(&txn, [row], catalog::Column::iter().skip(1)).await?;
        }
    }
    for left_out in stored.iter().filter(|old| old.declared) {
        catalogs::remove_in(&txn, &left_out.name).await?;
    }

    let stored = policy::Entity::find().filter(policy::Column::Declared.eq(true)).all(&txn).await?;
    let mut stored: BTreeMap<Target, policy::Model> = stored.into_iter().map(|row| (row.target(), row)).collect();
    for (target, settings) in &declared.policies {
        let row = queries::policies::row_of(target, settings, true);
        if stored.remove(target).as_ref() != Some(&row) {
            upsert::<policy::Entity>(&txn, [row], [policy::Column::Settings, policy::Column::Declared]).await?;
            changed.insert(target.clone());
        }
    }
    for left_out in stored.into_keys() {
        policy::Entity::delete_by_id(queries::policies::key_of(&left_out)).exec(&txn).await?;
        changed.insert(left_out);
    }
    txn.commit().await?;

    // One pass over a catalog does for all its namespaces.
    let widen = |target: Target| if target.table.is_empty() { Target::new((&target.catalog, "", "")) } else { target };
    for target in changed.into_iter().map(widen).collect::<BTreeSet<_>>() {
        policies::realign(db, &target).await?;
    }
    Ok(())
}
