//! Every gateway's load, put together for each model.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;

use super::memory::Memories;
use crate::cluster::gateways::News;
use crate::decide::drain::is_drained;
use crate::decide::scale;
use crate::probe::Activity;
use crate::stats::load::{Attempts, EndpointReport, ModelLoad, Observation, ReplicaLoad, Snapshot, add_at};
use crate::stats::mean::RecentMean;
use crate::stats::{Id, Seconds};

/// For one model, between two reconciles.
const MOST_OBSERVATIONS: usize = 4096;

#[derive(Default)]
pub struct Traffic(Mutex<Fleet>);

#[derive(Default)]
struct Fleet {
    gateways: HashMap<Id, Gateway>,
    totals: HashMap<Id, Totals>,
    /// Models with news that can wait for the next tick.
    changed: HashSet<Id>,
}

#[derive(Default)]
struct Gateway {
    boot: Option<u64>,
    is_heard: bool,
    models: HashMap<Id, ModelLoad>,
}

/// These outlive any one gateway.
#[derive(Default)]
struct Totals {
    /// Only its counters are set.
    counted: scale::Traffic,
    prefill_tokens: u64,
    stage_seconds: Vec<Seconds>,
    observations: Vec<Observation>,
    attempts: HashMap<Id, Attempts>,
    /// Each gateway estimates for the whole fleet, so the newest estimate is the one to show.
    estimated_wait: Option<Seconds>,
}

/// One model's load at one moment.
pub struct Load {
    /// `None` for a gateway that is not heard from.
    reports: Vec<Option<ModelLoad>>,
    counted: scale::Traffic,
    estimated_wait: Option<Seconds>,
    pub prefill_tokens: u64,
    pub stage_seconds: Vec<Seconds>,
    /// These two are since the model's last reconcile.
    pub observations: Vec<Observation>,
    pub attempts: HashMap<Id, Attempts>,
}

impl Traffic {
    pub fn hear(&self, gateway: &Id, news: News, memories: &Memories) {
        let mut fleet = self.0.lock();
        let mut affects_all = true;
        match news {
            News::Joined => drop(fleet.gateways.insert(gateway.clone(), Gateway::default())),
            News::Left => drop(fleet.gateways.remove(gateway)),
            News::Lost { .. } => {
                fleet.gateways.get_mut(gateway).into_iter().for_each(|gateway| gateway.is_heard = false)
            }
            News::Snapshot { snapshot, first } => {
                affects_all = first;
                fleet.take(gateway, snapshot).iter().for_each(|model| memories.wake(model));
            }
        }
        if affects_all {
            fleet.changed.extend(memories.all().iter().map(|entry| entry.id.clone()));
        }
    }

    pub fn flush(&self, memories: &Memories) {
        let changed = std::mem::take(&mut self.0.lock().changed);
        changed.iter().for_each(|model| memories.wake(model));
    }

