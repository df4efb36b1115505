//! The private parsers, for the targets in `fuzz/`. Their files are compiled in a second time, so they stay private.
#![allow(dead_code, clippy::duplicate_mod)]

#[path = "storage/object/batch.rs"]
mod batch;
#[path = "catalog/sql_uri.rs"]
mod sql_uri;
#[path = "catalog/hive/value.rs"]
mod value;

use std::sync::Arc;

use icesweep_settings::Properties;
use thrift::protocol::{TBinaryInputProtocol, TBinaryOutputProtocol, TType};

use crate::catalog::CatalogConfig;
use crate::metadata::Change;
use crate::net::Reply;
use crate::storage::Storage;
use crate::{Place, Result, Table, TableName};

pub async fn read_table(storage: Arc<dyn Storage>, file: &Place) -> Result<Table> {
    let name = TableName { namespace: String::new(), table: String::new() };
    Table::read(storage, name, file.clone(), file.to_string()).await
}

pub fn next_metadata(base: &Table, change: &Change) -> Result<Vec<u8>> {
    crate::metadata::next_metadata(base, change, 0).map(|next| next.contents)
}

/// `None` for SQLite too.
pub fn sql_server(uri: &str, properties: &Properties) -> Option<url::Url> {
    match sql_uri::parse(uri, properties)? {
        sql_uri::Target::Postgres(url) | sql_uri::Target::MySql(url) => Some(url),
        sql_uri::Target::Sqlite(_) => None,
    }
}

/// Reads a struct and writes it again.
pub fn copy_thrift(bytes: &[u8]) -> thrift::Result<Vec<u8>> {
    let mut copy = Vec::new();
    let value = value::Value::read(&mut TBinaryInputProtocol::new(bytes, true), TType::Struct, 0)?;
    value.write(&mut TBinaryOutputProtocol::new(&mut copy, true))?;
    Ok(copy)
}

pub fn batch_outcomes(body: &[u8], count: usize) -> Option<Vec<std::io::Result<()>>> {
    batch::unpack(&Reply { status: 200, headers: http::HeaderMap::new(), body: body.to_vec() }, count)
}
