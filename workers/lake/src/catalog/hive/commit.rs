//! Iceberg's two ways to commit to a metastore: under an exclusive lock, or by naming the pointer that is expected.
//!
//! A commit runs on one thread from the lock to the unlock, so a job that is cancelled leaves no lock behind.

use std::io;
use std::time::{Duration, Instant};

use thrift::protocol::TType;

use super::client::Client;
use super::value::Value;
use super::{PARAMETERS, get_table, pointer_of};
use crate::TableName;

const EXCLUSIVE: Value = Value::I32(3);
const TABLE_LEVEL: Value = Value::I32(2);
const ACQUIRED: Value = Value::I32(1);
const WAITING: Value = Value::I32(2);
/// What a server that checks the expected pointer says when it differs.
const MODIFIED: &str = "The table has been modified";

pub(super) struct Swap {
    pub name: TableName,
    pub base: String,
    pub next: String,
    /// `None` to commit without a lock.
    pub lock_timeout: Option<Duration>,
}

pub(super) enum Outcome {
    Applied,
    Conflict,
    Unknown(io::Error),
}

impl Swap {
    pub(super) fn run(&self, client: &mut Client) -> io::Result<Outcome> {
        let Some(timeout) = self.lock_timeout else { return self.alter(client, None) };
        let component = Value::record([
            (1, EXCLUSIVE),
            (2, TABLE_LEVEL),
            (3, self.name.namespace.as_str().into()),
            (4, self.name.table.as_str().into()),
        ]);
        let agent = format!("Iceberg-{}", uuid::Uuid::new_v4());
        let request = Value::record([
            (1, Value::List(TType::Struct, vec![component])),
            (3, client.user.as_str().into()),
            (4, "icesweep".into()),
            (5, agent.as_str().into()),
        ]);
        // A fresh answer first, so that the request for the lock does not meet a connection that has gone stale.
        get_table(client, &self.name)?;
        let response = match client.call("lock", &Value::record([(1, request)])) {
            Ok(response) => response?,
            Err(lost) => self.find_lock(client, &agent).ok().flatten().ok_or(lost)?,
        };
        let id = response.field(1).cloned().ok_or_else(|| io::Error::other("the metastore gave the lock no id"))?;
        let lock = Value::record([(1, Value::record([(1, id)]))]);
        let outcome = wait_for(client, &lock, response, timeout).and_then(|()| self.alter(client, Some(&lock)));
        if let Err(error) = client.ask("unlock", &lock).and_then(|answer| Ok(answer?)) {
            tracing::warn!(table = %self.name, %error, "could not release the metastore's lock; it lapses by itself");
        }
        outcome
    }

    /// A lock whose answer was lost would block every writer. It is returned as waiting, to be checked again.
    fn find_lock(&self, client: &mut Client, agent: &str) -> io::Result<Option<Value>> {
        const AGENT_INFO: i16 = 13;
        let request = Value::record([(1, self.name.namespace.as_str().into()), (2, self.name.table.as_str().into())]);
        let answer = client.ask("show_locks", &Value::record([(1, request)]))??;
        let mut locks = answer.field(1).map(Value::items).unwrap_or_default().iter();
        let own = locks.find(|lock| lock.field(AGENT_INFO).and_then(Value::text) == Some(agent));
        Ok(own.and_then(|lock| lock.field(1)).map(|id| Value::record([(1, id.clone()), (2, WAITING)])))
    }

    fn alter(&self, client: &mut Client, lock: Option<&Value>) -> io::Result<Outcome> {
        let is_base = |table: &Value| pointer_of(table) == Some(&self.base);
        let Some(mut table) = get_table(client, &self.name)?.filter(is_base) else { return Ok(Outcome::Conflict) };
        table.set_entry(PARAMETERS, "metadata_location", &self.next);
        table.set_entry(PARAMETERS, "previous_metadata_location", &self.base);
        let context = Value::text_map(&[
            ("DO_NOT_UPDATE_STATS", "true"),
            ("expected_parameter_key", "metadata_location"),
            ("expected_parameter_value", &self.base),
        ]);
        let arguments = Value::record([
            (1, self.name.namespace.as_str().into()),
            (2, self.name.table.as_str().into()),
            (3, table),
            (4, Value::record([(1, context)])),
        ]);
        let keep_lock =
            |client: &mut Client| lock.map_or(Ok(()), |lock| Ok(client.ask("heartbeat", lock)?.map(drop)?));
        keep_lock(client)?;
        Ok(match client.call("alter_table_with_environment_context", &arguments) {
            // If the lock lapsed meanwhile, another writer may have overwritten this commit.
            Ok(Ok(_)) => keep_lock(client).map_or_else(Outcome::Unknown, |()| Outcome::Applied),
            Ok(Err(exception)) if exception.message.contains(MODIFIED) && !exception.message.contains(&self.next) => {
                Outcome::Conflict
            }
            Ok(Err(exception)) => Outcome::Unknown(exception.into()),
            Err(error) => Outcome::Unknown(error),
        })
    }
}

fn wait_for(client: &mut Client, lock: &Value, mut response: Value, timeout: Duration) -> io::Result<()> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(50));
    while response.field(2) == Some(&WAITING) && start.elapsed() < timeout {
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_secs(2));
        response = client.ask("check_lock", lock)??;
    }
    (response.field(2) == Some(&ACQUIRED))
        .then_some(())
        .ok_or_else(|| io::Error::other("another writer holds the table's lock"))
}
