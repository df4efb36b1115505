//! `${env:NAME}` and `${file:PATH}` in a catalog's URI and properties: secrets that only workers have.
//!
//! Whoever adds a catalog also picks the server that gets them, so a worker gives out only what it was told it may.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use icesweep_settings::quote;

use super::CatalogConfig;
use crate::net::encode;
use crate::properties::misconfigured;

const MAX_SECRET_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct SecretSources {
    /// Empty if no variable may be read.
    pub env_prefix: String,
    pub folder: Option<PathBuf>,
}

impl SecretSources {
    pub(super) fn resolve(&self, config: &CatalogConfig) -> io::Result<CatalogConfig> {
        let mut resolved = config.clone();
        resolved.uri = self.expand(&config.uri, true)?;
        for value in resolved.properties.values_mut() {
            *value = self.expand(value, false)?;
        }
        Ok(resolved)
    }

    fn expand(&self, text: &str, is_uri: bool) -> io::Result<String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some(start) = ["${env:", "${file:"].iter().filter_map(|opening| rest.find(opening)).min() {
            let (reference, after) = rest[start + 2..]
                .split_once('}')
                .ok_or_else(|| misconfigured("a reference to a secret lacks its }"))?;
            let secret = match reference.split_once(':').unwrap_or_default() {
                ("env", name) => self.variable(name.trim())?,
                (_, path) => self.file(Path::new(path.trim()))?,
            };
            let secret = secret.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            expanded.push_str(&rest[..start]);
            // A password inside a URI may hold any character, but a reference may also be the whole URI.
            expanded.push_str(&if is_uri && !expanded.is_empty() { encode(secret) } else { secret.to_owned() });
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn variable(&self, name: &str) -> io::Result<String> {
        if self.env_prefix.is_empty() || !name.starts_with(&self.env_prefix) {
            let (name, prefix) = (quote(name), quote(&self.env_prefix));
            return Err(misconfigured(format!(
                "the variable {name} is outside this worker's --secret-env-prefix, {prefix}"
            )));
        }
        std::env::var(name).map_err(|_| misconfigured(format!("this worker has no variable {}", quote(name))))
    }

    fn file(&self, path: &Path) -> io::Result<String> {
        // One answer for both, so that it does not tell which files exist elsewhere.
        let refused = || misconfigured(format!("there is no file {path:?} inside this worker's --secret-dir"));
        let folder = self.folder.as_ref().and_then(|folder| folder.canonicalize().ok()).ok_or_else(refused)?;
        let file = folder.join(path).canonicalize().ok().filter(|file| file.starts_with(&folder) && file.is_file());
        let mut secret = String::new();
        let read = std::fs::File::open(file.ok_or_else(refused)?)
            .and_then(|file| file.take(MAX_SECRET_BYTES + 1).read_to_string(&mut secret));
        match read {
            Ok(length) if length as u64 <= MAX_SECRET_BYTES => Ok(secret),
            Ok(_) => Err(misconfigured(format!("the secret {path:?} is larger than the limit of 1 MiB"))),
            Err(error) => Err(misconfigured(format!("could not read the secret {path:?}: {error}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_inside_the_folder_are_given_out() {
        let root = tempfile::tempdir().unwrap();
        let (folder, outside) = (root.path().join("secrets"), root.path().join("secrets-2"));
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("db"), "\u{feff}p@ss/\r\n").unwrap();
        std::fs::write(&outside, "private").unwrap();
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        let sources = SecretSources { folder: Some(folder.clone()), ..Default::default() };

        assert_eq!(sources.expand("me:${file:db}@db/${x}", true).unwrap(), "me:p%40ss%2F@db/${x}");
        assert_eq!(sources.expand(&format!("${{file:{}/db}}", folder.display()), true).unwrap(), "p@ss/");
        for path in ["../secrets-2", "link", outside.to_str().unwrap(), "absent", ""] {
            assert!(sources.expand(&format!("${{file:{path}}}"), false).is_err(), "{path}");
        }
        assert!(SecretSources::default().expand("${file:db}", false).is_err());
    }

    #[test]
    fn only_variables_with_the_prefix_are_given_out() {
        let expand =
            |prefix: &str| SecretSources { env_prefix: prefix.into(), folder: None }.expand("${env:PATH}", false);
        assert_eq!(expand("PA").unwrap(), std::env::var("PATH").unwrap());
        assert!(expand("LAKE_").is_err() && expand("").is_err());
    }
}
