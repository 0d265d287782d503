//! What a replica can take, learnt from the requests that gateways have seen it serve.

mod curve;
mod estimate;
mod fit;
mod lengths;
mod loads;
mod paces;
mod published;
mod timing;

use self::curve::{MissCurve, Strains};
pub use self::estimate::Estimate;
pub use self::fit::TimingFit;
use self::lengths::Lengths;
use self::loads::Loads;
pub use self::loads::Period;
use self::paces::Paces;
pub use self::published::{Capacity, TargetAdmission};
pub use self::timing::{Mix, Timing};
use crate::stats::Seconds;
use crate::stats::load::Observation;
use crate::stats::mean::Average;
use crate::stats::targets::Targets;

/// The default target, as a multiple of a token's time alone on a replica.
const DEFAULT_TPOT: f64 = 3.5;
/// A target must leave this much over a request's time alone, or no replica count would meet it.
const MEETABLE: f64 = 1.1;
/// A prompt that alone takes this share of the target is long.
const LONG_PROMPT: f64 = 0.5;
/// The share of the allowed misses that is planned for. The rest is for what nothing foretells.
const PLANNED: f64 = 0.5;
const ASSUMED_SAFE_LOAD: f64 = 0.7;
/// How many requests a curve that was kept in status is worth.
const REMEMBERED_WEIGHT: f64 = 200.0;
const FIRST_AIM: f64 = 0.85;
const LOWEST_AIM: f64 = 0.5;
/// The aim moves after this many requests in full batches, by so much for their misses, and at most by a step.
const AIM_REQUESTS: u32 = 100;
const AIM_GAIN: f64 = 1.0;
const AIM_STEP: f64 = 0.03;
/// The share of answers that count as short, and of times that count as quickest.
const SHORT: f64 = 0.03;
const QUICK: f64 = 0.05;
/// The curve takes requests in sets, large enough to have a mean.
const CURVE_EVERY: Seconds = 3.0;
const CURVE_REQUESTS: usize = 16;
/// Chance seldom makes the answers of a set this many times as long as the mean.
const LONGER_ANSWERS: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Goal {
    /// Those that the user set.
    pub targets: Targets,
    pub attainment: f64,
    /// Whether gateways hold requests back to keep the targets. Only a simulation turns that off.
    pub admits: bool,
}

impl Default for Goal {
    fn default() -> Self {
        Self { targets: Targets::default(), attainment: 0.99, admits: true }
    }
}

impl Goal {
    fn planned_misses(self) -> f64 {
        (PLANNED * (1.0 - self.attainment)).max(1e-5)
    }
}

#[derive(Debug)]
pub struct Learner {
    fit: TimingFit,
    lengths: Lengths,
    /// How long a request could have queued and still been on time.
    slack: Average,
    unmeetable: Average,
    loads: Loads,
    curve: MissCurve,
    /// Since the curve was last brought up to date, with the sums of their loads and of their answers' lengths.
    strains: (Vec<Strains>, f64, f64),
    strains_since: Seconds,
    /// Where between a token's time alone (0) and its target (1) gateways aim.
    aim: f64,
    /// Requests in full batches since it last moved, and those of them that missed their TPOT.
    full_batches: (u32, u32),
    short_answer: f64,
    /// How long the quickest first and later tokens take, over their fitted times alone.
    quickest: [f64; 2],
    paces: Paces,
    targets: Targets,
}

impl Learner {
    pub fn new(remembered: Option<&Capacity>, goal: Goal) -> Self {
        let mut learner = Self {
            fit: TimingFit::default(),
            lengths: Lengths::default(),
            slack: Average::default(),
            unmeetable: Average::default(),
            loads: Loads::default(),
            curve: MissCurve::assumed(ASSUMED_SAFE_LOAD, goal.planned_misses(), None),
            strains: Default::default(),
            strains_since: 0.0,
            aim: FIRST_AIM,
            full_batches: (0, 0),
            short_answer: 4.0,
            quickest: [1.0; 2],
            paces: Paces::default(),
            targets: goal.targets,
        };
        let Some(known) = remembered.filter(|known| known.safe_load > 0.0) else { return learner };
        let mix = known.mix();
        learner.fit = TimingFit::seeded(known.timing, mix);
        learner.lengths = Lengths::of(mix);
        learner.loads.highest = known.safe_load;
        [learner.unmeetable, learner.slack] = [
            known.unmeetable_share,
            (known.ttft_target - known.timing.first_token_alone(mix.prompt)).max(0.0),
        ]
        .map(|value| Average::of(value, REMEMBERED_WEIGHT));
        learner.curve = MissCurve::assumed(known.safe_load, goal.planned_misses(), Some(REMEMBERED_WEIGHT));
        if let Some((admission, tpot)) = known.admission.as_ref().zip(known.tpot_target) {
            let alone = known.timing.per_output_token;
            learner.aim = ((admission.token_time - alone) / (tpot - alone).max(1e-9)).clamp(LOWEST_AIM, 1.0);
        }
        learner
    }

