//! Fits a [`Timing`] to the requests that replicas have served, by least squares on relative errors.
//!
//! Hours at one batch size say little about what a larger or smaller batch costs. So requests are kept in classes
//! by their batch size, and a common class neither outweighs nor displaces a rare one.

use super::timing::{Mix, TERMS, Terms, Timing, after_first_token, until_first_token, whole};
use crate::stats::Seconds;
use crate::stats::fit::Equations;
use crate::stats::load::Observation;
use crate::stats::summary::percentile;

const CLASSES: usize = 12;
/// A class remembers about this many requests, and none for long.
const MEMORY: f64 = 4000.0;
const HALF_LIFE: Seconds = 1800.0;
/// The fit is renewed after this many requests, once they also span `BLOCK_TIME`.
const BLOCK: usize = 24;
const BLOCK_TIME: Seconds = 5.0;
/// Fewer requests say too little.
const LEAST_OBSERVED: usize = 8;
/// Two blocks in a row whose medians are further off than this mean that the engine has changed.
const CHANGE: f64 = 1.15;
/// A class with this many requests can show that, and one near it a change of `CLEAR_CHANGE` times.
const CLEAR_CHANGE: f64 = 1.8;
const WELL_KNOWN: f64 = 32.0;
/// A request that is more than this many times as slow as foretold counts for less.
const OUTLIER: f64 = 3.0;
/// How many requests an earlier fit is worth, and an assumption.
const SEED_WEIGHT: f64 = 0.3;
const ASSUMED_WEIGHT: f64 = 0.03;

#[derive(Clone, Copy, Debug, Default)]
struct Rows {
    equations: Equations<TERMS>,
    requests: f64,
    /// The sum of the logarithms of their paces, which is not 0 where the engine is not linear.
    misfit: f64,
    /// In how many blocks they came.
    renewals: u32,
}

impl Rows {
    fn are_well_known(&self) -> bool {
        self.requests >= WELL_KNOWN / 2.0 && self.renewals >= 3
    }

    fn times(self, kept: f64) -> Self {
        Self {
            equations: self.equations.times(kept),
            requests: self.requests * kept,
            misfit: self.misfit * kept,
            ..self
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            equations: self.equations.plus(other.equations),
            requests: self.requests + other.requests,
            misfit: self.misfit + other.misfit,
            renewals: self.renewals.saturating_add(u32::from(other.requests > 0.0)),
        }
    }
}

#[derive(Debug, Default)]
pub struct TimingFit {
    timing: Timing,
    /// By class. Both are empty until a request is seen, since most models of a large fleet are idle.
    known: Vec<Rows>,
    /// Since the fit was last renewed.
    new: Vec<Rows>,
    seed: Equations<TERMS>,
    observed: usize,
    has_seen_streams: bool,
    /// How much slower than usual those of them were that could show a change, as logarithms.
    surprises: Vec<f64>,
    block: (usize, Seconds),
    last_surprise: f64,
    /// The last block's rows wait for this one to say whether the engine has changed.
    was_held: bool,
}

fn usual_terms(mix: Mix) -> Terms {
    let (prompt, output, others) = (mix.prompt.max(1.0), mix.output.max(2.0), 8.0);
    [1.0, prompt, prompt, output, output * others, prompt * others, others]
}

fn only(term: usize, value: f64) -> Terms {
    std::array::from_fn(|other| if other == term { value } else { 0.0 })
}

impl TimingFit {
    /// Begins at `timing`, and lets a few dozen requests overrule it.
    pub fn seeded(timing: Timing, mix: Mix) -> Self {
        let mut seed = Equations::default();
        for (term, usual) in usual_terms(mix).into_iter().enumerate() {
            let (only, size) = (only(term, usual), timing.alone(mix));
            seed.add(only, usual * timing.weights()[term], SEED_WEIGHT / (size * size));
        }
        Self { timing, seed, observed: BLOCK, ..Self::default() }
    }

    pub fn timing(&self) -> Option<Timing> {
        (self.observed >= LEAST_OBSERVED).then_some(self.timing)
    }

    /// Whether the latest requests may be the first of a changed engine.
    pub fn is_in_doubt(&self) -> bool {
        self.was_held || self.surprises.last().is_some_and(|newest| newest.abs() > CLEAR_CHANGE.ln())
    }

