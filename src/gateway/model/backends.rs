//! Keeps a model's backends, and probes those that the operator has not vouched for.

use std::collections::BTreeMap;

use std::sync::{Arc, Weak};

use tokio_util::task::AbortOnDropHandle;

use super::{Model, State};
use crate::api::marks::Facts;
use crate::clock;
use crate::decide::outlier::{Action, Pulse};
use crate::decide::pool::Allowance;
use crate::decide::wait::Upcoming;
use crate::engine::pipeline::Transfers;
use crate::gateway::backend::{Backend, Stage};
use crate::gateway::transfers::Counter;
use crate::probe::{Activity, Monitor};
use crate::stats::Id;

impl Model {
    /// Makes `stages` the model's whole set of pods, or of endpoints.
    pub fn set_backends(self: &Arc<Self>, external: bool, stages: BTreeMap<Id, Stage>) {
        let mut state = self.state.lock();
        state.backends.retain(|id, backend| backend.is_external() != external || stages.contains_key(id));
        for (id, stage) in stages {
            let backend = state.backends.entry(id.clone()).or_insert_with(|| Backend::new(id.clone()));
            if backend.stage != stage && backend.enter(stage) {
                backend.prober = Some(self.spawn_prober(id, None));
            }
        }
        self.refresh(&mut state);
    }

    pub fn backend_ids(&self) -> Vec<Id> {
        self.state.lock().backends.keys().cloned().collect()
    }

    /// One gateway reads them for all.
    pub fn transfer_counters(&self) -> Vec<Counter> {
        let state = self.state.lock();
        let counter = |(id, backend): (&Id, &Backend)| {
            let (target, engine) = (backend.target()?, backend.link.as_ref()?.facts.engine);
            Transfers::are_counted_by(engine, target.shape.side?).then_some(())?;
            Some(Counter {
                id: id.clone(),
                target: target.clone(),
                engine,
                occupied: state.admission.replica(id)?.occupied.0,
            })
        };
        state.backends.iter().filter(|_| state.admission.is_first_gateway()).filter_map(counter).collect()
    }

    /// The backend gets no more requests until it passes a probe from here.
    pub fn doubt(self: &Arc<Self>, id: &Id) {
        let mut state = self.state.lock();
        let Some(backend) = state.backends.get_mut(id) else { return };
        if let Some(link) = backend.link.take() {
            backend.prober = Some(self.spawn_prober(id.clone(), Some(link.facts.clone())));
            self.refresh(&mut state);
        }
    }

    /// Acts on what the backends' requests have shown.
    pub fn review(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let State { admission, backends, .. } = &mut *state;
        let now = clock::now();
        backends.values_mut().for_each(|backend| backend.review(now));
        let pulse = |id: &Id| backends.get(id).map(|backend| backend.streams.pulse()).unwrap_or_default();
        let mut set_aside = Vec::new();
        for (id, action) in admission.review(pulse, now) {
            let Some(backend) = backends.get_mut(&id) else { continue };
            match action {
                Action::SetAside(charge) => set_aside.push((id, charge)),
                Action::Probe if backend.prober.as_ref().is_none_or(|prober| prober.is_finished()) => {
                    let proven = backend.link.as_ref().map(|link| link.facts.clone());
                    backend.prober = Some(self.spawn_prober(id, proven));
                }
                Action::Probe => {}
            }
        }
        drop(state);
        for (id, charge) in set_aside {
            tracing::warn!(model = self.name, backend = &*id, "set aside: {}", charge.name());
            self.metrics.set_aside[charge as usize].inc();
            self.doubt(&id);
        }
    }

    fn spawn_prober(self: &Arc<Self>, id: Id, proven: Option<Facts>) -> AbortOnDropHandle<()> {
        let model = Arc::downgrade(self);
        AbortOnDropHandle::new(tokio::spawn(async move {
            probe(&model, &id, proven).await;
        }))
    }

    fn activity(&self, id: &Id) -> Option<Activity> {
        let state = self.state.lock();
        let in_flight = state.admission.replica(id)?.in_flight();
        let Pulse { progress, awaited } = state.backends.get(id)?.streams.pulse();
        Some(Activity { progress, in_flight, awaited, is_partial: false })
    }
}

/// Probes an endpoint for as long as it is known, and a pod until it passes.
async fn probe(model: &Weak<Model>, id: &Id, proven: Option<Facts>) -> Option<()> {
    let settings = || Some(model.upgrade()?.state.lock().profile.probe.clone());
    let activity = || model.upgrade().and_then(|model| model.activity(id)).unwrap_or_default();
    let target = model.upgrade()?.state.lock().backends.get(id)?.target()?.clone();
    let mut monitor = Monitor::new(target, &settings()?, proven);
    loop {
        let verdict = monitor.probe(&settings()?, activity).await;
        {
            let model = model.upgrade()?;
            let mut state = model.state.lock();
            let backend = state.backends.get_mut(id)?;
            // An abort does not stop a task that is already waiting for the lock.
            backend.prober.as_ref().filter(|prober| prober.abort_handle().id() == tokio::task::id())?;
            let (done, failure) =
                (verdict.facts.is_some() && !backend.is_external(), verdict.failure.clone());
            if backend.accept(verdict) {
                match failure {
                    Some(failure) => {
                        tracing::warn!(model = model.name, backend = &**id, "out of service: {failure}")
                    }
                    None => tracing::info!(model = model.name, backend = &**id, "passed its probe"),
                }
                model.refresh(&mut state);
            }
            if done {
                return None;
            }
        }
        monitor.due(activity, 1).await;
    }
}

impl State {
    pub(super) fn update_replicas(&mut self) {
        let mut coming: Vec<_> = (self.backends.values())
            .filter_map(|backend| match backend.stage {
                Stage::Coming(since) => Some(Some(since)),
                _ => None,
            })
            .collect();
        if coming.is_empty()
            && self.backends.values().all(|backend| backend.link.is_none() || backend.prefills())
        {
            coming.push(None);
        }
        let capacity = &self.profile.capacity;
        let slots = capacity.allowance("", self.profile.slots_per_replica.unwrap_or(1)).slots;
        let upcoming = coming
            .into_iter()
            .filter_map(|since| Some(Upcoming { slots, startup: self.profile.startup?, since }));
        let replicas = self.backends.iter().map(|(id, backend)| {
            let slots = backend.link.as_ref().map_or(0, |link| link.facts.slots);
            let revision = backend.target().and_then(|target| target.revision.as_ref());
            let canary_share =
                self.profile.split.as_ref().filter(|split| Some(&split.0) == revision).map(|split| split.1);
            let allowance = match backend.prefills() {
                true => Allowance { slots, ..Allowance::default() },
                false => Allowance { canary_share, ..capacity.allowance(id, slots) },
            };
            let held = backend.link.iter().flat_map(|link| &link.facts.adapters);
            let current = held.filter(|(name, source)| self.profile.adapters.get(*name) == Some(source));
            let adapters = current.map(|(name, _)| name.as_str().into()).collect();
            (
                id.clone(),
                Allowance { cache_tokens: backend.cache_tokens, half: backend.half, adapters, ..allowance },
            )
        });
        self.admission.set_replicas(replicas, upcoming.collect());
        self.context_size =
            self.links().filter_map(|link| link.facts.context_size).min().or(self.profile.context_size);
    }
}
