//! How many replicas a model needs to keep its targets, now and one start-up time from now.
//!
//! The result is a total, not an increment, so replicas that are still starting are never asked for twice.

mod meter;
mod size;
mod why;

use std::collections::VecDeque;

use self::meter::Meter;
pub use self::why::{Reason, Why};
use super::capacity::{Capacity, Estimate, Goal};
use super::demand::outlook::Chances;
use crate::stats::Seconds;
use crate::stats::load::Observation;

const TICK: Seconds = 1.0;
/// The count is worked out this often, and sooner if demand moves by `RESIZE_AT`.
const RESIZE_EVERY: Seconds = 5.0;
const RESIZE_AT: f64 = 0.05;
/// No replica is given up until the counts of this long agree, or this soon after the load was not known.
const SETTLE: Seconds = 20.0;
/// A replica is given up only if it would not be wanted at this much more demand. Each time that one is
/// soon wanted back the margin widens, so noise cannot keep the count moving.
const LEAST_MARGIN: f64 = 0.03;
const MOST_MARGIN: f64 = 0.12;
/// One step down leads to at most this many times the highest load that has been run, or takes a quarter away.
const EXPLORING: f64 = 1.3;
/// While the count rests on open requests alone, it is at most this many times the replicas that serve.
const MOST_GROWTH: u32 = 3;
/// Until it has watched the traffic for this many horizons, or this long, the outlook knows nothing of what may follow.
const WATCHED_HORIZONS: f64 = 2.0;
const LONGEST_WATCH: Seconds = 600.0;
const REGRET_WITHIN: Seconds = 3600.0;
const MARGIN_HALF_LIFE: Seconds = 2.0 * 3600.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    Fixed(u32),
    Auto { min: u32, max: u32, idle_after: Seconds },
}

impl Policy {
    pub fn minimum(self) -> u32 {
        let (Self::Fixed(count) | Self::Auto { min: count, .. }) = self;
        count
    }

    /// What a pool that is awake has at least.
    pub fn least(self) -> u32 {
        self.minimum().max(1)
    }
}

/// All gateways' load on one model. The counters never fall, and count refused requests too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub arrived: u64,
    /// The arrivals that are work for the model, and their estimated tokens.
    pub prompts: u64,
    pub prompt_tokens: u64,
    pub refused: u64,
    pub queued: u32,
    pub processing: u32,
    /// Whether every gateway is heard from. What is missing is not idle.
    pub complete: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Observed<'a> {
    pub goal: Goal,
    /// What the schedule asks for.
    pub floor: u32,
    pub traffic: Traffic,
    /// Requests that have been served since the last decision.
    pub observations: &'a [Observation],
    pub slots_per_replica: Option<u32>,
    pub startup: Option<Seconds>,
    pub serving: u32,
    pub starting: u32,
    /// The revision has changed, and should run once even if no request asks for it.
    pub has_new_revision: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub replicas: u32,
    /// Set when the count changes.
    pub reason: Option<Reason>,
    /// What the traffic would need, while `scaling.max` is less.
    pub capped_from: Option<u32>,
    /// When time alone could change the answer.
    pub recheck_at: Option<Seconds>,
}

/// A count, and what it rests on.
#[derive(Clone, Copy, Debug)]
struct Wish {
    at: Seconds,
    demand: f64,
    wanted: u32,
    /// With the margin.
    kept: u32,
    why: Why,
}

#[derive(Debug)]
pub struct Scaler {
    replicas: u32,
    meter: Meter,
    wish: Option<Wish>,
    /// Falling counts, each with the last time that as many were worth keeping.
    kept: VecDeque<(Seconds, u32, Why)>,
    /// Too little is known to give up a replica before this.
    holds_until: Seconds,
    began: Seconds,
    margin: f64,
    /// When a replica was last given up, and at what demand.
    shrank: (Seconds, f64),
    headroom: f64,
    last_active: Seconds,
    last_arrived: u64,
    is_resting: bool,
}

impl Scaler {
    /// With no history, `replicas` is held as if it had just been needed.
    pub fn new(replicas: u32, remembered: Option<&Capacity>, goal: Goal, now: Seconds) -> Self {
        Self {
            replicas,
            meter: Meter::new(remembered, goal, now),
            wish: None,
            kept: VecDeque::new(),
            holds_until: now + 3.0 * SETTLE,
            began: now,
            margin: LEAST_MARGIN,
            shrank: (f64::NEG_INFINITY, 0.0),
            headroom: remembered.map_or(0.0, |known| known.headroom),
            last_active: now,
            last_arrived: 0,
            is_resting: false,
        }
    }

