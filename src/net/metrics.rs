//! Prometheus families that are labelled by model, and forget a model that is deleted.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use parking_lot::Mutex;
use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{HistogramOpts, HistogramVec, Opts, Registry, TextEncoder};

pub const MODEL_LABELS: [&str; 2] = ["model_namespace", "model"];

/// Registers a family of counters or gauges. `new` is its type's constructor.
pub fn family<T: MetricVecBuilder + 'static>(
    registry: &Registry,
    new: fn(Opts, &[&str]) -> prometheus::Result<MetricVec<T>>,
    (name, help): (&str, &str),
    more_labels: &[&str],
) -> prometheus::Result<MetricVec<T>> {
    registered(
        registry,
        new(Opts::new(format!("ostler_{name}"), help), &[&MODEL_LABELS, more_labels].concat())?,
    )
}

/// Registers histograms of seconds, with buckets in steps of 1, 2.5 and 5 within `range`.
pub fn times(
    registry: &Registry,
    (name, help): (&str, &str),
    more_labels: &[&str],
    range: RangeInclusive<f64>,
) -> prometheus::Result<HistogramVec> {
    let bounds = (0..8).flat_map(|power| [1.0, 2.5, 5.0].map(|step| step * 10f64.powi(power) / 1000.0));
    let buckets = bounds.filter(|bound| range.contains(bound)).collect();
    registered(
        registry,
        HistogramVec::new(
            HistogramOpts::new(format!("ostler_{name}"), help).buckets(buckets),
            &[&MODEL_LABELS, more_labels].concat(),
        )?,
    )
}

fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

pub fn write_page(page: &mut String, registry: &Registry) -> prometheus::Result<()> {
    TextEncoder::new().encode_utf8(&registry.gather(), page)
}

/// A model's series, which remembers how to remove them.
pub struct Series {
    pub model: [String; 2],
    removals: Vec<Box<dyn Fn() + Send + Sync>>,
}

impl Series {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { model: [namespace.into(), name.into()], removals: Vec::new() }
    }

    /// Another, empty set for the same model.
    pub fn sibling(&self) -> Self {
        Self { model: self.model.clone(), removals: Vec::new() }
    }

    pub fn of<T: MetricVecBuilder + 'static>(&mut self, family: &MetricVec<T>, more: &[&str]) -> T::M {
        let labels: Vec<String> =
            self.model.iter().cloned().chain(more.iter().map(|&label| label.into())).collect();
        let (series, family) = (family.with_label_values(&labels), family.clone());
        self.removals.push(Box::new(move || drop(family.remove_label_values(&labels))));
        series
    }

    pub fn labelled<F: Clone>(&self, family: &F) -> Labelled<F> {
        Labelled { model: self.model.clone(), family: family.clone(), known: Mutex::default() }
    }

    pub fn remove(&self) {
        self.removals.iter().for_each(|remove| remove());
    }
}

/// A model's series of one family, which come into being as their labels turn up.
pub struct Labelled<F> {
    model: [String; 2],
    family: F,
    known: Mutex<BTreeSet<Vec<String>>>,
}

impl<T: MetricVecBuilder> Labelled<MetricVec<T>> {
    pub fn of(&self, more: &[&str]) -> T::M {
        let labels: Vec<String> =
            self.model.iter().cloned().chain(more.iter().map(|&label| label.into())).collect();
        let series = self.family.with_label_values(&labels);
        self.known.lock().insert(labels);
        series
    }

    /// `keeps` is given the labels after the model's.
    pub fn retain(&self, keeps: impl Fn(&[String]) -> bool) {
        let mut known = self.known.lock();
        let gone = known.extract_if(.., |labels| !keeps(&labels[MODEL_LABELS.len()..]));
        gone.for_each(|labels| drop(self.family.remove_label_values(&labels)));
    }
}
