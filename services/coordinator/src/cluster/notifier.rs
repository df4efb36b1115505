//! Notifications, within a coordinator and over Redis between them.
//!
//! A notification carries nothing. It wakes a loop that also runs on a timer, so a lost one costs only latency.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use icesweep_runtime::jitter;
use redis::AsyncCommands;
use tokio::sync::watch;
use tokio::time::timeout;

const CHANNEL: &str = "icesweep";
const REDIS_PATIENCE: Duration = Duration::from_secs(2);
/// A connection that died in silence is found by this ping.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const TOPICS: [(Topic, &str); 3] =
    [(Topic::Work, "work"), (Topic::Inspection, "errand"), (Topic::Ownership, "ownership")];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Topic {
    /// A job may be ready to claim, or a process or inspection has changed.
    Work,
    /// An inspection may be ready to claim.
    Inspection,
    /// A node has come or gone, or a bucket has changed hands.
    Ownership,
}

#[derive(Clone, Default)]
pub(crate) struct Notifier {
    local: Arc<[watch::Sender<()>; 3]>,
    /// A burst that comes while a message is being sent folds into one more.
    outgoing: Arc<[watch::Sender<()>; 3]>,
}

/// Hears every notification since it was made, so make it before looking at the database.
pub(crate) struct Listener(watch::Receiver<()>);

impl Listener {
    pub(crate) async fn wait(&mut self, at_most: Duration) {
        let _ = timeout(at_most, self.0.changed()).await;
    }
}

impl Notifier {
    pub(crate) fn listen(&self, topic: Topic) -> Listener {
        Listener(self.local[topic as usize].subscribe())
    }

    pub(crate) fn wake_here(&self, topic: Topic) {
        self.local[topic as usize].send_replace(());
    }

    pub(crate) fn wake(&self, topic: Topic) {
        self.wake_here(topic);
        self.outgoing[topic as usize].send_replace(());
    }

    /// Carries notifications to and from Redis for ever, reconnecting as needed.
    pub(crate) async fn relay(self, client: redis::Client, node_id: String) {
        let mut outgoing = self.outgoing.each_ref().map(watch::Sender::subscribe);
        let mut was_reported = false;
        loop {
            if let Err(error) = self.relay_once(&client, &node_id, &mut outgoing, &mut was_reported).await
                && !std::mem::replace(&mut was_reported, true)
            {
                tracing::warn!(error = format!("{error:#}"), "redis is out of reach; polling until it is back");
            }
            tokio::time::sleep(jitter(Duration::from_secs(1))).await;
        }
    }

    async fn relay_once(
        &self,
        client: &redis::Client,
        node_id: &str,
        [work, inspection, ownership]: &mut [watch::Receiver<()>; 3],
        was_reported: &mut bool,
    ) -> anyhow::Result<()> {
        let mut publisher = timeout(REDIS_PATIENCE, client.get_multiplexed_async_connection()).await??;
        let (mut control, mut messages) = timeout(REDIS_PATIENCE, client.get_async_pubsub()).await??.split();
        timeout(REDIS_PATIENCE, control.subscribe(CHANNEL)).await??;
        tracing::info!("connected to redis");
        *was_reported = false;
        // Tell the others of this node, and make up for whatever was missed.
        TOPICS.iter().for_each(|(topic, _)| self.wake(*topic));
        let mut pings = tokio::time::interval(PING_INTERVAL);
        loop {
            let topic = tokio::select! {
                _ = work.changed() => Topic::Work,
                _ = inspection.changed() => Topic::Inspection,
                _ = ownership.changed() => Topic::Ownership,
                message = messages.next() => {
                    let message = message.ok_or_else(|| anyhow::anyhow!("the connection closed"))?;
                    self.hear(&String::from_utf8_lossy(message.get_payload_bytes()), node_id);
                    continue;
                }
                _ = pings.tick() => {
                    timeout(REDIS_PATIENCE, control.ping::<redis::Value>()).await??;
                    continue;
                }
            };
            timeout(REDIS_PATIENCE, publisher.publish::<_, _, ()>(CHANNEL, message(topic, node_id))).await??;
        }
    }

    fn hear(&self, message: &str, node_id: &str) {
        let Some((name, _)) = message.split_once(' ').filter(|(_, sender)| *sender != node_id) else { return };
        TOPICS.iter().filter(|(_, known)| *known == name).for_each(|(topic, _)| self.wake_here(*topic));
    }
}

fn message(topic: Topic, node_id: &str) -> String {
    format!("{} {node_id}", TOPICS[topic as usize].1)
}

/// A stopping coordinator's last word, sent without the relay so that it is known to have left.
pub(crate) async fn say_goodbye(client: &redis::Client, node_id: &str) {
    let goodbye = async {
        let mut publisher = client.get_multiplexed_async_connection().await?;
        publisher.publish::<_, _, ()>(CHANNEL, message(Topic::Ownership, node_id)).await
    };
    let _ = timeout(Duration::from_millis(250), goodbye).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No poll runs here, so only Redis can end these waits.
    #[tokio::test]
    #[ignore = "needs a Redis server"]
    async fn a_notification_reaches_another_coordinator_over_redis() {
        let client = redis::Client::open(std::env::var("TEST_REDIS_URL").unwrap()).unwrap();
        let (here, there) = (Notifier::default(), Notifier::default());
        let mut listeners = TOPICS.map(|(topic, _)| there.listen(topic));
        tokio::spawn(there.clone().relay(client.clone(), "there".into()));
        // A relay wakes its own node once it has subscribed.
        for Listener(listener) in &mut listeners {
            listener.changed().await.unwrap();
        }

        tokio::spawn(here.relay(client, "here".into()));
        for Listener(listener) in &mut listeners {
            timeout(Duration::from_secs(120), listener.changed()).await.unwrap().unwrap();
        }
    }
}
