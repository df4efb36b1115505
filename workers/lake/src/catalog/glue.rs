//! The AWS Glue Data Catalog. A commit is an `UpdateTable` that names the `VersionId` which it read.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use async_trait::async_trait;
use http::Method;
use serde_json::{Value, json};

use super::pointers::{Pointers, iceberg_pointer};
use super::{CatalogConfig, Commit, Listing};
use crate::net::aws::AwsSigner;
use crate::net::{Call, Reply, Sender, endpoint};
use crate::properties::{Lookup, misconfigured};
use crate::{Error, RequestKind, Result, Table, TableName};

/// An update replaces the whole table, and refuses the fields that only Glue sets.
const INPUT_FIELDS: [&str; 13] = [
    "Name",
    "Description",
    "Owner",
    "LastAccessTime",
    "LastAnalyzedTime",
    "Retention",
    "StorageDescriptor",
    "PartitionKeys",
    "ViewOriginalText",
    "ViewExpandedText",
    "TableType",
    "Parameters",
    "TargetTable",
];

/// A Java writer that has this property takes a lock elsewhere, and sends no `VersionId`.
const LOCK_MANAGER: &str = "lock-impl";

pub(super) struct Glue {
    name: String,
    url: String,
    catalog_id: Option<String>,
    skips_archive: bool,
    has_lock_manager: bool,
    sender: Sender,
}

impl Glue {
    pub(super) fn new(config: &CatalogConfig) -> io::Result<Self> {
        let properties = &config.properties;
        let signer = Arc::new(AwsSigner::new("glue", "glue", properties)?);
        let address = (Some(config.uri.clone()).filter(|uri| !uri.is_empty()))
            .or_else(|| properties.or_env(&["glue.endpoint"], &["AWS_ENDPOINT_URL_GLUE", "AWS_ENDPOINT_URL"]));
        Ok(Glue {
            name: config.name.clone(),
            url: endpoint("glue.endpoint", &address.unwrap_or_else(|| signer.public_endpoint()))? + "/",
            catalog_id: properties.first(&["glue.id"]).map(str::to_owned),
            skips_archive: properties.parsed("glue.skip-archive")?.unwrap_or(true),
            has_lock_manager: properties.first(&[LOCK_MANAGER]).is_some(),
            sender: Sender::new(signer, Arc::default(), properties)?,
        })
    }

    fn call(&self, operation: &str, mut request: Value) -> Call {
        if let Some(id) = &self.catalog_id {
            request["CatalogId"] = id.as_str().into();
        }
        let mut call = Call::new(RequestKind::Read, Method::POST, self.url.clone());
        call.is_passing = is_passing;
        call.header("x-amz-target", format!("AWSGlue.{operation}"))
            .body("application/x-amz-json-1.1", request.to_string())
    }

    async fn read(&self, operation: &str, request: Value) -> io::Result<Value> {
        let reply = self.sender.send(self.call(operation, request)).await?;
        if reply.is_success() { reply.json() } else { Err(refusal(&reply)) }
    }

    /// Takes the next page's `list`. `request` becomes `None` after the last.
    async fn page(&self, operation: &str, list: &str, request: &mut Option<Value>) -> io::Result<Option<Vec<Value>>> {
        let Some(mut sent) = request.take() else { return Ok(None) };
        let page = self.read(operation, sent.clone()).await?;
        if let Some(token) = page["NextToken"].as_str().filter(|token| !token.is_empty()) {
            if sent["NextToken"] == token {
                return Err(io::Error::other("it gives the same page again and again"));
            }
            sent["NextToken"] = token.into();
            *request = Some(sent);
        }
        page[list].as_array().cloned().map(Some).ok_or_else(|| io::Error::other(format!("its answer has no {list}")))
    }

    async fn list_database(&self, database: &str, listing: &Listing) -> io::Result<()> {
        let mut request = Some(json!({"DatabaseName": database}));
        while let Some(tables) = self.page("GetTables", "TableList", &mut request).await? {
            for table in &tables {
                if let Some((name, pointer)) = table["Name"].as_str().zip(pointer_of(table)) {
                    listing.table(database, name, pointer).await;
                }
            }
        }
        Ok(())
    }

    async fn table(&self, name: &TableName) -> Result<Option<Value>> {
        if name.namespace.is_empty() {
            return Ok(None);
        }
        match self.read("GetTable", json!({"DatabaseName": name.namespace, "Name": name.table})).await {
            // Glue matches names in any letter case, which would give one table many names.
            Ok(answer) => Ok(answer.get("Table").cloned().filter(|table| {
                table["Name"] == name.table && table["DatabaseName"].as_str().is_none_or(|own| own == name.namespace)
            })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::of_catalog(&self.name, "read")(error)),
        }
    }
}

