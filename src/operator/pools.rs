//! Sizes a big model's further pools, and plans its prefill replicas.

use std::collections::BTreeSet;

use super::assess::Assessed;
use super::reconcile::Pass;
use crate::api::marks::PREFILL_POOL;
use crate::api::pool::Pool;
use crate::api::status::PoolStatus;
use crate::decide::phase::State;
use crate::decide::rollout::{self, Plan, Reason};
use crate::decide::scale::{Observed, Policy, Scaler, Traffic};
use crate::decide::split::{self, Decoders, PrefillLoad};
use crate::decide::stages::{Fleet, Stage};

impl<'a> Pass<'a> {
    pub fn prefill_load(&self) -> PrefillLoad {
        let serving = || {
            self.prefills.iter().filter_map(|replica| Some((&replica.pod.id, replica.pod.serving_facts()?)))
        };
        PrefillLoad {
            prompt_tokens: self.load.prefill_tokens,
            in_flight: serving().map(|(id, _)| self.load.in_flight(id)).sum(),
            slots: serving().map(|(_, facts)| facts.slots).sum(),
        }
    }

    /// `seen` has the prefill pool's traffic, and the model's own figures otherwise.
    pub fn scale_pools(&mut self, seen: Observed) {
        let workload = &self.model.spec.workload;
        let stages = workload.stages.iter().flatten().map(|stage| (&*stage.name, &stage.pool));
        let written: Vec<_> =
            workload.prefill.iter().map(|pool| (PREFILL_POOL, pool)).chain(stages).collect();
        // One that the spec has lost lasts as long as its pods, and as a rollback could bring them back.
        let (status, aim) = (&self.status, &*self.memory.attempts.revision);
        let may_return =
            status.rollback.is_some() || status.stable_revision().is_some_and(|stable| stable != aim);
        let is_kept = |name: &str| may_return || self.pods.iter().any(|pod| pod.pool == name);
        self.status
            .pools
            .retain(|pool| written.iter().any(|(name, _)| *name == pool.name) || is_kept(&pool.name));
        for (name, pool) in written {
            if self.status.pool(name).is_none() {
                self.status.pools.push(PoolStatus {
                    name: name.into(),
                    size: pool.policy().least(),
                    ..PoolStatus::default()
                });
            }
        }
        match &workload.prefill {
            Some(pool) => self.scale_prefill(pool, seen),
            None => self.memory.pools.prefill_scaler = None,
        }
        self.scale_stages();
    }

    fn scale_prefill(&mut self, written: &Pool, seen: Observed) {
        let Some(pool) = self.status.pools.iter_mut().find(|pool| pool.name == PREFILL_POOL) else { return };
        let slots =
            self.prefills.iter().filter_map(|replica| replica.pod.serving_facts()).map(|facts| facts.slots);
        pool.slots_per_replica = slots.min().or(pool.slots_per_replica);
        let seen = Observed {
            goal: split::prefill_goal(seen.goal),
            floor: 0,
            slots_per_replica: pool.slots_per_replica,
            serving: pool.ready_replicas,
            starting: self.prefills.iter().filter(|replica| replica.state == State::Starting).count() as u32,
            ..seen
        };
        let begin = || Scaler::new(pool.size, pool.capacity.as_ref(), seen.goal, self.now);
        let scaler = self.memory.pools.prefill_scaler.get_or_insert_with(|| Box::new(begin()));
        let (before, policy) = (pool.size, written.policy());
        let is_held = self.model.only_advises() && matches!(policy, Policy::Auto { .. });
        let decision = scaler.decide(if is_held { Policy::Fixed(before) } else { policy }, &seen, self.now);
        if !seen.observations.is_empty() {
            pool.capacity = scaler.capacity(&seen).or(pool.capacity.take());
        }
        pool.size = decision.replicas;
        self.recheck(decision.recheck_at);
        if let Some(reason) = decision.reason {
            self.note_scaling(Some(PREFILL_POOL), before, decision.replicas, &reason);
        }
    }

    fn scale_stages(&mut self) {
        let Some(written) = &self.model.spec.workload.stages else { return };
        let stage = |(number, stage): (usize, &crate::api::pool::Stage)| {
            let known = self.status.pool(&stage.name)?;
            Some(Stage {
                policy: stage.pool.policy(),
                size: known.size,
                slots: stage.pool.max_concurrency.filter(|_| !self.model.only_advises()),
                busy: self.load.stage_seconds.get(number).copied().unwrap_or(0.0),
                serving: known.ready_replicas,
            })
        };
        let stages: Vec<_> = (1..).zip(written).filter_map(stage).collect();
        let (pipelines, startup) = (self.status.ready_replicas, self.status.startup_time.unwrap_or(0.0));
        let Traffic { complete, processing, .. } = self.load.traffic();
        let scaler = &mut self.memory.pools.stage_scaler;
        let change = scaler.decide(&stages, Fleet { pipelines, processing, complete, startup }, self.now);
        let can_shrink = stages.iter().any(|stage| stage.size > stage.policy.least());
        let recheck_at = scaler.recheck_at().filter(|_| can_shrink && pipelines > 0);
        self.recheck(change.map(|_| self.now).or(recheck_at));
        if let Some((place, size, why)) = change {
            let name = &written[place].name;
            self.status.pools.iter_mut().filter(|pool| pool.name == *name).for_each(|pool| pool.size = size);
            self.note_scaling(Some(name), stages[place].size, size, &why);
        }
    }

