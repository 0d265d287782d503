//! What the operator keeps about each model between reconciles. What must outlive it is in status.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::channel::mpsc;
use kube::ResourceExt;
use kube::runtime::reflector::{ObjectRef, Store};
use parking_lot::Mutex;

use super::Stored;
use super::examination::Examination;
use super::metrics::{Metrics, ModelMetrics};
use super::probes::Probes;
use super::revision::Revision;
use crate::api::replica::{Cause, ReplicaPod};
use crate::api::status::ModelStatus;
use crate::decide::budget::Turn;
use crate::decide::canary::Comparison;
use crate::decide::health::Backoff;
use crate::decide::phase::Obstacle;
use crate::decide::rollback;
use crate::decide::rollout::Planner;
use crate::decide::scale::Scaler;
use crate::decide::share::Usage;
use crate::decide::stages::StageScaler;
use crate::stats::{Id, Seconds};

/// A write that the watch has not shown by now is taken as overtaken, or by the later time if the watch is behind it.
const WATCH_DELAY: Seconds = 5.0;
pub const LONGEST_WATCH_DELAY: Seconds = 30.0;

pub type Wakes = mpsc::UnboundedReceiver<ObjectRef<Stored>>;

#[derive(Default)]
pub struct Memory {
    pub scaler: Option<Scaler>,
    /// The spec's, and the last good one.
    pub revision: Option<Arc<Revision>>,
    pub stable: Option<Arc<Revision>>,
    pub trial: Trial,
    /// The rollout has no room, and may not make any.
    pub is_stalled: bool,
    pub planner: Planner,
    pub pools: Pools,
    pub attempts: Attempts,
    pub probes: Probes,
    pub fetches: super::weights::Fetches,
    pub usage: Usage,
    pub has_engine_secret: bool,
    /// As last written, which the cached object may not show yet.
    pub status: Option<ModelStatus>,
    /// Under each of the operator's budgets.
    pub turns: [Turn; 2],
    /// What has been learnt or decided since, and is to go into the next status.
    pub draft: Option<ModelStatus>,
    unseen: Vec<Unseen>,
}

/// Of a big model.
#[derive(Default)]
pub struct Pools {
    pub prefill_scaler: Option<Box<Scaler>>,
    /// By revision.
    pub prefill_planners: HashMap<String, Planner>,
    pub stage_scaler: StageScaler,
    /// The groups that have only some of their nodes, and since when.
    pub half_scheduled: HashMap<Id, Seconds>,
}

/// What is under way to judge the spec's revision.
#[derive(Default)]
pub struct Trial {
    pub examination: Option<Arc<Examination>>,
    pub watch: rollback::Watch,
    pub comparison: Comparison,
    /// Apart, or a slow pool would hide behind a sound one.
    pub prefill_comparison: Comparison,
}

/// How the pursuit of one revision has gone.
#[derive(Default)]
pub struct Attempts {
    pub revision: String,
    pub obstacle: Option<(Obstacle, Cause)>,
    pub backoff: Backoff,
    pub retry_at: Seconds,
    /// Names that a pod which is not ours turned out to hold.
    pub taken_names: BTreeSet<String>,
    /// Where the last hopeless replica ran.
    pub suspect_node: Option<String>,
    /// The last group broke before it served. Its pods are gone, and their count of crashes with them.
    pub has_broken_group: bool,
}

/// A pod write that the watch has yet to show.
struct Unseen {
    name: String,
    version: u64,
    is_creation: bool,
    at: Seconds,
}

impl Memory {
    pub fn known_revision(&self, hash: &str) -> Option<&Arc<Revision>> {
        [&self.revision, &self.stable].into_iter().flatten().find(|known| known.hash == hash)
    }

    pub fn expect(&mut self, name: &str, version: u64, is_creation: bool, now: Seconds) {
        self.unseen.push(Unseen { name: name.into(), version, is_creation, at: now });
    }

    /// Planning on a view without our own writes would repeat them, or retire a second replica.
    pub fn sees_own_writes(&mut self, pods: &[Arc<ReplicaPod>], watched_version: u64, now: Seconds) -> bool {
        self.unseen.retain(|write| {
            let pod = pods.iter().find(|pod| pod.name == write.name);
            let patience = if watched_version < write.version { LONGEST_WATCH_DELAY } else { WATCH_DELAY };
            now - write.at < patience && pod.map_or(write.is_creation, |pod| pod.version < write.version)
        });
        self.unseen.is_empty()
    }
}

pub struct Entry {
    pub id: Id,
    reference: ObjectRef<Stored>,
    pub metrics: ModelMetrics,
    pub memory: tokio::sync::Mutex<Memory>,
}

pub struct Memories {
    entries: Mutex<HashMap<Id, Arc<Entry>>>,
    /// Models that another of their name has replaced, and that `forget_deleted` has yet to return.
    replaced: Mutex<Vec<Id>>,
    wakes: mpsc::UnboundedSender<ObjectRef<Stored>>,
}

impl Memories {
    pub fn new() -> (Self, Wakes) {
        let (wakes, woken) = mpsc::unbounded();
        (Self { entries: Mutex::default(), replaced: Mutex::default(), wakes }, woken)
    }

    pub fn of(&self, model: &Stored, metrics: &Metrics) -> Arc<Entry> {
        let id: Id = model.uid().unwrap_or_default().into();
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get(&id) {
            return entry.clone();
        }
        // A deleted model of the same name has the same series, and must give them up first.
        let reference = ObjectRef::from_obj(model);
        let replaced = entries.extract_if(|_, entry| entry.reference == reference);
        self.replaced.lock().extend(replaced.inspect(|(_, entry)| entry.metrics.remove()).map(|(id, _)| id));
        let metrics = metrics.of_model(&model.namespace().unwrap_or_default(), &model.name_any());
        let entry = Arc::new(Entry { id: id.clone(), reference, metrics, memory: Default::default() });
        entries.insert(id, entry.clone());
        entry
    }

    /// Has the model reconciled. One that is not known yet is about to be anyway.
    pub fn wake(&self, model: &str) {
        if let Some(entry) = self.entries.lock().get(model) {
            let _ = self.wakes.unbounded_send(entry.reference.clone());
        }
    }

    /// Those of one namespace, or all.
    pub fn wake_all(&self, namespace: Option<&str>) {
        let is_meant =
            |entry: &&Arc<Entry>| namespace.is_none() || entry.reference.namespace.as_deref() == namespace;
        self.all().iter().filter(is_meant).for_each(|entry| self.wake(&entry.id));
    }

    pub fn forget_deleted(&self, store: &Store<Stored>) -> Vec<Id> {
        let mut entries = self.entries.lock();
        let deleted = entries.extract_if(|_, entry| store.get(&entry.reference).is_none());
        deleted
            .inspect(|(_, entry)| entry.metrics.remove())
            .map(|(id, _)| id)
            .chain(std::mem::take(&mut *self.replaced.lock()))
            .collect()
    }

    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.entries.lock().values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_pod_is_awaited_longer_while_the_watch_is_behind() {
        let goes_on = |(watched_version, now)| {
            let mut memory = Memory::default();
            memory.expect("new", 7, true, 0.0);
            memory.sees_own_writes(&[], watched_version, now)
        };
        assert_eq!([(7, 1.0), (7, 6.0), (6, 6.0), (6, 31.0)].map(goes_on), [false, true, false, true]);
    }
}
