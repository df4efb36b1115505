//! A catalog's tables as a stream, so that no catalog need fit in memory.

use std::sync::Arc;

use futures::{Stream, StreamExt};
use tokio::sync::mpsc;

use super::Catalog;
use crate::{Error, Result, TableName};

#[derive(Debug)]
pub enum Listed {
    /// `version` changes whenever the table does. It is empty where only loading would tell.
    Table { name: TableName, version: String },
    /// A namespace that could not be listed in full.
    Gap { namespace: String, error: Error },
}

/// Where a catalog puts what it finds. It waits while the reader is behind.
pub struct Listing(mpsc::Sender<Listed>);

impl Listing {
    pub(super) async fn table(&self, namespace: &str, table: &str, version: &str) {
        let name = TableName { namespace: namespace.to_owned(), table: table.to_owned() };
        self.send(Listed::Table { name, version: version.to_owned() }).await;
    }

    pub(super) async fn gap(&self, namespace: &str, error: Error) {
        self.send(Listed::Gap { namespace: namespace.to_owned(), error }).await;
    }

    async fn send(&self, listed: Listed) {
        // The reader and the catalog's work are dropped together.
        let _ = self.0.send(listed).await;
    }
}

impl dyn Catalog {
    /// An error means that the catalog as a whole could not be listed.
    pub fn tables(self: Arc<Self>) -> impl Stream<Item = Result<Listed>> {
        let (sender, mut receiver) = mpsc::channel(1_000);
        let found = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        // Detached, since a listing that waited for its reader halfway through a query would hold its connection.
        let end = futures::stream::once(crate::detached(async move { self.list_tables(&Listing(sender)).await }));
        futures::stream::select(found.map(Ok), end.filter_map(async |outcome| outcome.err().map(Err)))
    }
}