    /// Returns whether the engine turned out to have changed.
    pub fn observe(&mut self, seen: &Observation, mix: Mix, now: Seconds) -> bool {
        self.add(seen);
        self.block = (self.block.0 + 1, if self.block.0 == 0 { now } else { self.block.1 });
        if self.observed > BLOCK && (self.block.0 < BLOCK || now - self.block.1 < BLOCK_TIME) {
            return false;
        }
        let (is_telling, newest) = (self.surprises.len() >= BLOCK / 2, self.surprises.last().copied());
        let surprise = percentile(&mut self.surprises, 0.5).filter(|_| is_telling).unwrap_or(0.0);
        // A change may begin late in a block, and the fit must not explain it away before the next one tells.
        let newest = newest.filter(|newest| newest.abs() > CLEAR_CHANGE.ln() && !self.was_held);
        let surprise_so_far =
            if surprise.abs() < CHANGE.ln() { newest.unwrap_or(surprise) } else { surprise };
        let before = std::mem::replace(&mut self.last_surprise, surprise_so_far);
        let aged = ((self.block.1 - now).max(-60.0) / HALF_LIFE).exp2();
        self.block.0 = 0;
        self.surprises.clear();
        let has_changed = surprise.abs() >= CHANGE.ln();
        self.was_held = if has_changed { before * surprise.signum() < CHANGE.ln() } else { newest.is_some() };
        if self.was_held {
            return false;
        } else if has_changed {
            // Left to absorb a change slowly, the fit would blame the larger batches that come with it.
            let pace = surprise.exp().clamp(1.0 / OUTLIER, OUTLIER);
            let slowed = |rows: Rows| Rows { equations: rows.equations.slowed(pace), misfit: 0.0, ..rows };
            for rows in &mut self.known {
                *rows = slowed(*rows).times((WELL_KNOWN / rows.requests).min(1.0));
            }
            // These are from both sides of the change.
            self.new.fill(Rows::default());
            (self.seed, self.last_surprise) = (self.seed.slowed(pace), 0.0);
        }
        for (known, new) in self.known.iter_mut().zip(self.new.iter_mut()) {
            *known = known.times(aged * (MEMORY / known.requests).min(1.0)).plus(std::mem::take(new));
        }
        self.seed = self.seed.times(aged);
        self.solve(mix);
        has_changed
    }

    fn add(&mut self, seen: &Observation) {
        for classes in [&mut self.known, &mut self.new] {
            classes.resize(CLASSES, Rows::default());
        }
        let class = ((seen.neighbours as u32 + 1).ilog2() as usize).min(CLASSES - 1);
        let (known, new) = (&self.known[class], &mut self.new[class]);
        let is_known = known.are_well_known();
        let mut add = |terms: Terms, time: Seconds, least: Seconds| {
            // Errors are relative to what was foretold, since the time itself would favour the quick.
            let size = if is_known { self.timing.time(terms).max(time / OUTLIER) } else { time.max(least) };
            new.equations.add(terms, time, size.max(1e-3).powi(-2));
        };
        match seen.first_token {
            Some(first) if seen.output > 1 => {
                add(until_first_token(seen), first, 0.0);
                // When a first token is held up on its way the rest come at once, which must not outweigh all else.
                add(after_first_token(seen), seen.took - first, first);
            }
            _ => add(whole(seen), seen.took, 0.0),
        }
        let pace = self.timing.pace(seen).max(1e-3).ln();
        if is_known {
            self.surprises.push(pace - known.misfit / known.requests);
            new.misfit += pace.clamp(-1.0, 1.0);
        } else if self.known[class.saturating_sub(2)..CLASSES.min(class + 3)].iter().any(Rows::are_well_known)
        {
            // An engine that slows down fills its batch, so the change shows first in a class next to the known.
            self.surprises.push(if pace.abs() > CLEAR_CHANGE.ln() { pace } else { 0.0 });
        }
        new.requests += 1.0;
        self.observed += 1;
        self.has_seen_streams |= seen.first_token.is_some();
    }

    fn solve(&mut self, mix: Mix) {
        let weighed =
            self.known.iter().map(|rows| rows.equations.times(rows.requests.max(1.0).sqrt().recip()));
        let mut all = weighed.fold(self.seed, Equations::plus);
        // Where nothing shows otherwise, a term is 0, but a prompt holds up others for as long as it does itself.
        let size = self.timing.first_token_alone(mix.prompt).max(1e-2);
        all.add([0.0, mix.prompt, 0.0, 0.0, 0.0, -mix.prompt, 0.0], 0.0, ASSUMED_WEIGHT / (size * size));
        if self.has_seen_streams {
            all.add([0.0, mix.prompt, -mix.prompt, 0.0, 0.0, 0.0, 0.0], 0.0, ASSUMED_WEIGHT / (size * size));
        }
        // At one batch size, a token's time is put down to the step, and any other to the prompts and the batch.
        let weights = [1.0, 0.01, 0.01, 0.01, 1.0, 0.01, 0.1].map(|weight| weight * ASSUMED_WEIGHT.powi(2));
        for (term, usual) in usual_terms(mix).into_iter().enumerate() {
            all.add(only(term, usual), 0.0, weights[term] / self.timing.alone(mix).max(1e-2).powi(2));
        }
        self.timing = Timing::of_weights(all.solve(self.timing.weights()));
    }
}
