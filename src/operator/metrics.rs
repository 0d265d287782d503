//! The operator's Prometheus metrics. Only the leader has series for models.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::{Counter, CounterVec, Gauge, GaugeVec, Histogram, HistogramVec, Registry};

use super::gauges::{self, Readings, Seen};
use super::memory::Entry;
use crate::api::model::ModelDeployment;
use crate::api::status::ModelStatus;
use crate::clock;
use crate::net::metrics::{Labelled, Series, family, times, write_page};
use crate::stats::Seconds;

pub struct Metrics {
    registry: Registry,
    pub leading: Gauge,
    pools: GaugeVec,
    startup: HistogramVec,
    probes: CounterVec,
    gpu_seconds: CounterVec,
}

pub struct ModelMetrics {
    readings: Mutex<Arc<Readings>>,
    pools: Labelled<GaugeVec>,
    pub startup: Histogram,
    pub probes_passed: Counter,
    pub probes_failed: Counter,
    gpu_seconds: Counter,
    /// The GPUs held, and since when they are not counted.
    held: Mutex<(u32, Seconds)>,
    series: Series,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| family(&registry, CounterVec::new, (name, help), labels);
        let leading = Gauge::new("ostler_operator_leading", "1 at the operator that leads.")?;
        registry.register(Box::new(leading.clone()))?;
        Ok(Self {
            leading,
            pools: family(
                &registry,
                GaugeVec::new,
                ("pool_replicas", "Replicas of the prefill pool or of a stage."),
                &["pool", "state"],
            )?,
            startup: times(
                &registry,
                ("startup_seconds", "From a replica getting a node to serving."),
                &[],
                1.0..=5000.0,
            )?,
            probes: counter("probes_total", "Probes of loaded replicas.", &["result"])?,
            gpu_seconds: counter("gpu_seconds_total", "GPU time held by replicas.", &[])?,
            registry,
        })
    }

    pub fn page(&self, entries: &[Arc<Entry>]) -> prometheus::Result<String> {
        let (mut page, mut models) = (String::new(), Vec::new());
        for Entry { metrics, .. } in entries.iter().map(Arc::as_ref) {
            metrics.count_gpu_time(None);
            models.push((&metrics.series.model, metrics.readings.lock().clone()));
        }
        write_page(&mut page, &self.registry)?;
        gauges::write(&mut page, &models)?;
        Ok(page)
    }

    pub fn of_model(&self, namespace: &str, name: &str) -> ModelMetrics {
        let mut series = Series::new(namespace, name);
        ModelMetrics {
            readings: Mutex::default(),
            pools: series.labelled(&self.pools),
            startup: series.of(&self.startup, &[]),
            probes_passed: series.of(&self.probes, &["passed"]),
            probes_failed: series.of(&self.probes, &["failed"]),
            gpu_seconds: series.of(&self.gpu_seconds, &[]),
            held: Mutex::default(),
            series,
        }
    }
}

impl ModelMetrics {
    pub fn show(&self, model: &ModelDeployment, status: &ModelStatus) {
        let held_gpus = self.held.lock().0;
        *self.readings.lock() = Arc::new(Readings::of(&Seen { model, status, held_gpus }));
        for pool in &status.pools {
            self.pools.of(&[&pool.name, "desired"]).set(pool.desired_replicas.into());
            self.pools.of(&[&pool.name, "serving"]).set(pool.ready_replicas.into());
        }
        self.pools.retain(|labels| status.pool(&labels[0]).is_some());
    }

    /// Counts the time so far, and from now on counts `gpus`, if given.
    pub fn count_gpu_time(&self, gpus: Option<u32>) {
        let mut held = self.held.lock();
        let now = clock::now();
        self.gpu_seconds.inc_by(f64::from(held.0) * (now - held.1));
        *held = (gpus.unwrap_or(held.0), now);
    }

    pub fn remove(&self) {
        self.series.remove();
        self.pools.retain(|_| false);
    }
}