#[async_trait]
impl Pointers for Glue {
    async fn list(&self, listing: &Listing) -> Result<()> {
        let failed = Error::of_catalog(&self.name, "list");
        let mut request = Some(json!({}));
        while let Some(databases) = self.page("GetDatabases", "DatabaseList", &mut request).await.map_err(&failed)? {
            // A resource link is a second name for what its owner cleans.
            let own = databases.iter().filter(|database| database["TargetDatabase"].is_null());
            for database in own.filter_map(|database| database["Name"].as_str()).collect::<Vec<_>>() {
                match self.list_database(database, listing).await {
                    Err(error) if error.kind() != ErrorKind::NotFound => listing.gap(database, failed(error)).await,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        Ok(self.table(name).await?.as_ref().and_then(pointer_of).map(str::to_owned))
    }

    fn check_can_swap(&self, table: &Table) -> Result<()> {
        if !self.has_lock_manager && table.metadata.properties.first(&[LOCK_MANAGER]).is_none() {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "{LOCK_MANAGER} is set on the {}, and a writer that uses a lock manager sends Glue no VersionId, so it could \
             overwrite this commit; take the property from every writer, and then from there",
            if self.has_lock_manager { "catalog" } else { "table" }
        )))
    }

    async fn swap(&self, base: &Table, next: &str) -> Result<Commit> {
        let failed = Error::of_catalog(&self.name, "commit to");
        let Some(table) = self.table(&base.name).await?.filter(|table| pointer_of(table) == Some(&base.pointer)) else {
            return Ok(Commit::Conflict);
        };
        let no_version =
            || failed(misconfigured("it gives the table no VersionId, so a commit could overwrite another"));
        let version = table["VersionId"].as_str().ok_or_else(no_version)?;
        let fields = INPUT_FIELDS.into_iter().filter(|field| !table[field].is_null());
        let mut input: Value = fields.map(|field| (field, table[field].clone())).collect();
        input["Parameters"]["metadata_location"] = next.into();
        input["Parameters"]["previous_metadata_location"] = base.pointer.as_str().into();
        let request = json!({
            "DatabaseName": base.name.namespace,
            "TableInput": input,
            "VersionId": version,
            "SkipArchive": self.skips_archive,
        });
        let mut call = self.call("UpdateTable", request);
        call.is_repeatable = false;
        match self.sender.send(call).await {
            Ok(reply) if reply.is_success() => Ok(Commit::Applied),
            Ok(reply) => match fault(&reply).0.as_str() {
                "ConcurrentModificationException" | "VersionMismatchException" | "ThrottlingException" => {
                    Ok(Commit::Conflict)
                }
                _ if reply.status >= 500 || is_passing(&reply) => Ok(Commit::Unknown(failed(refusal(&reply)))),
                _ => Err(failed(refusal(&reply))),
            },
            Err(error) => Ok(Commit::Unknown(failed(error))),
        }
    }
}

fn pointer_of(table: &Value) -> Option<&str> {
    let is_own_table = table["TableType"] != "VIRTUAL_VIEW" && table["TargetTable"].is_null();
    iceberg_pointer(|name| table["Parameters"][name].as_str()).filter(|_| is_own_table)
}

/// The error's type and message.
fn fault(reply: &Reply) -> (String, String) {
    let body = reply.json::<Value>().unwrap_or_default();
    let kind = body["__type"].as_str().or(reply.header("x-amzn-errortype")).unwrap_or_default();
    let kind = kind.split(':').next().and_then(|kind| kind.rsplit('#').next()).unwrap_or_default();
    (kind.to_owned(), body["Message"].as_str().or(body["message"].as_str()).unwrap_or_default().to_owned())
}

fn is_passing(reply: &Reply) -> bool {
    let kinds = ["ThrottlingException", "OperationTimeoutException", "InternalServiceException"];
    reply.is_passing() || (!reply.is_success() && kinds.contains(&fault(reply).0.as_str()))
}

fn refusal(reply: &Reply) -> io::Error {
    let (code, message) = fault(reply);
    let kind = match code.as_str() {
        "EntityNotFoundException" => ErrorKind::NotFound,
        "AccessDeniedException"
        | "UnrecognizedClientException"
        | "InvalidSignatureException"
        | "ExpiredTokenException" => ErrorKind::PermissionDenied,
        _ if matches!(reply.status, 401 | 403) => ErrorKind::PermissionDenied,
        _ if is_passing(reply) => ErrorKind::Other,
        _ => ErrorKind::Unsupported,
    };
    reply.refusal_of(kind, &code, &message)
}
