//! What demand may be one start-up time from now: what followed the earlier moments that were like this one.
//!
//! Moments are alike in their demand and in how it had been growing. So a quiet spell is compared with other
//! quiet spells and the bursts that ended them, and a morning's ramp says nothing about the afternoon.
//!
//! Where demand jumps about a usual level, a rise is likelier from a trough than from a peak. How much so is learnt too.

use std::collections::VecDeque;

use crate::stats::Seconds;

const KEPT: usize = 1500;
/// Demand is compared as if it were this many replicas more, so that silence has a size.
const BASE: f64 = 0.1;
/// Rises are counted in classes of this ratio.
const CLASS: f64 = 1.03;
const CLASSES: usize = 320;
/// Moments this far apart, as logarithms of ratios, count a quarter as much.
const ALIKE_DEMAND: f64 = 0.7;
const ALIKE_GROWTH: f64 = 0.08;
/// A moment of this age counts half as much as a new one.
const AGE: Seconds = 1800.0;
/// What is assumed is worth this long a history.
const ASSUMED_WEIGHT: Seconds = 120.0;
/// It is assumed that this share of a steady growth goes on.
const TREND_KEPT: f64 = 0.7;
/// A change of this logarithm within one horizon is more than noise.
const JUMP: f64 = 0.08;
/// That a jump's size does not depend on where it starts is worth a jump or two, in seconds times squared logarithms.
const ASSUMED_NO_PULL: f64 = 2.0;
pub const ASSUMED_HEADROOM: f64 = 0.04;

#[derive(Clone, Copy, Debug)]
struct Moment {
    at: Seconds,
    /// How long it stands for.
    span: Seconds,
    /// These three are logarithms.
    size: f64,
    growth: f64,
    rise: Option<f64>,
}

impl Moment {
    fn weight(&self, now: Seconds) -> f64 {
        self.span.min(AGE) / (1.0 + (now - self.at) / AGE)
    }

    fn jump(&self) -> Option<f64> {
        self.rise.filter(|rise| rise.abs() > JUMP)
    }
}

/// Demands in replicas' worth of work, each with its chance.
pub type Chances = Vec<(f64, f64)>;

#[derive(Debug)]
pub struct Outlook {
    moments: VecDeque<Moment>,
    assumed_rise: f64,
}

/// Requests a second, and the seconds of a replica that each takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub rate: f64,
    pub work: Seconds,
}

impl Demand {
    pub fn replicas(self) -> f64 {
        self.rate * self.work
    }

    /// In requests, so that learning more about the engine does not look like a change in the traffic.
    fn size(self) -> f64 {
        (self.rate + BASE / self.work).ln()
    }
}

impl Outlook {
    pub fn new(headroom: f64) -> Self {
        Self { moments: VecDeque::new(), assumed_rise: headroom.clamp(0.01, 0.5).ln_1p() }
    }

    pub fn record(&mut self, demand: Demand, horizon: Seconds, now: Seconds) {
        let every = (horizon / 10.0).max(5.0);
        if self.moments.back().is_some_and(|last| now - last.at < every) {
            return;
        }
        let size = demand.size();
        if let Some(last) = self.moments.back_mut() {
            last.span = now - last.at;
        }
        for moment in self.moments.iter_mut().rev().take_while(|moment| moment.rise.is_none()) {
            moment.rise = (now - moment.at >= horizon).then_some(size - moment.size);
        }
        if self.moments.len() == KEPT {
            self.moments.pop_front();
        }
        let growth = self.growth(size, horizon, now);
        self.moments.push_back(Moment { at: now, span: every, size, growth, rise: None });
    }

    /// Over one horizon. It counts only as far as it went on through three quarters of it, so that a step is no trend.
    fn growth(&self, size: f64, horizon: Seconds, now: Seconds) -> f64 {
        let (window, mut later, mut quarters) = (horizon.max(120.0), size, [0.0; 4]);
        for (back, rise) in (1..).zip(&mut quarters) {
            let then = now - window * f64::from(back) / 4.0;
            let Some(place) = self.moments.partition_point(|moment| moment.at <= then).checked_sub(1) else {
                return 0.0;
            };
            *rise = later - self.moments[place].size;
            later -= *rise;
        }
        quarters.sort_by(f64::total_cmp);
        let steady = quarters[1].max(0.0) + quarters[2].min(0.0);
        (4.0 * steady * horizon / window).clamp(-ALIKE_GROWTH / 2.0, 0.5)
    }

    /// 0 if jumps are the same ratios wherever they start, and 1 if they end at the same levels: a regression's slope.
    fn pull(&self, now: Seconds) -> f64 {
        let jumps = self.moments.iter().filter_map(|one| Some((one.weight(now), one.size, one.jump()?)));
        let (total, sizes) = jumps
            .clone()
            .fold((1e-9, 0.0), |(total, sizes), (weight, size, _)| (total + weight, sizes + weight * size));
        let (mut spread, mut falls) = (ASSUMED_NO_PULL, 0.0);
        for (weight, size, rise) in jumps {
            let above = size - sizes / total;
            spread += weight * above * above;
            falls -= weight * above * rise;
        }
        // After a long calm, the present level is the usual one.
        let calm = self.moments.iter().rfind(|one| one.jump().is_some()).map_or(0.0, |last| now - last.at);
        (falls / spread).clamp(0.0, 1.0) / (1.0 + (calm / AGE).powi(4))
    }

    /// None is below the present demand, which must be served meanwhile.
    pub fn chances(&self, demand: Demand, horizon: Seconds, now: Seconds) -> Chances {
        let size = demand.size();
        let (growth, pull) = (self.growth(size, horizon, now), self.pull(now));
        let mut classes = [0.0; CLASSES];
        let class = |rise: f64| ((rise / CLASS.ln()).round().max(0.0) as usize).min(CLASSES - 1);
        let nearness = |apart: f64| (1.0 + apart * apart).powi(-2);
        for moment in &self.moments {
            let Some(rise) = moment.rise else { continue };
            let apart = (moment.size - size) / ALIKE_DEMAND;
            let alike = nearness(apart * apart) * nearness((moment.growth - growth) / ALIKE_GROWTH);
            let pulled = moment.jump().map_or(0.0, |_| pull * (moment.size - size));
            classes[class(rise + pulled)] += moment.weight(now) * alike;
        }
        // A surge weighs one horizon. One that has not come again by half that weight, at `AGE`, is no pattern.
        let mut left_out = horizon / 2.0;
        for weight in classes.iter_mut().rev() {
            let cut = weight.min(left_out);
            (*weight, left_out) = (*weight - cut, left_out - cut);
        }
        let trend = growth.max(0.0) * TREND_KEPT;
        for (times, share) in [(0.0, 0.45), (1.0, 0.35), (2.0, 0.15), (3.0, 0.05)] {
            classes[class(trend + times * self.assumed_rise)] += share * ASSUMED_WEIGHT;
        }
        let total: f64 = classes.iter().sum();
        let seen = classes.iter().enumerate().filter(|(_, weight)| **weight > total * 1e-4);
        seen.map(|(class, weight)| {
            (((demand.replicas() + BASE) * CLASS.powi(class as i32) - BASE).max(0.0), weight / total)
        })
        .collect()
    }
}
