//! How fast each replica is. One that is slower than the rest runs small batches slowly, and would teach the fit
//! that a large batch costs nothing. So it is left out of the fit, and counted as part of a replica.

use std::collections::BTreeMap;

use crate::stats::mean::Average;
use crate::stats::{Id, Seconds, significant};

/// A replica that takes this many times as long is slow.
const SLOW: f64 = 1.2;
/// A pace rests on about this many requests, and on at least so many.
const MEMORY: f64 = 30.0;
const LEAST_REQUESTS: f64 = 8.0;
/// A replica that has ended no request for this long may have gone, and is compared with none.
const RECENT: Seconds = 60.0;

#[derive(Debug, Default)]
pub struct Paces {
    /// The logarithm of each one's time over the fitted time.
    all: BTreeMap<Id, Average>,
    /// Those that are slow beside the median replica.
    stragglers: Vec<Id>,
    /// The share of the fleet's speed that they lose.
    pub lost: f64,
}

impl Paces {
    pub fn record(&mut self, replica: &Id, pace: f64, now: Seconds) {
        self.all.entry(replica.clone()).or_default().record(pace.clamp(0.3, 3.0).ln(), MEMORY, now);
    }

    pub fn compare(&mut self, now: Seconds) {
        self.all.retain(|_, pace| pace.is_fresh(now));
        let mut recent: Vec<_> = self
            .known()
            .filter(|(_, pace)| pace.age(now) < RECENT)
            .map(|(id, pace)| (pace.value(), id))
            .collect();
        recent.sort_by(|a, b| a.0.total_cmp(&b.0));
        let usual = recent.get(recent.len().saturating_sub(1) / 2).map_or(0.0, |(pace, _)| *pace);
        let slow = &recent[recent.partition_point(|(pace, _)| *pace <= usual + SLOW.ln())..];
        let lost =
            slow.iter().map(|(pace, _)| 1.0 - (usual - pace).exp()).sum::<f64>() / recent.len().max(1) as f64;
        (self.stragglers, self.lost) = (slow.iter().map(|(_, id)| Id::clone(id)).collect(), lost);
    }

    pub fn is_straggler(&self, replica: &Id) -> bool {
        self.stragglers.contains(replica)
    }

    /// Those that need limits of their own, with how many times as long as the fit says they take.
    pub fn slow_replicas(&self) -> BTreeMap<String, f64> {
        let slow = self.known().filter(|(_, pace)| pace.value() > SLOW.ln());
        slow.map(|(id, pace)| (id.to_string(), significant(pace.value().exp()))).collect()
    }

    fn known(&self) -> impl Iterator<Item = (&Id, &Average)> {
        self.all.iter().filter(|(_, pace)| pace.weight() >= LEAST_REQUESTS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_is_a_straggler_only_beside_others_that_still_serve() {
        for (case, seen, want, lost) in [
            ("one of four", &[(1.0, 99.0), (1.1, 99.0), (2.0, 99.0), (1.0, 99.0)][..], &["2"][..], 0.125),
            ("one of two", &[(2.0, 99.0), (1.0, 99.0)], &["0"], 0.25),
            ("all alike", &[(2.0, 99.0), (2.2, 99.0)], &[], 0.0),
            ("the others have gone", &[(1.0, 0.0), (1.0, 0.0), (2.0, 99.0)], &[], 0.0),
        ] {
            let mut paces = Paces::default();
            for (number, (pace, at)) in seen.iter().enumerate() {
                (0..20).for_each(|_| paces.record(&number.to_string().into(), *pace, *at));
            }
            paces.compare(100.0);
            assert_eq!(paces.stragglers.iter().map(|id| &**id).collect::<Vec<_>>(), want, "{case}");
            assert!((paces.lost - lost).abs() < 1e-9, "{case}: {}", paces.lost);
        }
    }
}
