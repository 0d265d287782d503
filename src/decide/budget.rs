//! When status writes that can wait are made: under a fleet-wide budget, and not during a rush.

use crate::stats::Seconds;

const WRITES_PER_SECOND: f64 = 10.0;
const LEAST_GAP_PER_MODEL: Seconds = 2.0;
/// A rush is this many passes waiting for the API server at once, and lasts this long after that.
const RUSHING_PASSES: u32 = 16;
const RUSH_LINGERS: Seconds = 1.0;
/// A rush may never end, so it holds no write for longer.
const LONGEST_HOLD: Seconds = 60.0;
const ASK_AGAIN: Seconds = 5.0;

/// When many models start at once, their pods go before the news of them.
#[derive(Debug, Default)]
pub struct Rush {
    passes: u32,
    until: Seconds,
}

impl Rush {
    pub fn pass_begins(&mut self) {
        self.passes += 1;
    }

    pub fn pass_ends(&mut self, now: Seconds) {
        self.until = if self.passes >= RUSHING_PASSES { now + RUSH_LINGERS } else { self.until };
        self.passes -= 1;
    }

    pub fn is_on(&self, now: Seconds) -> bool {
        self.passes >= RUSHING_PASSES || now < self.until
    }
}

#[derive(Debug, Default)]
pub struct WriteBudget {
    next_free: Seconds,
}

/// One model's place in line.
#[derive(Debug, Default)]
pub struct Turn {
    last_write: Seconds,
    booked: Option<Seconds>,
    held_since: Option<Seconds>,
}

impl Turn {
    /// During a rush: when to ask again, unless the write has waited long enough.
    pub fn hold(&mut self, now: Seconds) -> Option<Seconds> {
        (now < *self.held_since.get_or_insert(now) + LONGEST_HOLD).then_some(now + ASK_AGAIN)
    }

    pub fn wrote(&mut self, now: Seconds) {
        *self = Self { last_write: now, ..Self::default() };
    }
}

impl WriteBudget {
    /// When a model with new figures may write them. Turns are booked in order, so no model starves.
    pub fn write_at(&mut self, turn: &mut Turn, now: Seconds) -> Seconds {
        if now < turn.last_write + LEAST_GAP_PER_MODEL {
            return turn.last_write + LEAST_GAP_PER_MODEL;
        }
        *turn.booked.get_or_insert_with(|| {
            let at = self.next_free.max(now);
            self.next_free = at + 1.0 / WRITES_PER_SECOND;
            at
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rush_lasts_while_many_passes_wait_and_a_second_more() {
        let mut rush = Rush::default();
        (1..RUSHING_PASSES).for_each(|_| rush.pass_begins());
        assert!(!rush.is_on(0.0));
        rush.pass_begins();
        assert!(rush.is_on(1.0));
        rush.pass_ends(70.0);
        assert_eq!([70.5, 71.0].map(|now| rush.is_on(now)), [true, false]);
    }

    #[test]
    fn each_write_is_held_for_a_minute_at_most() {
        let mut turn = Turn::default();
        assert_eq!([1.0, 60.0, 61.0].map(|now| turn.hold(now)), [Some(6.0), Some(65.0), None]);
        turn.wrote(61.0);
        assert_eq!(turn.hold(62.0), Some(67.0));
    }

    #[test]
    fn busy_models_share_the_budget_evenly() {
        for (models, each) in [(1, 50), (10, 50), (200, 5)] {
            let mut budget = WriteBudget::default();
            let mut turns: Vec<_> = (0..models).map(|_| (Turn::default(), 0u32)).collect();
            for now in (0..1600).map(|tick| 10.0 + f64::from(tick) / 16.0) {
                for (turn, writes) in &mut turns {
                    if budget.write_at(turn, now) <= now {
                        turn.wrote(now);
                        *writes += 1;
                    }
                }
            }
            assert!(turns.iter().all(|(_, writes)| writes.abs_diff(each) <= 1), "{models}: {turns:?}");
        }
    }
}
