//! Whether one run of an engine may serve, when to probe it, and when to give up on it.
//!
//! A replica is loading until it first answers, serves after a passed probe, and is out of service after
//! one failure. Output that reaches clients is proof of life, so a busy replica is probed seldom, and only a wrong
//! answer counts against it.

use crate::stats::Seconds;

const RETRY_AFTER: Seconds = 1.0;
/// Fewer failures in a row than this may be a hiccup.
const FAILURES_TO_BE_SURE: u32 = 3;
/// The first generation may compile kernels, so a replica that has never served gets longer.
const FIRST_ANSWER_GRACE: f64 = 3.0;
/// A whole answer shows nothing until it ends, and an engine without metrics shows nothing either.
const LONGEST_SILENCE: Seconds = 600.0;
/// Babble flows as well as any output, so a busy replica is still probed, at this many times the interval.
const BUSY_INTERVALS: f64 = 3.0;
/// Among more pods than this, those with no request are probed that much less often, so that an idle fleet costs no more.
const PODS_AT_FULL_RATE: f64 = 500.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    pub interval: Seconds,
    pub timeout: Seconds,
}

/// What a probe found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    Passed,
    /// The server is not up, or says that it is loading.
    NotUp,
    /// The test prompt was not answered in time.
    Late {
        /// Whether the engine's own counters moved meanwhile, if it has any.
        engine_worked: Option<bool>,
        in_flight: u32,
        /// Streams that have had output wait for more.
        has_streams: bool,
    },
    /// The engine says that it has no room for the test prompt.
    Full {
        in_flight: u32,
    },
    Wrong,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Loading,
    Well,
    /// Out of service, and may well come back.
    Unwell,
    Failed,
    /// Failed for long enough to be replaced.
    Hopeless,
}

#[derive(Debug)]
pub struct Health {
    pub timing: Timing,
    has_served: bool,
    failures: u32,
    failing_since: Seconds,
    last_alive: Seconds,
    last_probed: Option<Seconds>,
    began: Seconds,
}

impl Health {
    pub fn new(timing: Timing, has_served: bool, now: Seconds) -> Self {
        Self {
            timing,
            has_served,
            failures: 0,
            failing_since: now,
            last_alive: now,
            last_probed: None,
            began: now,
        }
    }

    /// The replica delivered output to a client.
    pub fn saw_output(&mut self, now: Seconds) {
        self.last_alive = now;
    }

    pub fn record(&mut self, finding: Finding, probe_began: Seconds, now: Seconds) {
        self.last_probed = Some(now);
        let silence = now - self.last_alive;
        let excused = match finding {
            Finding::Passed => {
                (self.has_served, self.failures, self.last_alive) = (true, 0, now);
                return;
            }
            Finding::NotUp => !self.has_served,
            Finding::Late { engine_worked, in_flight, has_streams } => {
                let works = engine_worked.unwrap_or(!has_streams && silence < LONGEST_SILENCE);
                self.last_alive > probe_began || in_flight > 0 && works
            }
            Finding::Full { in_flight } => {
                self.has_served
                    && silence < if in_flight > 0 { LONGEST_SILENCE } else { self.timing.interval }
            }
            Finding::Wrong => false,
        };
        if excused || self.failures == 0 {
            self.failing_since = now;
        }
        self.failures += u32::from(!excused);
    }

    pub fn condition(&self) -> Condition {
        let Timing { interval, timeout } = self.timing;
        let grace = if self.has_served { 1.0 } else { FIRST_ANSWER_GRACE };
        let patience = f64::from(FAILURES_TO_BE_SURE) * (interval + timeout) * grace;
        match self.failures {
            0 if self.has_served => Condition::Well,
            0 => Condition::Loading,
            1..FAILURES_TO_BE_SURE => Condition::Unwell,
            _ if self.last_probed.is_some_and(|at| at - self.failing_since >= patience) => {
                Condition::Hopeless
            }
            _ => Condition::Failed,
        }
    }

    /// Of a replica in a fleet of `pods`. `phase`, from 0 to 1, keeps a new leader from probing them all at once.
    pub fn next_probe_among(&self, pods: usize, in_flight: u32, phase: f64) -> Seconds {
        let stretch = self.stretch(pods, in_flight) * self.last_probed.map_or(phase, |_| 1.0);
        let at = self.next_probe() + stretch * self.timing.interval;
        // Together, since waking for each probe costs more than the probe.
        if stretch * self.timing.interval >= 1.0 { at.floor() } else { at }
    }

    /// By how many times its usual pauses those of a replica that rests are longer.
    pub fn stretch(&self, pods: usize, in_flight: u32) -> f64 {
        let rests = self.condition() == Condition::Well && in_flight == 0;
        if rests { (pods as f64 / PODS_AT_FULL_RATE - 1.0).max(0.0) } else { 0.0 }
    }