    /// The count that runs is not the one that was last decided.
    pub fn take_over(&mut self, replicas: u32, now: Seconds) {
        (self.replicas, self.holds_until) = (replicas, now + 2.0 * SETTLE);
    }

    /// `None` until a few requests have been served.
    pub fn capacity(&self, seen: &Observed) -> Option<Capacity> {
        Some(self.meter.estimate(seen)?.capacity(self.replicas, self.headroom))
    }

    /// The share of the requests that each of `replicas` keeps from missing, given those before it.
    pub fn shares(&self, seen: &Observed, replicas: u32) -> Vec<f64> {
        match self.meter.estimate(seen) {
            Some(estimate) => {
                size::shares(&estimate, self.meter.demand.replicas() * (1.0 + self.headroom), replicas)
            }
            None => (1..=replicas).map(|number| 1.0 / f64::from(number)).collect(),
        }
    }

    pub fn decide(&mut self, policy: Policy, seen: &Observed, now: Seconds) -> Decision {
        let traffic = seen.traffic;
        let is_busy = traffic.queued + traffic.processing > 0;
        let active = seen.has_new_revision || traffic.arrived > self.last_arrived || is_busy;
        self.last_arrived = traffic.arrived;
        if active || seen.starting > 0 || !traffic.complete {
            self.last_active = now;
        }
        self.meter.record(seen, self.is_resting, now);
        let (before, mut capped_from) = (self.replicas, None);
        let (replicas, why, recheck_at) = match policy {
            Policy::Fixed(replicas) => {
                self.take_over(replicas, now);
                (replicas, Why::Fixed, None)
            }
            Policy::Auto { min: 0, .. } if self.replicas + seen.floor == 0 && !active => {
                (0, Why::Quiet, None)
            }
            Policy::Auto { min: 0, idle_after, .. }
                if seen.floor == 0 && now - self.last_active >= idle_after =>
            {
                self.kept.clear();
                (0, Why::Idle { after: idle_after }, None)
            }
            Policy::Auto { min, max, idle_after } => {
                let (floor, wish) = (min.max(seen.floor).clamp(1, max.max(1)), self.wish(seen, now));
                let (held, why) = self.hold(wish, seen, now);
                let replicas = held.clamp(floor, max.max(1));
                capped_from = (held > max).then_some(held);
                let why = match replicas {
                    _ if replicas == min && wish.wanted < min => Why::Minimum,
                    _ if replicas == seen.floor && (wish.wanted < floor || !active) => Why::Schedule,
                    1 if self.replicas == 0 && seen.has_new_revision => Why::NewRevision,
                    1 if self.replicas == 0 => Why::Wake,
                    _ => why,
                };
                let is_settled = replicas == floor && now - self.last_active > SETTLE;
                let idle_at = (min + seen.floor == 0).then_some(self.last_active + idle_after);
                (replicas, why, if is_settled { idle_at } else { Some(now + TICK) })
            }
        };
        self.is_resting = !is_busy && recheck_at.is_none_or(|at| at > now + TICK);
        self.replicas = replicas;
        self.learn_margin(before, now);
        let reason = (replicas != before).then_some(Reason { why, capped_from });
        let capped_from = capped_from.filter(|_| now - self.last_active < SETTLE / 2.0);
        Decision { replicas, reason, capped_from, recheck_at }
    }

    fn wish(&mut self, seen: &Observed, now: Seconds) -> Wish {
        let (demand, open) = (self.meter.demand.replicas(), self.meter.clients.peak());
        let Some(estimate) = self.meter.estimate(seen) else {
            let slots = seen.slots_per_replica.unwrap_or(u32::MAX).max(1);
            // A queue that built up while nothing served says little, so the fleet grows by steps.
            let wanted =
                open.div_ceil(slots.into()).clamp(1, (MOST_GROWTH * seen.serving.max(1)).into()) as u32;
            let why = if open > 0 { Why::Unmeasured { open, slots } } else { Why::Quiet };
            return Wish { at: now, demand, wanted, kept: wanted, why };
        };
        let holds = |last: &Wish| now - last.at < RESIZE_EVERY && demand <= last.demand * (1.0 + RESIZE_AT);
        if let Some(last) = self.wish.filter(holds) {
            return last;
        }
        let chances = self.meter.outlook.chances(self.meter.demand, Meter::horizon(seen), now);
        let ahead = met_ahead(&chances).max(demand);
        let wish = self.work_out(&estimate, &chances, ahead, seen, now);
        if demand > 0.5 {
            self.headroom = ahead / demand - 1.0;
        }
        if let Some(last) = self.wish {
            self.margin =
                LEAST_MARGIN + (self.margin - LEAST_MARGIN) * ((last.at - now) / MARGIN_HALF_LIFE).exp2();
        }
        *self.wish.insert(wish)
    }

