//! One pass over one model: observe, scale, plan, apply, and report whatever came of it.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::runtime::controller::Action;

use super::assess::{Assessed, Background, changes_at};
use super::memory::{Entry, Memory};
use super::traffic::Load;
use super::{Operator, Stored, status};
use crate::api::model::ModelDeployment;
use crate::api::replica::{ReplicaPod, Step};
use crate::api::schedule::Floor;
use crate::api::status::ModelStatus;
use crate::api::{group, marks};
use crate::clock;
use crate::stats::Seconds;

pub struct Pass<'a> {
    pub operator: &'a Arc<Operator>,
    pub model: &'a ModelDeployment,
    pub entry: &'a Entry,
    pub memory: &'a mut Memory,
    pub pods: &'a [Arc<ReplicaPod>],
    /// The model's own, and those of its prefill pool.
    pub replicas: &'a [Assessed],
    pub prefills: &'a [Assessed],
    pub load: Load,
    /// Begins as the last one, and keeps what has been learnt.
    pub status: ModelStatus,
    /// What the scaler went by and found: the schedule's minimum, and the share of requests that each replica saves.
    pub floor: Floor,
    pub shares: Vec<f64>,
    /// Why `scaling.schedule` is not followed.
    pub schedule_problem: Option<String>,
    pub now: Seconds,
    recheck_at: Option<Seconds>,
}

pub async fn reconcile(stored: Arc<Stored>, operator: Arc<Operator>) -> kube::Result<Action> {
    operator.rush.lock().pass_begins();
    let action = pass(&stored, &operator).await;
    operator.rush.lock().pass_ends(clock::now());
    action
}

async fn pass(stored: &Stored, operator: &Arc<Operator>) -> kube::Result<Action> {
    let entry = operator.memories.of(stored, &operator.metrics);
    let memory = &mut *entry.memory.lock().await;
    if stored.0.as_ref().ok().is_none_or(|model| model.metadata.deletion_timestamp.is_some()) {
        operator.sharing.forget(&entry.id);
    }
    let model = match &stored.0 {
        Ok(model) if model.metadata.deletion_timestamp.is_none() => model,
        Ok(_) => return Ok(Action::await_change()),
        Err(unreadable) => {
            return status::report_unreadable(operator, memory, unreadable)
                .await
                .map(|()| Action::await_change());
        }
    };
    let (namespace, now) = (model.namespace().unwrap_or_default(), clock::now());
    let watched_version = operator.pods.newest_version(&namespace);
    let pods = operator.pods.of_model(&namespace, &entry.id);
    if !memory.sees_own_writes(&pods, watched_version, now) {
        return Ok(Action::requeue(Duration::from_millis(500)));
    }

    let holds_gpus = pods.iter().filter(|pod| !matches!(pod.step, Step::Unscheduled(_) | Step::Finished(_)));
    entry.metrics.count_gpu_time(Some(holds_gpus.map(|pod| pod.shape.gpus).sum()));
    memory.status = memory.status.take().or_else(|| model.status.clone());
    let mut status = memory.draft.take().or_else(|| memory.status.clone()).unwrap_or_default();
    if let Some(result) = memory.trial.examination.as_ref().and_then(|examination| examination.result()) {
        status.verification = Some(result.clone());
    }
    let (gpu_resource, has_broken_group) =
        (model.spec.workload.gpu_resource(), memory.attempts.has_broken_group);
    let mut background = Background { gpu_resource, status: &status, has_broken_group, prefills: &[], now };
    let (firsts, orphans) = group::replicas(&pods);
    let assess = |pool: &str, background: &Background| -> Vec<_> {
        let of_pool = firsts.iter().filter(|pod| pod.pool == pool);
        of_pool.map(|pod| Assessed::new(pod.clone(), memory.probes.verdict(pod), background)).collect()
    };
    let prefills = assess(marks::PREFILL_POOL, &background);
    background.prefills = &prefills;
    let replicas = assess(marks::MAIN_POOL, &background);
    let mut pass = Pass {
        operator,
        model,
        entry: &entry,
        status,
        memory,
        pods: &pods,
        replicas: &replicas,
        prefills: &prefills,
        load: operator.traffic.take_load(&entry.id),
        floor: Floor::default(),
        shares: Vec::new(),
        schedule_problem: None,
        now,
        recheck_at: None,
    };

    pass.recheck(pods.iter().filter_map(|pod| changes_at(pod)).filter(|at| *at > now).reduce(f64::min));
    let (last_revision, last_attempt) = (pass.status.revision.clone(), pass.status.attempt.clone());
    let written = pass.choose_revision();
    let is_new_attempt = pass.status.attempt != last_attempt;
    // The replicas were assessed by a verdict that may no longer stand.
    pass.recheck(is_new_attempt.then_some(now));
    let Memory { probes, trial, .. } = &mut *pass.memory;
    probes.sync(operator, &entry, &firsts, model, trial.examination.as_ref());
    pass.set_aside_trial_observations();
    let is_unproven = pass.status.is_unproven();
    pass.memory.usage.record(pass.load.traffic(), now);
    let gave_way = pass.give_way().await;
    let wanted = pass.scale(pass.status.revision != last_revision || is_new_attempt && is_unproven);
    let applied = match gave_way {
        Ok(false) => pass.converge(&written, wanted, &orphans).await,
        // The watch shows the drain in a moment, and starts the next pass.
        other => other.map(drop),
    };
    pass.note_stable();
    let reported = pass.report(wanted).await;
    pass.post(wanted);
    let guarded = pass.keep_budget(wanted).await;
    pass.memory.draft = Some(pass.status).filter(|draft| Some(draft) != pass.memory.status.as_ref());
    applied.and(reported).and(guarded)?;
    Ok(pass.recheck_at.map_or(Action::await_change(), |at| Action::requeue(clock::span(at - clock::now()))))
}

impl<'a> Pass<'a> {
    pub fn all_replicas(&self) -> impl Iterator<Item = &'a Assessed> + use<'a> {
        self.replicas.iter().chain(self.prefills)
    }

    pub fn recheck(&mut self, at: Option<Seconds>) {
        self.recheck_at = [self.recheck_at, at].into_iter().flatten().reduce(f64::min);
    }
}
