//! The gauges that follow from a model's spec and status. A model keeps only their values, since a series takes
//! far more room, and a scrape makes the series of one gauge at a time.

use std::sync::Arc;

use prometheus::{GaugeVec, Registry};

use crate::api::model::ModelDeployment;
use crate::api::status::{BackendStatus, ModelStatus};
use crate::decide::divergence::{Mode, Status};
use crate::decide::phase::State;
use crate::net::metrics::{family, write_page};

pub struct Seen<'a> {
    pub model: &'a ModelDeployment,
    pub status: &'a ModelStatus,
    pub held_gpus: u32,
}

impl Seen<'_> {
    fn backends(&self, state: State) -> impl Iterator<Item = &BackendStatus> {
        self.status.backends.iter().filter(move |backend| backend.state == state)
    }
}

type ByLabel = Vec<(&'static str, Option<f64>)>;

/// A gauge is NaN where it has no value.
enum Value {
    One(fn(&Seen) -> Option<f64>),
    /// A label, and a value for each that it has.
    By(&'static str, fn(&Seen) -> ByLabel),
}

struct Gauge {
    name: &'static str,
    help: &'static str,
    value: Value,
}

const GAUGES: [Gauge; 12] = [
    Gauge {
        name: "degraded",
        help: "1 while something is wrong.",
        value: Value::One(|seen| Some(seen.status.condition("Degraded").is_some().into())),
    },
    Gauge {
        name: "desired_replicas",
        help: "Replicas that are wanted.",
        value: Value::One(|seen| Some(seen.status.desired_replicas.into())),
    },
    Gauge {
        name: "needed_replicas",
        help: "Replicas that would be wanted but for scaling.max.",
        value: Value::One(|Seen { status, .. }| {
            Some(status.figures.needed_replicas.unwrap_or(status.desired_replicas).into())
        }),
    },
    Gauge {
        name: "waiting_for_gpus",
        help: "1 while a replica waits for GPUs or for a quota.",
        value: Value::One(|Seen { status, .. }| {
            let mut reasons = status
                .backends
                .iter()
                .map(|backend| &backend.reason)
                .chain(status.condition("Degraded").map(|now| &now.reason));
            Some(reasons.any(|reason| reason == "WaitingForGPUs" || reason == "QuotaExceeded").into())
        }),
    },
    Gauge {
        name: "rolled_back",
        help: "1 while the spec's revision is given up.",
        value: Value::One(|seen| Some(seen.status.rollback.is_some().into())),
    },
    Gauge {
        name: "target_attainment",
        help: "The share of requests that should meet the targets.",
        value: Value::One(|seen| Some(seen.model.goal().attainment)),
    },
    Gauge {
        name: "target_ttft_seconds",
        help: "The target in force for the time to the first token.",
        value: Value::One(|seen| seen.model.targets_in_force(seen.status).ttft),
    },
    Gauge {
        name: "target_tpot_seconds",
        help: "The target in force for the time per output token.",
        value: Value::One(|seen| seen.model.targets_in_force(seen.status).tpot),
    },
    Gauge {
        name: "replicas",
        help: "Replicas in each state.",
        value: Value::By("state", |seen| {
            let count = |state| seen.backends(state).filter(|backend| backend.is_main()).count() as f64;
            State::ALL.map(|state| (state.label(), Some(count(state)))).into()
        }),
    },
    Gauge {
        name: "gpus",
        help: "GPUs that replicas hold, by whether those serve.",
        value: Value::By("serving", |seen| {
            let serving: u32 = seen.backends(State::Serving).filter_map(|backend| backend.gpus).sum();
            vec![
                ("true", Some(serving.into())),
                ("false", Some(seen.held_gpus.saturating_sub(serving).into())),
            ]
        }),
    },
    Gauge {
        name: "verify_kl",
        help: "The divergence in the logprob test, or NaN if none was measured.",
        value: Value::By("mode", |seen| {
            let kl = |mode: Mode| seen.status.verification.as_ref()?.modes.get(mode.name())?.kl;
            Mode::ALL.map(|mode| (mode.name(), kl(mode))).into()
        }),
    },
    Gauge {
        name: "verification",
        help: "1 for the result of the spec's revision in the logprob test.",
        value: Value::By("result", |seen| {
            let known = seen.status.verification.as_ref().map(|known| known.result);
            Status::ALL.map(|result| (result.name(), Some((known == Some(result)).into()))).into()
        }),
    },
];

/// One model's: the place of each one's gauge, its label's value if it has a label, and its value.
#[derive(Default)]
pub struct Readings(Box<[(usize, Option<&'static str>, f64)]>);

impl Readings {
    pub fn of(seen: &Seen) -> Self {
        let mut all = Vec::new();
        for (place, gauge) in GAUGES.iter().enumerate() {
            let mut add = |label, value: Option<f64>| all.push((place, label, value.unwrap_or(f64::NAN)));
            match gauge.value {
                Value::One(read) => add(None, read(seen)),
                Value::By(_, read) => {
                    read(seen).into_iter().for_each(|(label, value)| add(Some(label), value))
                }
            }
        }
        Self(all.into())
    }
}

/// `models` holds each one's namespace and name.
pub fn write(page: &mut String, models: &[(&[String; 2], Arc<Readings>)]) -> prometheus::Result<()> {
    for (place, Gauge { name, help, value }) in GAUGES.iter().enumerate() {
        let (registry, label) =
            (Registry::new(), if let Value::By(label, _) = value { Some(*label) } else { None });
        let series = family(&registry, GaugeVec::new, (name, help), label.as_slice())?;
        for ([namespace, model], readings) in models {
            for (_, label, value) in readings.0.iter().filter(|(of, ..)| *of == place) {
                series
                    .with_label_values(&[&[namespace.as_str(), model], label.as_slice()].concat())
                    .set(*value);
            }
        }
        write_page(page, &registry)?;
    }
    Ok(())
}
