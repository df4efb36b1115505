use std::time::Duration;

use anyhow::Result;
use icesweep_proto::v1::{
    Catalog, CreateCatalogRequest, DeleteCatalogRequest, ListCatalogsRequest, ListCatalogsResponse, SyncCatalogRequest,
};
use icesweep_settings::CatalogKind;

use super::FULL_PAGE;
use crate::args::{CatalogAdd, CatalogCommand};
use crate::client::Client;
use crate::failure::Usage;
use crate::output::{Format, Grid, remark};
use crate::{input, pyiceberg};

const LAST_DISCOVERY_PATIENCE: Duration = Duration::from_secs(15);

pub async fn run(client: &Client, command: CatalogCommand, format: Format) -> Result<()> {
    let print_one = |catalog: Catalog| Ok(format.print(&catalog, [grid(std::slice::from_ref(&catalog), format)])?);
    let print_all = |all: ListCatalogsResponse| format.print(&all, [grid(&all.catalogs, format)]);
    match command {
        CatalogCommand::Add(add) => print_one(create(client, add).await?),
        CatalogCommand::List => Ok(print_all(list(client).await?)?),
        CatalogCommand::Sync { name: Some(name) } => print_one(sync(client, &name).await?),
        CatalogCommand::Sync { name: None } => {
            let mut outcome = Ok(());
            for catalog in list(client).await?.catalogs {
                outcome = outcome.and(sync(client, &catalog.name).await.map(drop));
            }
            print_all(list(client).await?)?;
            outcome
        }
        CatalogCommand::Remove { name } => {
            // Only the tables that are known stay guarded. A catalog that is down must still be removable.
            let last_look = tokio::time::timeout(LAST_DISCOVERY_PATIENCE, sync(client, &name)).await;
            let removed = client
                .call(async |api| api.catalogs().delete_catalog(DeleteCatalogRequest { name: name.clone() }).await)
                .await?;
            remark(&format!(
                "removed catalog {name}; its tables and their history are untouched, and their folders stay guarded"
            ));
            if !last_look.is_ok_and(|synced| synced.is_ok_and(|catalog| catalog.sync_error.is_empty())) {
                remark("it could not be listed in full just now, so tables that icesweep has not seen are not guarded");
            }
            Ok(format.print(&removed, [])?)
        }
    }
}

async fn create(client: &Client, add: CatalogAdd) -> Result<Catalog> {
    let mut properties =
        add.from_pyiceberg.map(|file| pyiceberg::catalog(&add.name, file)).transpose()?.unwrap_or_default();
    let mut field = |flag: Option<String>, key: &str| flag.or(properties.remove(key));
    let (kind, uri, warehouse) = (field(add.kind, "type"), field(add.uri, "uri"), field(add.warehouse, "warehouse"));
    let kind = kind.ok_or_else(|| Usage("PyIceberg's configuration does not tell the type; give --type".to_owned()))?;
    properties.extend(input::pairs("--property", &add.property)?);
    // A REST catalog's warehouse is a name of the server's choosing.
    let is_name = CatalogKind::parse(&kind) == Some(CatalogKind::Rest);
    let catalog = Catalog {
        name: add.name,
        r#type: kind,
        uri: uri.as_deref().map(input::database_uri).unwrap_or_default(),
        warehouse: warehouse.map(|typed| if is_name { typed } else { input::location(&typed) }).unwrap_or_default(),
        properties,
        ..Default::default()
    };
    client
        .call(async |api| api.catalogs().create_catalog(CreateCatalogRequest { catalog: Some(catalog.clone()) }).await)
        .await
}

async fn sync(client: &Client, name: &str) -> Result<Catalog> {
    client.call(async |api| api.catalogs().sync_catalog(SyncCatalogRequest { name: name.to_owned() }).await).await
}

async fn list(client: &Client) -> Result<ListCatalogsResponse> {
    let mut all = ListCatalogsResponse::default();
    loop {
        let request = ListCatalogsRequest { page_size: FULL_PAGE, page_token: all.next_page_token };
        let page = client.call(async |api| api.catalogs().list_catalogs(request.clone()).await).await?;
        all.catalogs.extend(page.catalogs);
        all.next_page_token = page.next_page_token;
        if all.next_page_token.is_empty() {
            return Ok(all);
        }
    }
}

fn grid(catalogs: &[Catalog], format: Format) -> Grid {
    let mut grid = Grid::with_heading(&["CATALOG", "TYPE", "TABLES", "DISCOVERED", "SOURCE", "ERROR"]);
    for catalog in catalogs.iter().cloned() {
        let source = if catalog.uri.is_empty() { catalog.warehouse } else { catalog.uri };
        grid.push([
            catalog.name,
            catalog.r#type,
            catalog.table_count.to_string(),
            format.when(catalog.sync_time),
            source,
            catalog.sync_error,
        ]);
    }
    grid
}