    fn next_probe(&self) -> Seconds {
        let last = self.last_probed.unwrap_or(self.began);
        match self.condition() {
            // After an excused probe, the replica may have hung while that one ran.
            Condition::Well => {
                let interval = self.timing.interval;
                (self.last_alive + interval)
                    .clamp(last + RETRY_AFTER.min(interval), last + BUSY_INTERVALS * interval)
            }
            // Looking every 2% of the time so far adds as little to a quick start as to a slow one.
            Condition::Loading => last + ((last - self.began) * 0.02).clamp(0.1, RETRY_AFTER),
            Condition::Unwell | Condition::Failed => last + RETRY_AFTER,
            Condition::Hopeless => last + self.timing.interval,
        }
    }
}

/// Spaces out attempts that keep failing: 10 s, then twice as long each time, up to 5 minutes.
#[derive(Debug, Default)]
pub struct Backoff {
    attempts: u32,
    not_before: Seconds,
}

impl Backoff {
    pub fn attempted(&mut self, now: Seconds) {
        self.not_before = now + (10.0 * f64::from(self.attempts).exp2()).min(300.0);
        self.attempts += 1;
    }

    pub fn waits_until(&self, now: Seconds) -> Option<Seconds> {
        (now < self.not_before).then_some(self.not_before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use {Condition::*, Finding::*};

    const TIMING: Timing = Timing { interval: 10.0, timeout: 10.0 };

    fn late(engine_worked: Option<bool>, in_flight: u32) -> Finding {
        Late { engine_worked, in_flight, has_streams: false }
    }

    #[test]
    fn judges_a_run_of_probes_ten_seconds_apart() {
        for (case, has_served, findings, want) in [
            ("loading for half an hour", false, vec![NotUp; 180], Loading),
            ("then answering", false, vec![NotUp, Passed], Well),
            ("up, but never generating", false, vec![late(Some(false), 0); 3], Failed),
            ("for three minutes", false, vec![late(Some(false), 0); 19], Hopeless),
            ("one wrong answer", true, vec![Wrong], Unwell),
            ("recovering", true, vec![Wrong, Wrong, Wrong, Passed], Well),
            ("gone for a minute", true, vec![NotUp; 7], Hopeless),
            ("saturated and working", true, vec![late(Some(true), 4); 500], Well),
            ("hung with requests in it", true, vec![late(Some(false), 4)], Unwell),
            ("silent, with no metrics to ask", true, vec![late(None, 4); 50], Well),
            ("but not for ever", true, vec![late(None, 4); 70], Hopeless),
            (
                "nor once its streams stop",
                true,
                vec![Late { engine_worked: None, in_flight: 4, has_streams: true }],
                Unwell,
            ),
            ("full of requests", true, vec![Full { in_flight: 4 }; 30], Well),
            ("full, with none of ours", true, vec![Full { in_flight: 0 }; 2], Unwell),
            ("late with nothing else to do", true, vec![late(Some(true), 0)], Unwell),
        ] {
            let mut health = Health::new(TIMING, has_served, 0.0);
            for (count, finding) in findings.into_iter().enumerate() {
                health.record(finding, count as f64 * 10.0, count as f64 * 10.0 + 10.0);
            }
            assert_eq!(health.condition(), want, "{case}");
        }
    }

    #[test]
    fn only_idle_and_well_replicas_of_a_large_fleet_are_probed_less_often() {
        let mut health = Health::new(TIMING, true, 0.0);
        let next = [(3, 0), (500, 0), (3000, 0), (3000, 1)]
            .map(|(pods, busy)| health.next_probe_among(pods, busy, 1.0));
        assert_eq!(next, [10.0, 10.0, 60.0, 10.0]);
        health.record(Wrong, 9.0, 10.0);
        assert_eq!(health.next_probe_among(3000, 0, 1.0), 11.0);
        let adopted = Health::new(health.timing, true, 0.0);
        assert_eq!(
            [0.0, 0.5, 0.51].map(|phase| adopted.next_probe_among(3000, 0, phase)),
            [10.0, 35.0, 35.0]
        );
    }

    #[test]
    fn output_postpones_a_probe_and_excuses_a_late_one() {
        let mut health = Health::new(TIMING, true, 0.0);
        health.saw_output(8.0);
        assert_eq!(health.next_probe(), 18.0);
        health.saw_output(25.0);
        health.record(late(Some(false), 0), 18.0, 28.0);
        assert_eq!(health.condition(), Well);
        assert_eq!(health.next_probe(), 35.0);
        health.saw_output(57.0);
        assert_eq!(health.next_probe(), 58.0);
    }

    #[test]
    fn backoff_doubles_up_to_five_minutes() {
        let mut backoff = Backoff::default();
        assert_eq!(backoff.waits_until(0.0), None);
        let waits = [(); 7].map(|()| {
            backoff.attempted(0.0);
            backoff.waits_until(0.0).unwrap()
        });
        assert_eq!(waits, [10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0]);
    }
}
