//! A model's phase, from the states of its replicas.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Starting,
    Ready,
    Idle,
    Degraded,
    Failed,
}

// In the order in which replicas are given up when there are too many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum State {
    Failed,
    Pending,
    Unwell,
    Starting,
    Serving,
    Draining,
    Terminating,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::Failed,
        Self::Pending,
        Self::Unwell,
        Self::Starting,
        Self::Serving,
        Self::Draining,
        Self::Terminating,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Pending => "pending",
            Self::Unwell => "unwell",
            Self::Starting => "starting",
            Self::Serving => "serving",
            Self::Draining => "draining",
            Self::Terminating => "terminating",
        }
    }

    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Draining | Self::Terminating)
    }
}

/// Why replicas that are wanted cannot be created.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// The source of the weights is being looked up, which is no trouble.
    Pinning,
    /// A quota, which passes when others give way.
    NoRoom,
    /// The API server, or one of its webhooks, is failing.
    Outage,
    /// Nothing will change until someone acts.
    Refused,
}

pub fn phase(wanted: u32, states: &[State], obstacle: Option<Obstacle>) -> Phase {
    let has = |state| states.contains(&state);
    let is_pinning = obstacle == Some(Obstacle::Pinning);
    let troubled =
        obstacle.is_some() && !is_pinning || has(State::Failed) || has(State::Unwell) || has(State::Pending);
    match () {
        () if has(State::Serving) && troubled => Phase::Degraded,
        () if has(State::Serving) => Phase::Ready,
        () if has(State::Starting) => Phase::Starting,
        () if has(State::Unwell) => Phase::Degraded,
        () if has(State::Failed) || obstacle == Some(Obstacle::Refused) => Phase::Failed,
        () if wanted == 0 => Phase::Idle,
        () if is_pinning => Phase::Starting,
        () => Phase::Pending,
    }
}

/// How a model's rollout bears on its phase.
#[derive(Clone, Copy, Debug, Default)]
pub struct Release {
    /// What fails is a new revision, so the stable one can still come back.
    pub can_recover: bool,
    /// It serves, but was rolled back or lacks an adapter.
    pub falls_short: bool,
}

impl Phase {
    pub fn during(self, release: Release) -> Self {
        match self {
            // Gateways refuse the requests of a failed model, and hold those of a degraded one.
            Self::Failed if release.can_recover => Self::Degraded,
            Self::Ready if release.falls_short => Self::Degraded,
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_revision_degrades_a_model_and_does_not_fail_it() {
        use Phase::*;
        for (replicas, can_recover, falls_short, want) in [
            (Failed, true, false, Degraded),
            (Failed, false, true, Failed),
            (Ready, true, false, Ready),
            (Ready, true, true, Degraded),
            (Idle, true, true, Idle),
        ] {
            assert_eq!(replicas.during(Release { can_recover, falls_short }), want, "{replicas:?}");
        }
    }

    #[test]
    fn sums_up_the_replicas() {
        use State::*;
        for (case, wanted, states, obstacle, want) in [
            ("serving while it grows", 2, &[Serving, Starting][..], None, Phase::Ready),
            ("a broken new revision", 1, &[Serving, Failed], None, Phase::Degraded),
            ("short of GPUs", 2, &[Serving, Pending], None, Phase::Degraded),
            ("one may yet work", 2, &[Failed, Starting], None, Phase::Starting),
            ("a hiccup is not a failure", 1, &[Unwell], None, Phase::Degraded),
            ("crashing", 1, &[Failed], None, Phase::Failed),
            ("pods are refused", 1, &[], Some(Obstacle::Refused), Phase::Failed),
            ("a new revision is pinned", 1, &[Serving], Some(Obstacle::Pinning), Phase::Ready),
            ("the first is pinned", 1, &[], Some(Obstacle::Pinning), Phase::Starting),
            ("over quota", 1, &[], Some(Obstacle::NoRoom), Phase::Pending),
            ("no GPU", 1, &[Pending], None, Phase::Pending),
            ("falling asleep", 0, &[Draining], None, Phase::Idle),
        ] {
            assert_eq!(phase(wanted, states, obstacle), want, "{case}");
        }
    }
}
