//! Holds each namespace to its cap on GPUs, although its models are reconciled at the same time.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::memory::LONGEST_WATCH_DELAY;
use crate::api::replica::Step;
use crate::cluster::pods::Pods;
use crate::stats::Seconds;

/// GPUs of pods that are being created, by namespace and name, with when each reservation lapses.
#[derive(Default)]
pub struct GpuQuota(Mutex<HashMap<(String, String), (u32, Seconds)>>);

impl GpuQuota {
    /// Takes the names and GPUs of pods that are of no use without each other. The error is how many the namespace holds.
    pub fn reserve(
        &self,
        pods: &Pods,
        namespace: &str,
        coming: &[(String, u32)],
        cap: u32,
        now: Seconds,
    ) -> Result<(), u32> {
        let mut reserved = self.0.lock();
        let pods = pods.in_namespace(namespace);
        reserved.retain(|(in_namespace, pod_name), (_, until)| {
            let is_settled = coming.iter().any(|(name, _)| name == pod_name)
                || pods.iter().any(|pod| pod.name == *pod_name);
            now < *until && !(in_namespace == namespace && is_settled)
        });
        let live = pods
            .iter()
            .filter(|pod| !matches!(pod.step, Step::Finished(_)) && !pod.is_lost(now))
            .map(|pod| pod.shape.gpus);
        let others = reserved.iter().filter(|((other, _), _)| other == namespace).map(|(_, (gpus, _))| *gpus);
        let held = live.chain(others).fold(0, u32::saturating_add);
        let gpus = coming.iter().map(|(_, gpus)| *gpus).fold(0, u32::saturating_add);
        if gpus > 0 && held.saturating_add(gpus) > cap {
            return Err(held);
        }
        reserved.extend(
            coming
                .iter()
                .map(|(name, gpus)| ((namespace.into(), name.clone()), (*gpus, now + LONGEST_WATCH_DELAY))),
        );
        Ok(())
    }
}
