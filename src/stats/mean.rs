//! Means that favour recent samples.

use serde::{Deserialize, Serialize};

use super::Seconds;

const HALF_LIFE: Seconds = 10.0;
/// However sparse the traffic, about the last five samples count.
const LEAST_KEPT: f64 = 0.8;

/// Follows a change within seconds. Several gateways can pool theirs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentMean {
    sum: f64,
    weight: f64,
    /// When the newest sample was taken.
    at: Seconds,
}

impl RecentMean {
    pub fn record(&mut self, sample: f64, now: Seconds) {
        let kept = decay(now - self.at).max(LEAST_KEPT);
        *self = Self { sum: self.sum * kept + sample, weight: self.weight * kept + 1.0, at: now };
    }

    /// Only a sample changes it, so an idle model's figures stand still.
    pub fn value(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }

    /// About how many samples it rests on.
    pub fn weight(&self) -> f64 {
        self.weight
    }

    /// The same mean on a clock that reads `by` more.
    pub fn shifted(self, by: Seconds) -> Self {
        Self { at: self.at + by, ..self }
    }

    pub fn pooled(self, other: Self) -> Self {
        if self.weight == 0.0 || other.weight == 0.0 {
            return if self.weight == 0.0 { other } else { self };
        }
        let at = self.at.max(other.at);
        let (mine, theirs) = (decay(at - self.at), decay(at - other.at));
        Self {
            sum: self.sum * mine + other.sum * theirs,
            weight: self.weight * mine + other.weight * theirs,
            at,
        }
    }
}

/// A steadier mean, over a given number of samples or a quarter of an hour, whichever is less.
#[derive(Clone, Copy, Debug, Default)]
pub struct Average {
    value: f64,
    weight: f64,
    at: Seconds,
}

impl Average {
    const SPAN: Seconds = 900.0;
    const FEWEST: f64 = 30.0;

    pub fn of(value: f64, weight: f64) -> Self {
        Self { value, weight, at: 0.0 }
    }

    pub fn record(&mut self, sample: f64, samples: f64, now: Seconds) {
        self.record_sum(sample, 1.0, samples, now);
    }

    pub fn record_sum(&mut self, sum: f64, count: f64, samples: f64, now: Seconds) {
        let fading = ((now - self.at) / Self::SPAN).clamp(count / samples, count / Self::FEWEST);
        let weight = self.weight / (1.0 + fading) + count;
        *self = Self { value: self.value + (sum - count * self.value) / weight, weight, at: now };
    }

    /// 0 before the first sample.
    pub fn value(&self) -> f64 {
        self.value
    }

    pub fn weight(&self) -> f64 {
        self.weight
    }

    pub fn age(&self, now: Seconds) -> Seconds {
        now - self.at
    }

    pub fn is_fresh(&self, now: Seconds) -> bool {
        self.age(now) < Self::SPAN
    }
}

/// A long average that shortens its memory while the samples differ from it by more than chance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Following {
    long: Average,
    /// Of how far samples are from it.
    drift: Average,
    variance: Average,
}

impl Following {
    const LONG: f64 = 10_000.0;
    const SHORT: f64 = 100.0;
    const DEVIATIONS: f64 = 5.5;

    pub fn of(value: f64) -> Self {
        Self { long: Average::of(value, Self::SHORT), ..Self::default() }
    }

    /// Samples that come together may be sorted, so they are judged together.
    pub fn record(&mut self, samples: &[u64], now: Seconds) {
        let span = Self::SHORT.max(4.0 * samples.len() as f64);
        for apart in
            samples.iter().map(|sample| *sample as f64 - self.long.value).filter(|_| self.long.weight > 0.0)
        {
            self.drift.record(apart, 2.0 * span, now);
            self.variance.record(apart * apart, 10.0 * span, now);
        }
        if self.drift.value.powi(2) * 2.0 * self.drift.weight > Self::DEVIATIONS.powi(2) * self.variance.value
        {
            self.long.weight = self.long.weight.min(span);
        }
        samples.iter().for_each(|sample| self.long.record(*sample as f64, Self::LONG, now));
    }

    pub fn weight(&self) -> f64 {
        self.long.weight
    }

    pub fn value(&self) -> f64 {
        self.long.value
    }
}

fn decay(elapsed: Seconds) -> f64 {
    (-elapsed.max(0.0) / HALF_LIFE).exp2()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean_of(samples: impl IntoIterator<Item = (f64, Seconds)>) -> RecentMean {
        let mut mean = RecentMean::default();
        samples.into_iter().for_each(|(sample, at)| mean.record(sample, at));
        mean
    }

    #[test]
    fn follows_a_change_within_a_minute() {
        let mean = mean_of((0..160).map(|second| (if second < 100 { 1.0 } else { 3.0 }, f64::from(second))));
        assert!((mean.value().unwrap() - 3.0).abs() < 0.05);
    }

    #[test]
    fn pools_by_count_and_age() {
        let three_short = mean_of([(1.0, 500.0); 3]);
        assert_eq!(three_short.pooled(mean_of([(5.0, 500.0)])).value(), Some(2.0));
        assert!((three_short.pooled(mean_of([(5.0, 0.0)])).value().unwrap() - 1.0).abs() < 1e-6);
        assert_eq!(RecentMean::default().pooled(three_short.shifted(-1e6)).value(), Some(1.0));
        assert_eq!(RecentMean::default().value(), None);
    }
}
