//! What the fleet publishes, read through restarts of the broker.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt};
use lapin::{Connection, options::BasicAckOptions};
use serde_json::Value;
use tokio::sync::watch;

use super::traffic::{number_of, right_score};

#[derive(Default)]
pub(super) struct Tally {
    pub(super) ended: usize,
    has_ended: Vec<bool>,
    /// Of each job's first result.
    endings: BTreeMap<String, usize>,
    messages: usize,
    replaced: usize,
    /// Hashes of each scored result's id, and of all of it.
    scored: HashMap<u64, u64>,
    hasher: RandomState,
    wrong: Vec<Value>,
}

impl Tally {
    pub(super) fn new(jobs: usize) -> Self {
        Self { has_ended: vec![false; jobs], ..Self::default() }
    }

    pub(super) fn first_open(&self) -> Option<usize> {
        self.has_ended.iter().position(|has_ended| !has_ended)
    }

    fn add(&mut self, body: &[u8]) {
        let result: Value = serde_json::from_slice(body).unwrap();
        let Some(job) = number_of(result["job_id"].as_str().unwrap()) else {
            // The collector is away from before such a job is sent until it is forgotten.
            return self.wrong.push(result);
        };
        if result["cause"]["kind"] == "replaced" {
            // Its chat has not ended until the newer revision has a result.
            self.replaced += 1;
            return;
        }
        let ending = match result["cause"]["kind"].as_str() {
            Some(cause) => cause.to_owned(),
            None => {
                let (name, version) = (&result["rubric"]["name"], &result["rubric"]["version"]);
                let how = if result["escalated"] == true { " after escalation" } else { "" };
                format!("scored by {}@{version}{how}", name.as_str().unwrap())
            }
        };
        let is_right = match result["status"] == "scored" {
            true => {
                let whole = self.hasher.hash_one(body);
                let first = self.scored.entry(self.hasher.hash_one(&result["id"])).or_insert(whole);
                *first == whole && result["score"] == right_score(job) && result["cause"].is_null()
            }
            false => result["score"].is_null() && result["cause"].is_object(),
        };
        self.wrong.extend((!is_right).then_some(result));
        self.messages += 1;
        if !std::mem::replace(&mut self.has_ended[job], true) {
            self.ended += 1;
            *self.endings.entry(ending).or_default() += 1;
        }
    }

    pub(super) fn check(&self) {
        println!("{} messages, and each job's first: {:#?}", self.messages, self.endings);
        println!("{} revisions of chats were replaced before a call.", self.replaced);
        assert_eq!(self.first_open(), None);
        assert_eq!(
            self.wrong.first(),
            None,
            "a score is right and never changes, and none is of a forgotten user"
        );
        let scored = self.endings.iter().filter(|(ending, _)| ending.starts_with("scored"));
        assert!(scored.map(|(_, jobs)| jobs).sum::<usize>() > self.ended / 2, "most are scored");
        for ending in
            ["polite@1", "polite@2", "whole@1", "chat@1", "batched@1", "escalation", "exhausted"]
        {
            assert!(self.endings.keys().any(|it| it.ends_with(ending)), "{ending} was in play");
        }
    }
}

/// It leaves the queue while `is_away` is true, since `forget` cannot see what a consumer holds.
pub(super) async fn collect(
    [broker, queue]: [String; 2],
    tally: watch::Sender<Tally>,
    mut is_away: watch::Receiver<bool>,
) {
    loop {
        is_away.wait_for(|is_away| !is_away).await.map(drop).unwrap();
        if let Ok(connection) = Connection::connect(&broker, Default::default()).await {
            tokio::select! {
                _ = consume(&connection, &queue, &tally) => {}
                () = is_away.wait_for(|is_away| *is_away).map(drop) => {}
            }
            let _ = connection.close(200, "".into()).await;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn consume(
    connection: &Connection,
    queue: &str,
    tally: &watch::Sender<Tally>,
) -> lapin::Result<()> {
    let channel = connection.create_channel().await?;
    channel.basic_qos(1000, Default::default()).await?;
    let consuming =
        channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
    let mut deliveries = consuming.await?;
    while let Some(delivery) = deliveries.next().await.transpose()? {
        tally.send_modify(|tally| tally.add(&delivery.data));
        if delivery.delivery_tag % 100 == 0 {
            channel.basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true }).await?;
        }
    }
    Ok(())
}
