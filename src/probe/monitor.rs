//! Probes one run of an engine whenever `decide::health` asks for it.

use std::pin::pin;

use tokio::time::{sleep, timeout};

use super::Target;
use super::adapters::Failures;
use super::check::{Failure, METRICS_TIMEOUT, check, work_done};
use crate::api::marks::Facts;
use crate::api::policy::ProbeSettings;
use crate::clock;
use crate::decide::health::{Condition, Finding, Health};
use crate::stats::Seconds;

/// What clients are getting from the replica.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub progress: u64,
    pub in_flight: u32,
    /// Streams that have had output, and wait for more.
    pub awaited: u32,
    /// Some gateway is not heard from.
    pub is_partial: bool,
}

impl Activity {
    /// What is not heard of may be keeping the replica busy. That excuses a late probe, and is no reason for one.
    fn presumed_in_flight(self) -> u32 {
        self.in_flight.max(self.is_partial.into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub condition: Condition,
    /// Set while it is well.
    pub facts: Option<Facts>,
    /// Set while it is not.
    pub failure: Option<Failure>,
    pub adapter_failures: Failures,
}

impl Verdict {
    pub fn well(facts: Facts) -> Self {
        Self {
            condition: Condition::Well,
            facts: Some(facts),
            failure: None,
            adapter_failures: Failures::new(),
        }
    }
}

pub struct Monitor {
    pub target: Target,
    health: Health,
    facts: Option<Facts>,
    progress: u64,
}

impl Monitor {
    /// `proven` is what this run of the engine has already shown.
    pub fn new(target: Target, settings: &ProbeSettings, proven: Option<Facts>) -> Self {
        let health = Health::new(settings.timing, proven.is_some(), clock::now());
        Self { target, health, facts: proven, progress: 0 }
    }

    /// Returns when a probe is due, in a fleet of so many `pods`.
    pub async fn due(&mut self, activity: impl Fn() -> Activity, pods: usize) {
        let phase = rand::random();
        loop {
            let (activity, now) = (activity(), clock::now());
            self.observe(activity);
            let wait = self.health.next_probe_among(pods, activity.in_flight, phase) - now;
            if wait <= 0.0 {
                return;
            }
            // On the same beat as the others, so that one wake-up serves all.
            let beat = self.look_every() * (1.0 + self.health.stretch(pods, activity.in_flight).floor());
            let next_look = beat - now % beat;
            sleep(clock::span(wait.min(next_look))).await;
        }
    }

    pub async fn probe(&mut self, settings: &ProbeSettings, activity: impl Fn() -> Activity) -> Verdict {
        self.health.timing = settings.timing;
        self.observe(activity());
        let began = clock::now();
        let work_before = if activity().presumed_in_flight() > 0 { self.work_done().await } else { None };
        // After a failure the engine may be another one, so it is asked again what it runs.
        let known = self.facts.as_ref().filter(|_| self.health.condition() == Condition::Well);
        let (target, known) = (self.target.clone(), known.cloned());
        let mut checking = pin!(check(&target, settings, known.as_ref()));
        let outcome = loop {
            match timeout(clock::span(self.look_every()), &mut checking).await {
                Ok(outcome) => break outcome,
                Err(_) => self.observe(activity()),
            }
        };
        // However long a prefill replica takes, that is not this one's fault.
        if outcome == Err(Failure::Unpaired) {
            self.health = Health::new(settings.timing, false, began);
        }
        let finding = match &outcome {
            Ok(_) => Finding::Passed,
            Err(Failure::NotUp(_) | Failure::Unpaired) => Finding::NotUp,
            Err(Failure::Wrong { .. } | Failure::HandOff(_) | Failure::OnlyEmbeds) => Finding::Wrong,
            Err(Failure::Full(_)) => Finding::Full { in_flight: activity().presumed_in_flight() },
            Err(Failure::Late(_)) => {
                let engine_worked = match self.work_done().await {
                    Some(Work::Count(after)) => Some(work_before != Some(Work::Count(after))),
                    Some(Work::Silent) => Some(false),
                    None => None,
                };
                let now = activity();
                Finding::Late {
                    engine_worked,
                    in_flight: now.presumed_in_flight(),
                    has_streams: now.awaited > 0,
                }
            }
        };
        self.observe(activity());
        self.health.record(finding, began, clock::now());
        let failure = outcome.map(|facts| self.facts = Some(facts)).err();
        match self.health.condition() {
            Condition::Well => Verdict {
                condition: Condition::Well,
                facts: self.facts.clone(),
                failure: None,
                adapter_failures: Failures::new(),
            },
            condition => Verdict { condition, facts: None, failure, adapter_failures: Failures::new() },
        }
    }

    /// Output is dated to when it is seen.
    fn look_every(&self) -> Seconds {
        (self.health.timing.interval / 10.0).max(0.1)
    }

    fn observe(&mut self, activity: Activity) {
        if activity.progress > std::mem::replace(&mut self.progress, activity.progress) {
            self.health.saw_output(clock::now());
        }
    }

    /// `None` if the engine keeps no count.
    async fn work_done(&self) -> Option<Work> {
        let count =
            timeout(clock::span(METRICS_TIMEOUT), work_done(&self.target, self.facts.as_ref()?.engine)).await;
        count.map_or(Some(Work::Silent), |count| count.map(Work::Count))
    }
}

#[derive(PartialEq)]
enum Work {
    Count(f64),
    Silent,
}