    /// How many more old replicas than one must go, for a new one to get a prefill replica too.
    pub fn room_for_prefill(&self) -> u32 {
        let (aim, workload) = (&self.memory.attempts.revision, &self.model.spec.workload);
        let old = self.replicas.iter().find(|replica| replica.pod.revision != *aim);
        let wanted = self
            .prefills_of(aim)
            .iter()
            .map(|replica| replica.pod.gpus().saturating_sub(replica.pod.held_gpus()))
            .min();
        let wanted = wanted.or(workload
            .of_prefill()
            .filter(|_| self.status.rollback.is_none())
            .map(|pool| pool.replica_gpus()));
        wanted.zip(old).map_or(0, |(wanted, old)| wanted.div_ceil(old.pod.gpus().max(1)))
    }

    /// Old prefill replicas go with their decode replicas, so those stay while the new ones' successors load.
    pub fn wait_for_prefill(&self, decoders: &[&Assessed], plan: &mut Plan) {
        let aim = &self.memory.attempts.revision;
        if self.prefills_of(aim).iter().any(|replica| replica.state == State::Starting) {
            plan.retire.retain(|(index, reason)| {
                *reason != Reason::Outdated || decoders[*index].state != State::Serving
            });
        }
    }

    pub fn prefills_of(&self, revision: &str) -> Vec<&'a Assessed> {
        self.prefills
            .iter()
            .filter(|replica| replica.pod.revision == revision && !replica.pod.is_lost(self.now))
            .collect()
    }

    /// Each revision's own plan. `plan` is that of `decoders`.
    pub fn plan_prefill(&mut self, wanted: u32, decoders: &[&Assessed], plan: &Plan) -> Vec<(String, Plan)> {
        let size = self.status.pool(PREFILL_POOL).map(|pool| pool.size);
        if size.is_none() && self.pods.iter().all(|pod| pod.shape.side.is_none()) {
            return Vec::new();
        }
        let (aim, stable) = (&self.memory.attempts.revision, self.status.stable_revision());
        let revisions =
            self.all_replicas().map(|replica| &replica.pod).filter(|pod| pod.shape.side.is_some());
        let mut revisions: BTreeSet<_> = revisions.map(|pod| pod.revision.clone()).collect();
        revisions.extend(
            self.model
                .spec
                .workload
                .prefill
                .as_ref()
                .filter(|_| self.status.rollback.is_none())
                .map(|_| aim.clone()),
        );
        let stays = |(index, replica): &(usize, &&Assessed)| {
            !replica.state.is_leaving() && plan.retire.iter().all(|(retired, _)| retired != index)
                || plan.revive.contains(index)
        };
        let staying: Vec<_> =
            decoders.iter().enumerate().filter(stays).map(|(_, replica)| &replica.pod.revision).collect();
        let of_all = wanted.min(staying.len() as u32 + plan.create + plan.create_stable);
        let count = |revision: String| {
            let created = [(Some(&**aim), plan.create), (stable, plan.create_stable)];
            let created: u32 =
                created.iter().filter(|(of, _)| *of == Some(&*revision)).map(|(_, count)| count).sum();
            let own = Decoders {
                staying: staying.iter().filter(|other| ***other == revision).count() as u32 + created,
                has_any: decoders
                    .iter()
                    .any(|other| other.pod.revision == revision && other.state != State::Terminating),
            };
            (split::prefill_replicas(size.unwrap_or(1), own, of_all), revision)
        };
        let counts: Vec<_> = revisions.into_iter().map(count).collect();
        self.memory
            .pools
            .prefill_planners
            .retain(|known, _| counts.iter().any(|(_, revision)| revision == known));
        let plan_one = |(count, revision): (u32, String)| {
            let plain = |replica: &&Assessed| rollout::Replica { current: true, ..self.plain(replica) };
            let replicas: Vec<_> = self.prefills_of(&revision).iter().map(plain).collect();
            let planner = self.memory.pools.prefill_planners.entry(revision.clone()).or_default();
            let plan = planner.plan(count, &replicas, self.model.rollout_strategy(), false, self.now);
            self.recheck(plan.recheck_at);
            (revision, plan)
        };
        counts.into_iter().map(plan_one).collect()
    }
}