    fn work_out(
        &self,
        estimate: &Estimate,
        chances: &Chances,
        ahead: f64,
        seen: &Observed,
        now: Seconds,
    ) -> Wish {
        let (demand, Traffic { queued, processing, .. }) = (self.meter.demand.replicas(), seen.traffic);
        let size = |times| size::replicas(estimate, chances, times);
        let (mut wanted, rate, startup) = (size(1.0), self.meter.demand.rate, seen.startup.unwrap_or(0.0));
        let mut kept = wanted;
        if wanted < self.replicas {
            // A start-up that is called off is wasted, so that takes a clear fall.
            let margin = if seen.starting > 0 { MOST_MARGIN } else { self.margin };
            // What a much higher load than any so far would do is a guess, so it is approached by steps.
            let tried = ((demand / estimate.highest_tried_load() / EXPLORING).ceil() as u32)
                .min(self.replicas * 3 / 4);
            // Generations that outlast the noticing of their arrival still hold their slots.
            kept = size(1.0 + margin).max(tried).max(processing.div_ceil(estimate.slots));
        }
        let (each, ahead) = (estimate.requests_per_second(wanted), ahead / estimate.mean_work());
        // Where fewer replicas would serve the mean, it is a rare surge that the count provides for.
        let mut rates = chances.iter().map(|(demand, _)| demand / estimate.mean_work());
        let fewer = f64::from(wanted - 1) * each;
        let ahead = rates.find(|rate| *rate > fewer).filter(|_| ahead <= fewer).unwrap_or(ahead);
        let mut why = if ahead < 0.1 * each && wanted == 1 {
            Why::Quiet
        } else {
            Why::Load { rate, each, ahead, startup, wanted }
        };
        // Spare capacity clears most queues before a new replica could.
        let (within, most) = ((2.0 * startup).max(120.0), estimate.most_load() / estimate.mean_work());
        let clearing =
            ((rate + f64::from(queued) / within) / most).min(self.meter.clients.peak() as f64).ceil() as u32;
        if queued > 0 && clearing > wanted {
            (wanted, why) = (clearing, Why::Backlog { rate, queued, most, within });
        }
        // A young fit knows the work well, and how little of it a replica can take within the targets badly.
        if self.meter.is_warming_up(now) {
            wanted = wanted.min(1 + (f64::from(MOST_GROWTH) * demand) as u32);
        }
        // Evenly paced arrivals look the same, and would overload fewer replicas. So this never lowers the count.
        if let Some(clients) = self.meter.clients.fixed() {
            let each = estimate.clients();
            let needed =
                clients.div_ceil(each).min(clients.div_ceil(estimate.slots).max(MOST_GROWTH * seen.serving));
            if needed >= wanted.min(self.replicas) {
                why = Why::Clients { clients, each };
            }
            wanted = needed.max(wanted.min(self.replicas));
        }
        Wish { at: now, demand, wanted, kept: kept.max(wanted), why }
    }

    /// Up at once; down to the highest count that was lately worth keeping.
    fn hold(&mut self, wish: Wish, seen: &Observed, now: Seconds) -> (u32, Why) {
        if !seen.traffic.complete || self.meter.is_warming_up(now) {
            self.holds_until = self.holds_until.max(now + SETTLE);
        }
        self.kept.retain(|(at, count, _)| *count > wish.kept && now - at < SETTLE);
        self.kept.push_back((now, wish.kept, wish.why));
        let (_, kept, why) = self.kept[0];
        let has_watched = now - self.began >= (WATCHED_HORIZONS * Meter::horizon(seen)).min(LONGEST_WATCH);
        if kept < self.replicas && now >= self.holds_until && has_watched {
            (kept, why)
        } else {
            (self.replicas.max(wish.wanted), wish.why)
        }
    }

    fn learn_margin(&mut self, before: u32, now: Seconds) {
        let (demand, (shrank_at, shrank_to)) = (self.meter.demand.replicas(), self.shrank);
        if self.replicas < before {
            self.shrank = (now, demand);
        } else if self.replicas > before && now - shrank_at < REGRET_WITHIN {
            self.shrank.0 = f64::NEG_INFINITY;
            if demand < shrank_to * (1.03 + self.margin) {
                self.margin = (self.margin * 2.0).min(MOST_MARGIN);
            }
        }
    }
}

/// The mean demand that a request will meet.
fn met_ahead(chances: &Chances) -> f64 {
    let moment = |power| chances.iter().map(|(demand, chance)| demand.powi(power) * chance).sum::<f64>();
    moment(2) / moment(1).max(1e-9)
}

#[cfg(test)]
mod tests;
