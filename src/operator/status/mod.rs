//! Works out a model's status, and writes it: figures and small steps under a budget, and all else at once.

mod adapters;
mod backends;
mod conditions;
mod events;
mod release;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{Patch, PatchParams};
use kube::core::error_boundary::InvalidObject;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::Operator;
use super::memory::Memory;
use super::reconcile::Pass;
use super::writes::unless_gone;
use crate::api::marks::{self, MANAGER};
use crate::api::model::ModelDeployment;
use crate::api::status::{Figures, ModelStatus, PoolStatus};
use crate::decide::divergence::Status;
use crate::decide::phase::{Phase, Release, State, phase};
use crate::stats::{Seconds, rounded};

impl Pass<'_> {
    pub async fn report(&mut self, wanted_pods: u32) -> kube::Result<()> {
        self.describe(wanted_pods);
        self.entry.metrics.show(self.model, &self.status);
        let before = self.memory.status.clone().unwrap_or_default();
        if before == self.status {
            return Ok(());
        }
        if let Some(at) = self.later_turn(&before) {
            self.recheck(Some(at));
            return Ok(());
        }
        write(self.operator, &self.model.metadata, &self.status).await?;
        let mut news = events::changes(&before, &self.status);
        if self.is_rushed_start(&before) {
            news.retain(|event| !events::is_routine(event));
        }
        events::publish(&self.operator.recorder, self.model, news);
        self.memory.turns.iter_mut().for_each(|turn| turn.wrote(self.now));
        self.memory.status = Some(self.status.clone());
        Ok(())
    }

    /// `None` if the new status is to be written now.
    fn later_turn(&mut self, before: &ModelStatus) -> Option<Seconds> {
        let is_rushed = self.is_rushed_start(before) && self.goes_well(before);
        let (is_figures, is_step) = (self.has_only_new_figures(before), self.is_small_step(before));
        let ([for_figures, for_steps], budgets) = (&mut self.memory.turns, &self.operator.budgets);
        let at = match () {
            () if is_figures => budgets[0].lock().write_at(for_figures, self.now),
            () if is_rushed && let Some(at) = for_steps.hold(self.now) => at,
            () if is_rushed || is_step => budgets[1].lock().write_at(for_steps, self.now),
            () => return None,
        };
        (at > self.now).then_some(at)
    }

    fn is_rushed_start(&self, before: &ModelStatus) -> bool {
        let is_first = before.served_revision.is_none() && self.model.spec.endpoints.is_none();
        is_first && self.operator.rush.lock().is_on(self.now)
    }

    /// Of a start that is not over: it has had no trouble, and has decided nothing that a new leader must know.
    fn goes_well(&self, before: &ModelStatus) -> bool {
        let is_sound = |status: &ModelStatus| {
            matches!(status.phase, Phase::Pending | Phase::Starting | Phase::Ready)
                && status.condition("Degraded").is_none()
        };
        self.status.ready_replicas < self.status.desired_replicas
            && is_sound(before)
            && is_sound(&self.status)
            && events::changes(before, &self.status).iter().all(events::is_routine)
    }

    fn has_only_new_figures(&self, before: &ModelStatus) -> bool {
        let now = &self.status;
        let pool = |pool: &PoolStatus| PoolStatus {
            capacity: now.pool(&pool.name).and_then(|now| now.capacity.clone()),
            ..pool.clone()
        };
        let (capacity, pools) = (now.capacity.clone(), before.pools.iter().map(pool).collect());
        *now == ModelStatus {
            figures: now.figures,
            concurrent_gens: now.concurrent_gens,
            capacity,
            pools,
            ..before.clone()
        }
    }

    /// A first start, or a growth, that goes as it should. When many models start at once, their steps share the budget.
    fn is_small_step(&self, before: &ModelStatus) -> bool {
        let now = &self.status;
        let is_first = now.phase == Phase::Starting
            && now.served_revision.is_none()
            && now.verification.as_ref().is_none_or(|known| known.result != Status::Failed);
        let grows = (before.phase, now.phase) == (Phase::Ready, Phase::Ready)
            && (before.ready_replicas..now.desired_replicas).contains(&now.ready_replicas)
            && (before.observed_generation, before.desired_replicas)
                == (now.observed_generation, now.desired_replicas)
            && now.stable_revision() == now.revision.as_deref()
            && before.stable == now.stable;
        is_first
            && (before.observed_generation.is_none()
                || before.phase == Phase::Starting && before.observed_generation == now.observed_generation)
            || grows
    }

    fn describe(&mut self, wanted_pods: u32) {
        self.describe_backends();
        self.describe_adapters();
        let endpoints = self.model.spec.endpoints.as_ref().filter(|_| !self.model.is_off());
        let (name, url) = (self.model.name_any(), self.url());
        let status = &mut self.status;
        let (own, others): (Vec<_>, Vec<_>) = status.backends.iter().partition(|backend| backend.is_main());
        let mut states: Vec<State> = own.iter().map(|backend| backend.state).collect();
        status.observed_generation = self.model.metadata.generation;
        status.desired_replicas = endpoints.map_or(wanted_pods, |endpoints| endpoints.len() as u32);
        status.replicas = states.iter().filter(|state| !state.is_leaving()).count() as u32;
        status.ready_replicas = states.iter().filter(|&&state| state == State::Serving).count() as u32;
        status.backend_count = status.ready_replicas;
        status.ready = format!("{}/{}", status.ready_replicas, status.desired_replicas);
        // Another pool can only make it worse.
        states.extend(others.iter().map(|backend| backend.state).filter(|state| *state < State::Starting));
        for pool in &mut status.pools {
            // The stable revision may have other pools than the spec.
            let is_run = status.rollback.is_none() || others.iter().any(|backend| backend.role == pool.name);
            pool.desired_replicas = u32::from(is_run)
                * pool.size
                * if pool.name == marks::PREFILL_POOL { wanted_pods.min(1) } else { wanted_pods };
        }
        let obstacle = self.memory.attempts.obstacle.as_ref().map(|obstacle| obstacle.0);
        let is_on_trial = status.stable.is_some() && status.stable_revision() != status.revision.as_deref();
        let is_stable_failing = status.backends.iter().any(|backend| {
            backend.state == State::Failed && !status.has_rejected(backend.revision.as_deref())
        });
        status.phase = phase(status.desired_replicas, &states, obstacle).during(Release {
            can_recover: is_on_trial || !is_stable_failing && obstacle.is_none(),
            falls_short: status.rollback.is_some()
                || status.adapters.iter().any(|adapter| adapter.failure.is_some()),
        });
        (status.selector, status.url) = (marks::selector(&name), url);
        self.status.figures = self.figures();
        self.describe_conditions();
    }

    /// With the namespace, so that it means this model to every key that can reach it.
    fn url(&self) -> String {
        let (options, namespace) = (&self.operator.options, self.model.namespace().unwrap_or_default());
        format!(
            "{}/models/{namespace}/{}/v1",
            options.gateway_url.trim_end_matches('/'),
            self.model.name_any()
        )
    }

    fn figures(&self) -> Figures {
        let (traffic, status) = (self.load.traffic(), &self.status);
        let wait = match status.phase {
            _ if self.model.is_off() => None,
            Phase::Failed => None,
            _ if traffic.queued == 0 && traffic.processing < status.concurrent_gens => Some(0.0),
            _ if traffic.queued + traffic.processing == 0 => status.startup_time,
            _ => self.load.estimated_wait(),
        };
        Figures {
            queued: traffic.queued,
            processing: traffic.processing,
            estimated_wait: wait.map(rounded),
            avg_generation_time: self.load.generation().map(rounded).or(status.figures.avg_generation_time),
            needed_replicas: status.figures.needed_replicas,
        }
    }
}

/// Its pods are left as they are, and gateways keep its last readable spec.
pub async fn report_unreadable(
    operator: &Operator,
    memory: &mut Memory,
    object: &InvalidObject,
) -> kube::Result<()> {
    let mut status = memory.status.clone().unwrap_or_default();
    status.phase = Phase::Failed;
    status.message =
        format!("ostler cannot read this resource, and leaves its pods as they are: {}", object.error);
    if memory.status.as_ref() != Some(&status) {
        write(operator, &object.metadata, &status).await?;
        memory.status = Some(status);
    }
    Ok(())
}

async fn write(operator: &Operator, of: &ObjectMeta, status: &ModelStatus) -> kube::Result<()> {
    let api = Api::<super::Stored>::namespaced(
        operator.client.clone(),
        of.namespace.as_deref().unwrap_or_default(),
    );
    let patch = json!({
        "apiVersion": ModelDeployment::api_version(&()),
        "kind": ModelDeployment::kind(&()),
        "metadata": {"uid": of.uid},
        "status": status,
    });
    let name = of.name.as_deref().unwrap_or_default();
    unless_gone(api.patch_status(name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(patch)).await)
        .map(drop)
}