    pub fn estimate(&self, goal: Goal, slots: u32) -> Option<Estimate<'_>> {
        Some(Estimate::new(self, goal, self.fit.timing()?, slots))
    }

    /// The engine has changed, or is about to.
    pub fn doubt(&mut self) {
        self.paces = Paces::default();
        self.curve.doubt();
        // Their loads were worked out with timings that no longer held.
        self.strains = Default::default();
        self.unmeetable = Average::of(self.unmeetable.value(), 1.0);
    }

    pub fn arrived(&mut self, requests: u64, prompt_tokens: u64, now: Seconds) {
        self.lengths.arrived(requests, prompt_tokens, now);
    }

    pub fn ran(&mut self, period: Period, goal: Goal, slots: u32) {
        if let Some(limits) = self.estimate(goal, slots).map(|estimate| estimate.limits()) {
            self.loads.record(period, limits);
        }
    }

    pub fn observe(&mut self, all: &[Observation], goal: Goal, slots: u32, processing: u32, now: Seconds) {
        if std::mem::replace(&mut self.targets, goal.targets) != goal.targets {
            self.curve = MissCurve::assumed(ASSUMED_SAFE_LOAD, goal.planned_misses(), None);
            (self.unmeetable, self.slack, self.aim) = (Average::default(), Average::default(), FIRST_AIM);
        }
        let before = self.estimate(goal, slots).map(|known| (known.timing, known.targets(), known.batch));
        for seen in all {
            if let Some((timing, targets, batch)) = before {
                let load = self.loads.since(now - seen.took - seen.waited);
                self.judge(seen, timing, targets, load, now);
                self.tune_aim(seen, timing, goal, batch, processing);
                self.paces.record(&seen.replica, timing.pace(seen), now);
            }
            let is_short = (seen.output as f64) < self.short_answer;
            self.short_answer = (self.short_answer * (1.0 + 0.1 * (SHORT - f64::from(is_short)))).max(1.0);
            self.lengths.ended(seen, now);
            if !self.paces.is_straggler(&seen.replica) && self.fit.observe(seen, self.lengths.mix(), now) {
                self.doubt();
            }
        }
        if !all.is_empty() {
            self.paces.compare(now);
        }
        let (mix, (strains, loads, outputs)) = (self.lengths.mix(), &mut self.strains);
        let is_due = strains.len() >= CURVE_REQUESTS && now - self.strains_since >= CURVE_EVERY;
        if let Some((timing, ..)) = before.filter(|_| is_due && !self.fit.is_in_doubt()) {
            let crowding = timing.per_neighbour(mix) / timing.work(mix, slots);
            let [load, output] = [loads, outputs].map(|sum| std::mem::take(sum) / strains.len() as f64);
            // When answers grow, their mean follows late, and the misses of an overload would be put down to a low load.
            if output <= LONGER_ANSWERS * mix.output.max(1.0) {
                self.curve.observe(load, crowding, strains, now);
            }
            strains.clear();
            self.strains_since = now;
        }
    }

    fn judge(
        &mut self,
        seen: &Observation,
        timing: Timing,
        targets: Targets,
        load: Option<f64>,
        now: Seconds,
    ) {
        let own = Mix { prompt: seen.prompt as f64, output: seen.output as f64 };
        let later_share = 1.0 - 1.0 / own.output.max(1.0);
        let times = match seen.first_token {
            Some(first) => [
                (seen.waited + first, timing.first_token_alone(own.prompt), targets.ttft),
                (
                    (seen.took - first) / own.output.max(1.0),
                    timing.per_output_token * later_share,
                    targets.tpot,
                ),
            ],
            None => {
                [(seen.waited + seen.took, timing.alone(own), targets.whole(seen.output)), (0.0, 0.0, None)]
            }
        };
        let (mut strains, mut is_unmeetable) = (Strains::default(), false);
        for (place, (time, alone, target)) in times.into_iter().enumerate() {
            let Some(mut target) = target.filter(|target| *target > 0.0) else { continue };
            // Times alone are inferred from busy replicas, so the quickest requests correct them.
            let quickest = &mut self.quickest[place];
            *quickest =
                (*quickest * (1.0 + 0.1 * (QUICK - f64::from(time < alone * *quickest)))).clamp(0.2, 1.0);
            // The fit is a straight line, and a prompt that takes much of its target may well take longer than that.
            let is_long =
                place == 0 && alone > LONG_PROMPT * target && !self.paces.is_straggler(&seen.replica);
            let at_least = if is_long { timing.least_first_token_alone(seen) } else { 0.0 };
            let alone = (alone * *quickest).max(at_least).min(time);
            if target < alone * MEETABLE {
                (target, is_unmeetable) = (alone * DEFAULT_TPOT, time > target);
            }
            if place == 0 {
                self.slack.record((target - time + seen.waited).max(0.0), 500.0, now);
            }
            strains[place] = (time - alone).max(0.0) / (target - alone);
        }
        // An overloaded replica does not show what it could do alone.
        if load.is_some() || seen.neighbours < 2.0 {
            self.unmeetable.record(f64::from(is_unmeetable), 2000.0, now);
        }
        if let Some(load) = load {
            self.strains.0.push(strains);
            self.strains.1 += load;
            self.strains.2 += own.output;
        }
    }

    fn tune_aim(&mut self, seen: &Observation, timing: Timing, goal: Goal, batch: u32, processing: u32) {
        let was_full = (0.75..1.15).contains(&((seen.neighbours + 1.0) / f64::from(batch)));
        let Some(target) = goal.targets.tpot.filter(|_| was_full && goal.admits && seen.output > 1) else {
            return;
        };
        let first = seen.first_token.unwrap_or(timing.first_token_alone(seen.prompt as f64));
        let (count, missed) = &mut self.full_batches;
        (*count, *missed) =
            (*count + 1, *missed + u32::from((seen.took - first) / seen.output as f64 > target));
        // A change shows only a generation later, so the next one waits that long.
        if *count >= processing + AIM_REQUESTS {
            let excess =
                f64::from(std::mem::take(missed)) / f64::from(std::mem::take(count)) - goal.planned_misses();
            self.aim = (self.aim - (AIM_GAIN * excess).clamp(-AIM_STEP, AIM_STEP)).clamp(LOWEST_AIM, 1.0);
        }
    }
}

#[cfg(test)]
pub(super) mod tests;
