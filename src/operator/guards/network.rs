//! Who may connect to engines. One policy fences in all of a namespace's, and a big model's own lets its pods meet.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{DeleteParams, ListParams};
use kube::runtime::reflector::Store;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use super::{Holder, SHARED_NAME};
use crate::api::marks::{ENGINE_PORT_NAME, MODEL_LABEL};
use crate::operator::reconcile::Pass;
use crate::operator::revision::Revision;
use crate::operator::{Operator, Stored, writes};

fn namespaces(names: &[String]) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": names}]})
}

fn policy(pods: Value, rules: Vec<Value>) -> Value {
    json!({"podSelector": pods, "policyTypes": ["Ingress"], "ingress": rules})
}

impl Pass<'_> {
    pub async fn keep_network_policies(&self, revision: &Revision) -> kube::Result<()> {
        let (monitoring, index) =
            (self.operator.options.monitoring_namespaces.as_ref(), &self.operator.guards.policies);
        let ostler = json!({
            "namespaceSelector": namespaces(&[self.operator.client.default_namespace().into()]),
            "podSelector": {"matchLabels": {"app.kubernetes.io/name": "ostler"}},
        });
        let fence = monitoring.map(|monitoring| {
            let scrapes = json!({"from": [{"namespaceSelector": namespaces(monitoring)}], "ports": [{"port": ENGINE_PORT_NAME}]});
            let mut rules = vec![json!({"from": [ostler]})];
            rules.extend((!monitoring.is_empty()).then_some(scrapes));
            policy(json!({"matchExpressions": [{"key": MODEL_LABEL, "operator": "Exists"}]}), rules)
        });
        let namespace = Holder::Namespace(self.model.namespace().unwrap_or_default());
        self.keep::<NetworkPolicy>(index, namespace, fence).await?;
        // It stays once it is there, since another revision may have parts.
        let has_parts = revision.has_parts || index.lock().contains_key(&self.as_holder());
        // It names ostler too, or it would cut the model off whenever it stood alone.
        let own = (has_parts && monitoring.is_some()).then(|| {
            policy(self.own_pods(), vec![json!({"from": [ostler, {"podSelector": self.own_pods()}]})])
        });
        self.keep::<NetworkPolicy>(index, self.as_holder(), own).await
    }
}

/// No model owns a fence, or deleting that one would open the others' pods. It goes after the last model and pod.
pub async fn remove_unused_fences(operator: &Operator, models: &Store<Stored>) {
    let holders: Vec<_> = operator.guards.policies.lock().keys().cloned().collect();
    for holder in holders {
        let Holder::Namespace(namespace) = holder else { continue };
        let is_there = |model: &Stored| model.meta().namespace.as_ref() == Some(&namespace);
        if models.find(is_there).is_none()
            && let Err(error) = remove_unless_used(operator, &namespace).await
        {
            tracing::warn!(namespace, "deleting its NetworkPolicy: {error}");
        }
    }
}

/// The operator's own list lacks the pods that a deleted model has orphaned.
async fn remove_unless_used(operator: &Operator, namespace: &str) -> kube::Result<()> {
    let any = ListParams::default().labels(MODEL_LABEL).limit(1);
    if Api::<Pod>::namespaced(operator.client.clone(), namespace).list_metadata(&any).await?.items.is_empty()
    {
        let api = Api::<NetworkPolicy>::namespaced(operator.client.clone(), namespace);
        writes::unless_gone(api.delete(SHARED_NAME, &DeleteParams::default()).await)?;
    }
    Ok(())
}
