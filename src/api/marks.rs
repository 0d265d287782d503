//! The names, labels and annotations that ostler puts on what it creates. Running pods carry them across
//! upgrades, so their formats may only grow.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::engine::adapters::Adapters;
use crate::engine::handoff::Side;
use crate::engine::{Engine, Task};
use crate::stats::Seconds;

pub const PREFIX: &str = "ostler.dev/";
pub const MODEL_LABEL: &str = "ostler.dev/model";
pub const POOL_LABEL: &str = "ostler.dev/pool";
pub const REVISION_LABEL: &str = "ostler.dev/revision";
pub const REPLICA_LABEL: &str = "ostler.dev/replica";
pub const ENGINE_LABEL: &str = "ostler.dev/engine";
/// On each pod of a group but the first: that one's name.
pub const LEADER_LABEL: &str = "ostler.dev/leader";
/// On a pod that only pins or fetches weights, in place of the others: its model's name.
pub const PULL_LABEL: &str = "ostler.dev/pull";
pub const MAIN_POOL: &str = "main";
pub const PREFILL_POOL: &str = "prefill";
pub const GATEWAY_SELECTOR: &str = "app.kubernetes.io/name=ostler,app.kubernetes.io/component=gateway";
/// In ostler's own namespace.
pub const LEASE: &str = "ostler-operator";

pub const SERVING_GATE: &str = "ostler.dev/serving";
pub const ENGINE_CONTAINER: &str = "engine";
pub const PULL_CONTAINER: &str = "pull";
pub const WEIGHTS_VOLUME: &str = "weights";
pub const ENGINE_PORT_NAME: &str = "http";
pub const MANAGER_LABEL: &str = "app.kubernetes.io/managed-by";
pub const MANAGER: &str = "ostler";

pub const SHAPE_ANNOTATION: &str = "ostler.dev/shape";
pub const PROOF_ANNOTATION: &str = "ostler.dev/proof";
pub const DRAIN_ANNOTATION: &str = "ostler.dev/drain";
pub const CACHE_ANNOTATION: &str = "ostler.dev/cache";
/// Names those of `STAY_ANNOTATIONS` that are ostler's, until the pod has loaded.
pub const LOADING_ANNOTATION: &str = "ostler.dev/loading";
/// Keep node autoscalers from moving a pod.
pub const STAY_ANNOTATIONS: [(&str, &str); 2] =
    [("karpenter.sh/do-not-disrupt", "true"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")];

/// On a ModelDeployment, where `ostler rollout` sets them. A new value asks for it once more.
pub const RETRY_ANNOTATION: &str = "ostler.dev/retry";
pub const RESTART_ANNOTATION: &str = "ostler.dev/restart";

/// What a pod was started as.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Shape {
    pub engine: Engine,
    pub task: Option<Task>,
    pub slots: Option<u32>,
    pub context_length: Option<u32>,
    pub gpus: u32,
    /// Its replica's other pods, not counting stages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<u32>,
    /// The stages after its own that have their own pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stages: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side: Option<Side>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub takes_adapters: bool,
}

/// What a live engine said and showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub served_name: String,
    pub engine: Engine,
    pub task: Task,
    pub slots: u32,
    pub context_size: Option<u32>,
    /// The size of its prefix cache, which is 0 if that is off.
    pub cache_tokens: Option<u64>,
    /// Where a prefill engine of SGLang's meets the decode engines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap_port: Option<u16>,
    /// Those of the spec's that it holds.
    #[serde(skip_serializing_if = "Adapters::is_empty")]
    pub adapters: Adapters,
}

/// That one run of the engine's container answered the test prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Proof {
    pub container_id: String,
    pub restarts: u32,
    pub facts: Facts,
}

/// That a pod is to get no more requests, and will be deleted when it has none or at `deadline`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Drain {
    pub deadline: Seconds,
    pub why: String,
    /// It was well, and goes only because fewer are needed, so the drain may be called off.
    pub is_spare: bool,
    /// The model that gets its GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heir: Option<String>,
}

pub fn short_hash(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..5])
}

/// A model's name as a label value, which holds at most 63 characters.
pub fn model_label(name: &str) -> String {
    if name.len() <= 63 { name.into() } else { child_name(name, name) }
}

pub fn selector(model: &str) -> String {
    format!("{MODEL_LABEL}={}", model_label(model))
}

/// The Service under which a group's first pod has its name. A Service's name may not begin with a digit.
pub fn group_service(model: &str, owner: &str) -> String {
    format!("group-{}", child_name(model, owner))
}

/// A name for something that a model owns: a DNS label with room for a revision and an ordinal, and
/// unique to `owner`.
pub fn child_name(model: &str, owner: &str) -> String {
    let stem: String = model.replace('.', "-").chars().take(35).collect();
    format!("{}-{}", stem.trim_end_matches('-'), short_hash(owner.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_and_dotted_names_stay_valid_and_apart() {
        let (first, second) =
            (format!("{}a", "llama-3.1-".repeat(20)), format!("{}b", "llama-3.1-".repeat(20)));
        assert_ne!(model_label(&first), model_label(&second));
        assert_eq!(model_label("llama-3.1"), "llama-3.1");
        let pod = format!("{}-0123456789-9999", child_name(&first, "uid"));
        assert!(pod.len() <= 63 && !pod.contains('.') && !pod.contains("--"), "{pod}");
    }
}