    /// Gives the gateways a moment to report, so that a new leader does not begin by publishing zeros.
    pub async fn settle(&self) {
        for _ in 0..40 {
            if self.0.lock().gateways.values().all(|gateway| gateway.is_heard) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub fn forget(&self, model: &Id) {
        self.0.lock().totals.remove(model);
    }

    pub fn take_load(&self, model: &Id) -> Load {
        let Fleet { gateways, totals, .. } = &mut *self.0.lock();
        let report = |gateway: &Gateway| {
            gateway.is_heard.then(|| gateway.models.get(model).cloned().unwrap_or_default())
        };
        let totals = totals.entry(model.clone()).or_default();
        Load {
            reports: gateways.values().map(report).collect(),
            counted: totals.counted,
            prefill_tokens: totals.prefill_tokens,
            stage_seconds: totals.stage_seconds.clone(),
            estimated_wait: totals.estimated_wait,
            observations: std::mem::take(&mut totals.observations),
            attempts: std::mem::take(&mut totals.attempts),
        }
    }

    pub fn activity(&self, model: &Id, replica: &str) -> Activity {
        let mut activity = Activity::default();
        for gateway in self.0.lock().gateways.values() {
            let report = gateway.models.get(model).and_then(|load| load.replica(replica));
            activity.progress += report.map_or(0, |report| report.progress);
            activity.awaited += report.map_or(0, |report| report.awaited);
            activity.in_flight += report.map_or(0, |report| report.in_flight);
            activity.is_partial |= !gateway.is_heard;
        }
        activity
    }
}

impl Fleet {
    /// Returns the models whose news cannot wait.
    fn take(&mut self, gateway: &Id, snapshot: Snapshot) -> Vec<Id> {
        let Some(gateway) = self.gateways.get_mut(gateway) else { return Vec::new() };
        // What a gateway had counted before it was first heard is history, not arrivals.
        let is_history = gateway.boot.replace(snapshot.boot) != Some(snapshot.boot);
        gateway.is_heard = true;
        if snapshot.full {
            let listed: HashSet<&Id> = snapshot.models.iter().map(|load| &load.id).collect();
            gateway.models.retain(|id, _| listed.contains(id));
        }
        let mut urgent = Vec::new();
        for mut load in snapshot.models {
            let before = gateway.models.remove(&load.id).unwrap_or_default();
            let totals = self.totals.entry(load.id.clone()).or_default();
            totals.estimated_wait = load.estimated_wait;
            if !is_history {
                totals.counted.arrived += load.arrived.saturating_sub(before.arrived);
                totals.counted.prompts += load.prompts.saturating_sub(before.prompts);
                totals.counted.prompt_tokens += load.prompt_tokens.saturating_sub(before.prompt_tokens);
                totals.prefill_tokens += load.prefill_tokens.saturating_sub(before.prefill_tokens);
                for (stage, time) in load.stage_seconds.iter().enumerate() {
                    add_at(
                        &mut totals.stage_seconds,
                        stage,
                        time - before.stage_seconds.get(stage).unwrap_or(&0.0),
                    );
                }
                totals.counted.refused += load.refused.saturating_sub(before.refused);
                for ReplicaLoad { id, attempts, .. } in &load.replicas {
                    let known = before.replica(id).map(|replica| replica.attempts).unwrap_or_default();
                    if attempts.all > known.all {
                        let (all, errors) =
                            (attempts.all - known.all, attempts.errors.saturating_sub(known.errors));
                        *totals.attempts.entry(id.clone()).or_default() += Attempts { all, errors };
                    }
                }
            }
            totals.observations.append(&mut load.observations);
            totals.observations.truncate(MOST_OBSERVATIONS);
            if has_waking_request(&load) && !has_waking_request(&before) || drained(&load) > drained(&before)
            {
                urgent.push(load.id.clone());
            }
            self.changed.insert(load.id.clone());
            gateway.models.insert(load.id.clone(), load);
        }
        urgent
    }
}

fn has_waking_request(load: &ModelLoad) -> bool {
    load.queued > 0 && !load.replicas.iter().any(|replica| replica.open)
}

fn drained(load: &ModelLoad) -> usize {
    load.replicas.iter().filter(|replica| is_drained([Some(*replica)].into_iter())).count()
}

impl Load {
    fn heard(&self) -> impl Iterator<Item = &ModelLoad> {
        self.reports.iter().flatten()
    }

    fn of_replica<'a>(&'a self, replica: &'a str) -> impl Iterator<Item = Option<&'a ReplicaLoad>> {
        self.reports.iter().map(move |report| report.as_ref()?.replica(replica))
    }

    pub fn traffic(&self) -> scale::Traffic {
        scale::Traffic {
            queued: self.heard().map(|load| load.queued).sum(),
            processing: self.heard().map(|load| load.processing).sum(),
            complete: !self.reports.is_empty() && self.reports.iter().all(Option::is_some),
            ..self.counted
        }
    }

    pub fn generation(&self) -> Option<Seconds> {
        self.heard().map(|load| load.generation).fold(RecentMean::default(), RecentMean::pooled).value()
    }

    pub fn estimated_wait(&self) -> Option<Seconds> {
        self.estimated_wait
    }

    pub fn in_flight(&self, replica: &str) -> u32 {
        self.of_replica(replica).flatten().map(|report| report.in_flight).sum()
    }

    pub fn is_drained(&self, replica: &str) -> bool {
        is_drained(self.of_replica(replica))
    }

    /// An endpoint serves if any gateway can use it.
    pub fn endpoint<'a>(&'a self, id: &'a str) -> Option<&'a EndpointReport> {
        let reports = self.of_replica(id).filter_map(|report| report?.endpoint.as_ref());
        reports.min_by_key(|report| matches!(report, EndpointReport::Failed { .. }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn load_is_complete_only_if_there_are_gateways_and_all_are_heard() {
        let is_complete = |heard: &[bool]| {
            let reports = heard.iter().map(|is| is.then(ModelLoad::default)).collect();
            Load { reports, ..Traffic::default().take_load(&"m".into()) }.traffic().complete
        };
        assert_eq!([&[][..], &[true, false], &[true, true]].map(is_complete), [false, false, true]);
    }
}
