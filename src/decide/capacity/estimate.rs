//! What has been learnt, put to use under one goal: the work of a request, and the misses at a load.

use super::loads::Limits;
use super::{Capacity, DEFAULT_TPOT, Goal, Learner, MEETABLE, Mix, TargetAdmission, Timing};
use crate::stats::targets::Targets;
use crate::stats::{Seconds, rounded, significant};

/// The default target, as a multiple of the mean prompt's time alone on a replica.
const DEFAULT_TTFT: f64 = 10.0;
const LEAST_DEFAULT_TTFT: Seconds = 0.5;
/// Fixed clients' mean answer is to take this share of the time that the targets allow.
const CLIENTS_SHARE: f64 = 0.75;
/// The share of what a short answer could make up for that a request may fall behind.
const GRACE: f64 = 0.15;

#[derive(Clone, Copy, Debug)]
pub struct Estimate<'a> {
    learner: &'a Learner,
    goal: Goal,
    pub timing: Timing,
    pub mix: Mix,
    pub slots: u32,
    /// What gateways run at once on a replica.
    pub batch: u32,
}

impl<'a> Estimate<'a> {
    pub(super) fn new(learner: &'a Learner, goal: Goal, timing: Timing, slots: u32) -> Self {
        let unlimited = Self {
            learner,
            goal,
            timing,
            mix: learner.lengths.mix(),
            slots: slots.max(1),
            batch: slots.max(1),
        };
        Self { batch: unlimited.batch_within(unlimited.kept_token_time()), ..unlimited }
    }

    pub fn targets(&self) -> Targets {
        let ttft = (DEFAULT_TTFT * self.timing.first_token_alone(self.mix.prompt)).max(LEAST_DEFAULT_TTFT);
        let tpot = Some(DEFAULT_TPOT * self.timing.per_output_token).filter(|tpot| *tpot > 0.0);
        self.goal.targets.or(Targets { ttft: Some(ttft), tpot, latency: None })
    }

    /// What to aim at to keep `tpot`. `None` if nothing would.
    fn token_time(&self, tpot: Option<Seconds>) -> Option<Seconds> {
        let alone = self.timing.per_output_token;
        let tpot = tpot.filter(|tpot| self.mix.output > 1.0 && *tpot >= alone * MEETABLE)?;
        Some(alone + (tpot - alone) * self.learner.aim)
    }

    /// Holding requests back costs throughput, so it is done only for a target that the user set.
    fn kept_token_time(&self) -> Option<Seconds> {
        self.token_time(self.goal.targets.tpot.filter(|_| self.goal.admits))
    }

    fn batch_within(&self, token_time: Option<Seconds>) -> u32 {
        token_time.map_or(self.slots, |time| self.timing.batch_within(time, self.mix).min(self.slots))
    }

    /// How many clients that each ask again at once a replica can serve.
    pub fn clients(&self) -> u32 {
        let (targets, Self { timing, mix, .. }) = (self.targets(), self);
        let whole = targets.whole(mix.output as u64).unwrap_or(f64::INFINITY) * CLIENTS_SHARE;
        let alone = timing.alone(*mix);
        let in_time = if whole > alone {
            1.0 + (whole - alone) / timing.per_neighbour(*mix).max(1e-12)
        } else {
            f64::INFINITY
        };
        // A few tokens' pace is mostly chance, so no target is assumed for it.
        let tpot = self.goal.targets.tpot.or(targets.tpot.filter(|_| mix.output >= 16.0));
        self.batch_within(self.token_time(tpot)).min(in_time as u32)
    }

    /// The seconds of a replica that `requests` with `prompt_tokens` between them use up.
    pub fn work(&self, requests: f64, prompt_tokens: f64) -> Seconds {
        requests * self.work_of(Mix { prompt: prompt_tokens / requests.max(1.0), ..self.mix }, self.slots)
    }

    fn work_of(&self, mix: Mix, batch: u32) -> Seconds {
        self.timing.work(mix, batch) / (1.0 - self.learner.paces.lost)
    }

    pub fn mean_work(&self) -> Seconds {
        self.work_of(self.mix, self.slots)
    }

    pub(super) fn limits(&self) -> Limits {
        Limits {
            work: self.mean_work(),
            alone: self.timing.alone(self.mix),
            batch: self.batch,
            most_load: self.most_load(),
        }
    }

    /// That a replica has run at without being overloaded.
    pub fn highest_tried_load(&self) -> f64 {
        self.learner.loads.highest.max(0.05)
    }

    /// Past this load the queue grows.
    pub fn most_load(&self) -> f64 {
        self.mean_work() / self.work_of(self.mix, self.batch)
    }

    /// The share of requests that would miss on `replicas`, with `demand` replicas' worth of work arriving.
    pub fn misses(&self, demand: f64, replicas: u32) -> f64 {
        let (replicas, batch) = (f64::from(replicas), f64::from(self.batch));
        let (load, work) = (demand / replicas, self.timing.work(self.mix, self.batch));
        let spare = 1.0 - load / self.most_load();
        if spare <= 0.0 {
            return 1.0;
        }
        // A full queue gives no warning, so it is foretold: the chance to find every slot taken, after Halfin
        // and Whitt, and then to wait too long. A batch that slows as it grows fills sooner than plain slots.
        let fixed_share = self.timing.alone(self.mix) / (work * batch);
        let margin = spare * (replicas * batch / fixed_share).sqrt();
        let waiting =
            1.2 * margin + 0.31 * margin * margin + spare * replicas * self.learner.slack.value() / work;
        let waits = if waiting < 20.0 { (-waiting).exp() } else { 0.0 };
        self.learner.curve.share_at(load).max(waits)
    }

    /// Where many requests are late whatever is done, a few more matter less.
    pub fn planned_misses(&self) -> f64 {
        self.goal.planned_misses().max(self.learner.unmeetable.value() / 4.0)
    }

    /// The highest load at which `misses` is within the plan, beyond those that any load has.
    fn highest_load(&self, misses: impl Fn(f64) -> f64) -> f64 {
        let (mut low, mut high, allowed) = (0.0, 1.0, self.planned_misses() + misses(0.0));
        for _ in 0..12 {
            let middle = f64::midpoint(low, high);
            if misses(middle) <= allowed { low = middle } else { high = middle }
        }
        high
    }

    /// Of each of `replicas`, within the targets.
    pub fn requests_per_second(&self, replicas: u32) -> f64 {
        let replicas = replicas.max(1);
        self.highest_load(|load| self.misses(load * f64::from(replicas), replicas)) / self.mean_work()
    }

    pub fn capacity(&self, replicas: u32, headroom: f64) -> Capacity {
        let (learner, targets) = (self.learner, self.targets());
        let admission = self.kept_token_time().map(|token_time| TargetAdmission {
            batch_limit: self.batch,
            token_time: significant(token_time),
            grace: significant(GRACE * learner.short_answer * (token_time - self.timing.per_output_token)),
            slow_replicas: learner.paces.slow_replicas(),
        });
        Capacity {
            requests_per_second: significant(self.requests_per_second(replicas)),
            max_requests_per_second: significant(1.0 / self.mean_work()),
            ttft_target: targets.ttft.map_or(0.0, significant),
            tpot_target: targets.tpot.map(significant),
            unmeetable_share: rounded(learner.unmeetable.value()),
            admission,
            prompt_tokens: significant(self.mix.prompt),
            output_tokens: significant(self.mix.output),
            safe_load: significant(self.highest_load(|load| learner.curve.share_at(load))),
            headroom: rounded(headroom),
            timing: self.timing.map(significant),
        }
    }
}
