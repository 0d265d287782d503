//! Creates a plan's pods, and what they need first.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::assess::Assessed;
use super::reconcile::Pass;
use super::release::Written;
use super::revision::{self, Revision};
use super::template::pods::{self, Maker};
use super::weights::Unpinned;
use super::{template, writes};
use crate::api::marks::{self, MAIN_POOL, PREFILL_POOL};
use crate::api::replica::{Cause, version};
use crate::decide::phase::{Obstacle, State};
use crate::decide::rollout::Plan;
use crate::net::client::root_cause;
use crate::stats::Seconds;

const RETRY_AFTER: Seconds = 3.0;
/// So that one model's growth does not hold up its own status for long.
const CREATIONS_PER_PASS: u32 = 50;

type Hindered = anyhow::Result<Option<(Obstacle, Cause)>>;

impl Pass<'_> {
    /// Turns an error into an obstacle for status to show.
    pub async fn create(&mut self, written: &Written, plan: &Plan, prefills: &[(String, Plan)]) {
        let is_held_up = plan.create + plan.create_stable > 0
            || prefills.iter().any(|(_, plan)| plan.create > 0)
            || self.memory.attempts.obstacle.is_some() && self.incomplete_groups().next().is_some();
        // A ResourceQuota counts a deleted pod for a moment longer.
        let sooner = if self.has_quota() { RETRY_AFTER - 0.2 } else { 0.0 };
        let retry_at = self.memory.attempts.retry_at - sooner;
        if is_held_up && self.now < retry_at {
            self.recheck(Some(retry_at));
            return;
        }
        let created = self.try_create(written, plan, prefills).await;
        let obstacle = match created.map_err(|error| error.downcast::<kube::Error>()) {
            Ok(obstacle) => obstacle,
            // Its pod wakes the model, and the kubelet does the backing off.
            Err(Err(ref error)) if let Some(Unpinned(obstacle)) = error.downcast_ref() => {
                (self.memory.attempts.obstacle, self.memory.attempts.retry_at) = (obstacle.clone(), 0.0);
                return;
            }
            Err(Ok(kube::Error::Api(status))) if status.message.contains("exceeded quota") => {
                Some((Obstacle::NoRoom, Cause::new("QuotaExceeded", status.message)))
            }
            Err(Ok(kube::Error::Api(status))) if matches!(status.code, 400 | 403 | 422) => Some((
                Obstacle::Refused,
                Cause::new("PodRefused", format!("The cluster refuses its pods: {}", status.message)),
            )),
            Err(Ok(error)) => Some((
                Obstacle::Outage,
                Cause::new(
                    "CreateFailed",
                    format!("Its pods cannot be created for now: {}", root_cause(&error)),
                ),
            )),
            Err(Err(error)) => Some((
                Obstacle::Refused,
                Cause::new("InvalidSpec", format!("Its pods cannot be built: {error:#}")),
            )),
        };
        let attempts = &mut self.memory.attempts;
        let retry_at = obstacle.as_ref().and_then(|(obstacle, _)| match obstacle {
            Obstacle::NoRoom | Obstacle::Outage | Obstacle::Pinning => Some(self.now + RETRY_AFTER),
            Obstacle::Refused => {
                attempts.backoff.attempted(self.now);
                attempts.backoff.waits_until(self.now)
            }
        });
        (attempts.obstacle, attempts.retry_at) = (obstacle, retry_at.unwrap_or(0.0));
        self.recheck(retry_at.map(|at| at - sooner));
    }

    async fn try_create(&mut self, written: &Written, plan: &Plan, prefills: &[(String, Plan)]) -> Hindered {
        if written.workload.model.is_none() {
            self.memory.revision = None;
            return Ok(None);
        }
        // After a rollback it is still the spec's revision that may have an update.
        let newest = self.newest(written).await;
        if self.status.rollback.is_some() {
            return self.create_stable(plan.create, prefills).await;
        }
        let obstacle = async { self.create_of(&*newest?, plan.create, prefills).await }.await;
        // What keeps these from being created must not be held against the new revision.
        let is_other = self.status.stable_revision() != Some(&written.revision);
        if is_other && !matches!(self.create_stable(plan.create_stable, prefills).await, Ok(None)) {
            self.recheck(Some(self.now + RETRY_AFTER));
        }
        obstacle
    }

    async fn create_stable(&mut self, count: u32, prefills: &[(String, Plan)]) -> Hindered {
        let is_needed = count > 0
            || self.status.rollback.is_some()
            || !self.status.pools.is_empty()
            || self.pods.iter().any(|pod| pod.shape.side.is_some() || pod.shape.workers.is_some());
        let stable = if is_needed { self.stable().await? } else { None };
        let Some(stable) = stable else { return Ok(None) };
        self.create_of(&stable, count, prefills).await
    }

    /// The two pools take turns, so that short room does not all go to one.
    async fn create_of(&mut self, revision: &Revision, count: u32, prefills: &[(String, Plan)]) -> Hindered {
        self.keep_network_policies(revision).await?;
        let key_secret = self.ensure_key_secret().await?;
        let prefills =
            prefills.iter().find(|(hash, _)| *hash == revision.hash).map_or(0, |(_, plan)| plan.create);
        let cache = self.usable_cache();
        let maker = Maker {
            model: self.model,
            status: &self.status,
            revision,
            key_secret: &key_secret,
            cache: cache.as_ref(),
        };
        let mut replicas = Vec::new();
        for pod in self.incomplete_groups().filter(|pod| pod.revision == revision.hash) {
            let mut missing = maker.replica(&pod.pool, pod.ordinal)?;
            missing.retain(|wanted| !self.pods.iter().any(|pod| pod.name == wanted.name_any()));
            replicas.extend(missing.into_iter().map(|pod| vec![pod]));
        }
        let mut new = Vec::new();
        for (pool, count) in [(PREFILL_POOL, prefills), (MAIN_POOL, count)] {
            let is_free = |ordinal: &u32| {
                let name = pods::replica_name(revision, pool, *ordinal);
                !self.memory.attempts.taken_names.contains(&name)
                    && !self.pods.iter().any(|pod| *pod.leader.as_ref().unwrap_or(&pod.name) == name)
            };
            let has = self.all_replicas().filter(|other| {
                other.pod.pool == pool && other.pod.revision == revision.hash && !other.state.is_leaving()
            });
            let ordinals = (0..u32::MAX).filter(is_free).take(count.min(CREATIONS_PER_PASS) as usize);
            new.extend((has.count()..).zip(ordinals).map(|(place, ordinal)| (place, pool, ordinal)));
        }
        new.sort_by_key(|(place, ..)| *place);
        for (_, pool, ordinal) in new {
            replicas.push(maker.replica(pool, ordinal)?);
        }
        for pods in replicas {
            if let Some(refusal) = self.reserve(&pods) {
                return Ok(Some((Obstacle::NoRoom, refusal)));
            }
            if pods.len() > 1 {
                self.ensure_group_service().await?;
            }
            self.create_pods(pods).await?;
        }
        Ok(None)
    }

    fn reserve(&self, pods: &[Pod]) -> Option<Cause> {
        let (operator, namespace) = (self.operator, self.model.namespace().unwrap_or_default());
        let cap = operator.options.tenants.of(&namespace).max_gpus?;
        let coming: Vec<_> =
            pods.iter().map(|pod| (pod.name_any(), template::shape(Some(&pod.metadata)).gpus)).collect();
        let held = operator.quota.reserve(&operator.pods, &namespace, &coming, cap, self.now).err()?;
        let gpus: u32 = coming.iter().map(|(_, gpus)| gpus).sum();
        let remedy = if gpus > cap { "Ask for fewer" } else { "Scale another model down" };
        let message = format!(
            "The namespace holds {held} of the {cap} GPUs that it may, and a replica needs {gpus}. \
             {remedy}, or raise the chart's tenants.{namespace}.maxGpus."
        );
        Some(Cause::new("QuotaExceeded", message))
    }

    async fn create_pods(&mut self, pods: Vec<Pod>) -> kube::Result<()> {
        let api =
            Api::<Pod>::namespaced(self.operator.client.clone(), &self.model.namespace().unwrap_or_default());
        for mut pod in pods {
            if let Some(node) = &self.memory.attempts.suspect_node {
                pods::prefer_other_nodes(&mut pod, node);
            }
            let has_metrics = template::shape(Some(&pod.metadata)).engine.has_open_metrics()
                && !pod.labels().contains_key(marks::LEADER_LABEL);
            if self.operator.options.scrape_annotations && has_metrics {
                pods::ask_to_be_scraped(&mut pod);
            }
            let (name, created) = (pod.name_any(), writes::create_if_absent(&api, &pod).await?);
            // If the name is held by a pod of ours that the watch has yet to show, waiting settles it.
            self.memory.expect(&name, created.as_ref().map_or(0, version), true, self.now);
            if created.is_none() {
                self.memory.attempts.taken_names.insert(name);
                self.recheck(Some(self.now));
                break;
            }
        }
        Ok(())
    }

    async fn ensure_group_service(&mut self) -> anyhow::Result<()> {
        let (name, namespace) = (self.model.name_any(), self.model.namespace().unwrap_or_default());
        let mut service: Service = serde_json::from_value(json!({
            "metadata": {"name": marks::group_service(&name, &self.entry.id)},
            // A group's pods must find each other before any of them is ready.
            "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {marks::MODEL_LABEL: marks::model_label(&name)}},
        }))?;
        writes::adopt(&mut service.metadata, self.model);
        writes::create_if_absent(&Api::namespaced(self.operator.client.clone(), &namespace), &service)
            .await?;
        Ok(())
    }

    async fn newest(&mut self, written: &Written) -> anyhow::Result<Arc<Revision>> {
        if let Some(known) = self.memory.revision.clone().filter(|known| known.hash == written.revision) {
            return Ok(known);
        }
        let running = self.pods.iter().map(|pod| pod.revision.as_str());
        let in_use: Vec<_> = running.chain(self.status.stable_revision()).collect();
        match revision::resolve(self.operator, self.model, written, self.pinned(written), &in_use).await? {
            Some(revision) => Ok(self.memory.revision.insert(Arc::new(revision)).clone()),
            None => Err(self.pin(written).await?.into()),
        }
    }

    /// If someone has deleted it, the spec's revision is all that is left to run.
    async fn stable(&mut self) -> anyhow::Result<Option<Arc<Revision>>> {
        let Some(hash) = self.status.stable_revision() else { return Ok(None) };
        if self.memory.stable.as_ref().is_none_or(|known| known.hash != hash) {
            self.memory.stable = revision::load(self.operator, self.model, hash).await?.map(Arc::new);
        }
        if self.memory.stable.is_none() {
            (self.status.stable, self.status.rollback, self.status.canary) = (None, None, None);
            self.recheck(Some(self.now));
        }
        Ok(self.memory.stable.clone())
    }

    /// The name follows the key, so the operator needs no right to read or change Secrets.
    async fn ensure_key_secret(&mut self) -> kube::Result<String> {
        let key = self.operator.secret.engine_key(&self.entry.id);
        let name = marks::child_name(&self.model.name_any(), &key) + "-key";
        let is_missed =
            |replica: &Assessed| replica.state == State::Failed && replica.cause.message.contains(&name);
        if !self.memory.has_engine_secret || self.all_replicas().any(is_missed) {
            let mut secret = writes::key_secret(&name, &key);
            writes::adopt(&mut secret.metadata, self.model);
            let api = Api::<Secret>::namespaced(
                self.operator.client.clone(),
                &self.model.namespace().unwrap_or_default(),
            );
            writes::create_if_absent(&api, &secret).await?;
            self.memory.has_engine_secret = true;
        }
        Ok(name)
    }
}
