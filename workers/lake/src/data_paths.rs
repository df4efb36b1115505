//! Where a table's properties send new data and delete files.

use url::form_urlencoded::byte_serialize;

use crate::Table;
use crate::table::DATA_PATH_PROPERTIES;

/// File systems take no longer name.
const LONGEST_NAME: usize = 255;

pub struct DataPaths {
    /// As the table's writers spell it.
    folder: String,
    /// Set if files are spread over random prefixes. It is what follows the prefix, to tell tables in one folder apart.
    context: Option<String>,
    has_partition_folders: bool,
}

impl Table {
    /// `None` if a class of the user's decides.
    pub fn data_paths(&self) -> Option<DataPaths> {
        let flag = |name| self.property(name).map(|text| text.eq_ignore_ascii_case("true"));
        let is_spread = flag("write.object-storage.enabled") == Some(true);
        let names = DATA_PATH_PROPERTIES.iter().filter(|name| is_spread || **name != "write.object-storage.path");
        let location = self.metadata.location.trim_end_matches('/');
        let given = names.into_iter().find_map(|name| self.property(name));
        let folder = given.map_or_else(|| format!("{location}/data"), |folder| folder.trim_end_matches('/').to_owned());
        let mut context: Vec<&str> =
            location.rsplit('/').take(if folder.starts_with(location) { 0 } else { 2 }).collect();
        context.reverse();
        self.property("write.location-provider.impl").is_none().then(|| DataPaths {
            folder,
            context: is_spread
                .then(|| context.iter().filter(|name| !name.is_empty()).map(|name| format!("{name}/")).collect()),
            has_partition_folders: !is_spread || flag("write.object-storage.partitioned-paths") != Some(false),
        })
    }
}

impl DataPaths {
    /// `partition` has each field's name and value.
    pub fn path(&self, partition: &[(String, String)], name: &str) -> String {
        let encode = |text: &String| byte_serialize(text.as_bytes()).collect::<String>();
        let mut folders = String::new();
        for (field, value) in partition.iter().filter(|_| self.has_partition_folders) {
            folders.extend(format!("{}={}", encode(field), encode(value)).chars().take(LONGEST_NAME).chain(['/']));
        }
        let Some(context) = &self.context else { return format!("{}/{folders}{name}", self.folder) };
        let [a, b, c, d] = rand::random::<[u8; 4]>();
        let joint = if self.has_partition_folders || !context.is_empty() { '/' } else { '-' };
        format!("{}/{:04b}/{:04b}/{:04b}/{d:08b}{joint}{context}{folders}{name}", self.folder, a >> 4, b >> 4, c >> 4)
    }
}
