//! The API calls that change pods, and what they share with other creations.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::api::marks::{self, MANAGER};
use crate::api::model::ModelDeployment;
use crate::api::replica::{Gate, ReplicaPod, version};
use crate::clock;
use crate::cluster::secret::FIELD;

/// Returns the object if this call made it.
pub async fn create_if_absent<K>(api: &Api<K>, object: &K) -> kube::Result<Option<K>>
where
    K: Resource + Clone + Serialize + DeserializeOwned + Debug,
{
    match api
        .create(&PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }, object)
        .await
    {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(None),
        result => result.map(Some),
    }
}

pub fn key_secret(name: &str, value: &str) -> Secret {
    Secret {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        string_data: Some([(FIELD.into(), value.into())].into()),
        immutable: Some(true),
        ..Secret::default()
    }
}

/// Makes `metadata` that of something which `model` owns, and which goes when it does.
pub fn adopt(metadata: &mut ObjectMeta, model: &ModelDeployment) {
    let owner = model
        .controller_owner_ref(&())
        .map(|owner| OwnerReference { block_owner_deletion: Some(true), ..owner });
    metadata.namespace = model.namespace();
    metadata.owner_references = Some(owner.into_iter().collect());
    metadata.labels.get_or_insert_default().extend([
        (marks::MODEL_LABEL.into(), marks::model_label(&model.name_any())),
        (marks::MANAGER_LABEL.into(), MANAGER.into()),
    ]);
}

/// Sets the readiness gate and sets or removes an annotation in one write, so that gateways see both or neither.
/// Returns the pod's new version, unless it has gone.
pub async fn mark(
    client: &Client,
    pod: &ReplicaPod,
    gate: &Gate,
    annotation: Option<(&str, Option<String>)>,
) -> kube::Result<Option<u64>> {
    let mut condition = json!({
        "type": marks::SERVING_GATE,
        "status": if gate.open { "True" } else { "False" },
        "reason": gate.cause.reason,
        "message": gate.cause.message,
    });
    if pod.gate.as_ref().is_none_or(|before| before.open != gate.open) {
        condition["lastTransitionTime"] = json!(clock::to_kubernetes(clock::now()));
    }
    let mut annotations = if gate.open { without_loading_marks(pod) } else { Map::new() };
    annotations.extend(annotation.map(|(name, value)| (name.into(), value.into())));
    patch(client, pod, annotations, json!({"conditions": [condition]})).await
}

fn without_loading_marks(pod: &ReplicaPod) -> Map<String, Value> {
    pod.loading_marks.iter().map(|name| (name.clone(), Value::Null)).collect()
}

pub async fn release(client: &Client, pod: &ReplicaPod) -> kube::Result<Option<u64>> {
    patch(client, pod, without_loading_marks(pod), json!({})).await
}

async fn patch(
    client: &Client,
    pod: &ReplicaPod,
    annotations: Map<String, Value>,
    status: Value,
) -> kube::Result<Option<u64>> {
    let patch = json!({"metadata": {"uid": pod.id, "annotations": annotations}, "status": status});
    let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
    let patched = api(client, pod).patch_status(&pod.name, &params, &Patch::Strategic(patch)).await;
    Ok(unless_gone(patched)?.as_ref().map(version))
}

pub async fn delete(client: &Client, pod: &ReplicaPod, grace_seconds: u32) -> kube::Result<Option<u64>> {
    delete_named(client, (&pod.namespace, &pod.name, &pod.id), grace_seconds).await
}

pub async fn delete_named(
    client: &Client,
    (namespace, name, id): (&str, &str, &str),
    grace_seconds: u32,
) -> kube::Result<Option<u64>> {
    let params = DeleteParams {
        grace_period_seconds: Some(grace_seconds),
        preconditions: Some(Preconditions { uid: Some(id.into()), resource_version: None }),
        ..DeleteParams::default()
    };
    let deleted = unless_gone(Api::<Pod>::namespaced(client.clone(), namespace).delete(name, &params).await)?;
    Ok(deleted.and_then(|deleted| deleted.left()).as_ref().map(version))
}

fn api(client: &Client, pod: &ReplicaPod) -> Api<Pod> {
    Api::namespaced(client.clone(), &pod.namespace)
}

/// An object that has been deleted, or replaced by another of its name, needs no more writes.
pub fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(None),
        result => result.map(Some),
    }
}
