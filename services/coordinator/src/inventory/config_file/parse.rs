//! Reads `[catalogs.NAME]` and `[policies."TARGET"]`. The file may hold secrets, so no mistake quotes its line.

use std::collections::BTreeMap;

use icesweep_proto::v1::Catalog;
use icesweep_settings::{Properties, SettingError, check_catalog_properties, check_policy, quote};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::Result;
use crate::inventory::catalog_check;
use crate::inventory::config_file::declared::Declared;
use crate::model::policy::Target;
use crate::scheduler::policies::parse_target;

pub(crate) struct Mistake {
    pub offset: usize,
    pub problem: String,
}

/// A key, where it stands, and its value.
struct Item<'a> {
    key: String,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Item<'a> {
    fn mistake(&self, problem: impl ToString) -> Mistake {
        Mistake { offset: self.offset, problem: problem.to_string() }
    }

    fn children(&self) -> Result<Vec<Item<'a>>, Mistake> {
        let DeValue::Table(table) = self.value else {
            return Err(self.mistake(format!("{} must be a table", quote(&self.key))));
        };
        Ok(items(table))
    }

    /// `a.b = 1` and `"a.b" = 1` are the same setting.
    fn leaves(&self) -> Result<Vec<Item<'a>>, Mistake> {
        let mut leaves = Vec::new();
        for child in self.children()? {
            if matches!(child.value, DeValue::Table(_)) {
                leaves.extend(
                    child.leaves()?.into_iter().map(|leaf| Item { key: format!("{}.{}", child.key, leaf.key), ..leaf }),
                );
            } else {
                leaves.push(child);
            }
        }
        leaves.sort_by_key(|leaf| leaf.offset);
        Ok(leaves)
    }

    fn text(&self) -> Result<String, Mistake> {
        text_of(self.value).ok_or_else(|| {
            self.mistake(format!("{} must be a string, a whole number, a boolean or a list", quote(&self.key)))
        })
    }

    /// Adds its leaves to `all`, each as `check` returns it.
    fn collect(
        &self,
        all: &mut Properties,
        check: impl Fn(Properties) -> Result<Properties, SettingError>,
    ) -> Result<(), Mistake> {
        for leaf in self.leaves()? {
            for (name, value) in
                check(Properties::from([(leaf.key.clone(), leaf.text()?)])).map_err(|error| leaf.mistake(error))?
            {
                if all.insert(name.clone(), value.clone()).is_some_and(|earlier| earlier != value) {
                    return Err(leaf.mistake(format!("{} is given two different values", quote(&name))));
                }
            }
        }
        Ok(())
    }
}

fn items<'a>(table: &'a DeTable<'a>) -> Vec<Item<'a>> {
    let items = table.iter().map(|(key, value)| Item {
        key: key.get_ref().trim().to_owned(),
        offset: key.span().start,
        value: value.get_ref(),
    });
    let mut items: Vec<Item<'a>> = items.collect();
    items.sort_by_key(|item| item.offset);
    items
}

fn text_of(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Integer(number) => Some(i64::from_str_radix(number.as_str(), number.radix()).ok()?.to_string()),
        DeValue::Array(items) => {
            Some(items.iter().map(Spanned::get_ref).map(text_of).collect::<Option<Vec<_>>>()?.join(","))
        }
        _ => None,
    }
}

/// A policy may also be for one of the `other_catalogs`. It may replace one set `by_hand`, if it leaves no setting out.
pub(super) fn parse(
    text: &str,
    other_catalogs: &[String],
    by_hand: &BTreeMap<Target, Properties>,
) -> Result<Declared, Mistake> {
    let root = DeTable::parse(text).map_err(|error| Mistake {
        offset: error.span().unwrap_or_default().start,
        problem: error.message().to_owned(),
    })?;
    let (mut declared, mut policies) = (Declared::default(), Vec::new());
    for section in items(root.get_ref()) {
        match section.key.to_ascii_lowercase().as_str() {
            "policies" => policies.extend(section.children()?),
            "catalogs" => {
                for item in section.children()? {
                    if declared.catalogs.iter().any(|earlier| earlier.name.eq_ignore_ascii_case(&item.key)) {
                        return Err(item.mistake(format!("catalog {} is declared twice", quote(&item.key))));
                    }
                    declared.catalogs.push(catalog(&item)?);
                }
            }
            _ => {
                return Err(
                    section.mistake(format!("unknown section {}; expected catalogs or policies", quote(&section.key)))
                );
            }
        }
    }
    for item in policies {
        let target = parse_target(&item.key).map_err(|error| item.mistake(error))?;
        let mut names = declared.catalogs.iter().map(|catalog| &catalog.name).chain(other_catalogs);
        if !names.any(|name| name.eq_ignore_ascii_case(&target.catalog)) {
            return Err(item.mistake(format!("there is no catalog {}", quote(&target.catalog))));
        }
        let is_catalog = target.is_catalog();
        let settings = declared.policies.entry(target.clone()).or_default();
        item.collect(settings, |setting| check_policy(&setting, is_catalog))?;
        let mut earlier = by_hand.get(&target).into_iter().flat_map(Properties::keys);
        if let Some(lost) = earlier.find(|name| !settings.contains_key(*name)) {
            return Err(item.mistake(format!(
                "policy {target} has {lost} from `policy set`, which would be lost; add it here, or unset it"
            )));
        }
    }
    declared.policies.retain(|_, settings| !settings.is_empty());
    Ok(declared)
}

fn catalog(item: &Item<'_>) -> Result<Catalog, Mistake> {
    let mut catalog = Catalog { name: item.key.clone(), ..Default::default() };
    let mut type_offset = item.offset;
    for field in item.children()? {
        match field.key.to_ascii_lowercase().as_str() {
            "type" => (catalog.r#type, type_offset) = (field.text()?, field.offset),
            "uri" => catalog.uri = field.text()?,
            "warehouse" => catalog.warehouse = field.text()?,
            "properties" => {
                field.collect(&mut catalog.properties, |one| check_catalog_properties(&one).map(|()| one))?
            }
            _ => {
                return Err(field.mistake(format!(
                    "unknown key {}; expected type, uri, warehouse or properties",
                    quote(&field.key)
                )));
            }
        }
    }
    catalog_check::checked(catalog).map_err(|error| {
        let problem = error.to_string();
        Mistake { offset: if problem.starts_with("catalog type") { type_offset } else { item.offset }, problem }
    })
}
