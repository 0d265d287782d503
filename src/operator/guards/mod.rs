//! Keeps PodDisruptionBudgets and NetworkPolicies as the operator last wrote them.

mod budget;
mod network;

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::network::remove_unused_fences;
use super::memory::Memories;
use super::reconcile::Pass;
use super::{Operator, writes};
use crate::api::marks::{self, MANAGER, MANAGER_LABEL, MODEL_LABEL};
use crate::cluster::watch::Change;
use crate::stats::Id;

/// A hash of the spec that ostler last wrote.
const WRITTEN_ANNOTATION: &str = "ostler.dev/written";
const SHARED_NAME: &str = "ostler-engines";

trait Guard:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug + Send + 'static
{
}

impl Guard for PodDisruptionBudget {}
impl Guard for NetworkPolicy {}

struct Written {
    id: Id,
    generation: Option<i64>,
    /// `None` once someone else may have changed it.
    hash: Option<String>,
}

impl Written {
    fn of(object: &impl Guard) -> Self {
        let hash = object.annotations().get(WRITTEN_ANNOTATION).cloned();
        Self { id: object.uid().unwrap_or_default().into(), generation: object.meta().generation, hash }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Holder {
    Model(Id),
    /// All the models of a namespace.
    Namespace(String),
}

impl Holder {
    fn of(object: &impl Guard) -> Option<Self> {
        let model = object.owner_references().first().map(|owner| Self::Model(owner.uid.as_str().into()));
        model.or(object.namespace().filter(|_| object.name_any() == SHARED_NAME).map(Self::Namespace))
    }

    fn wake(&self, memories: &Memories) {
        match self {
            Self::Model(model) => memories.wake(model),
            Self::Namespace(namespace) => memories.wake_all(Some(namespace)),
        }
    }
}

/// Of one kind.
type Index = Arc<Mutex<HashMap<Holder, Written>>>;

#[derive(Default)]
pub struct Guards {
    budgets: Index,
    policies: Index,
}

pub async fn follow(operator: &Arc<Operator>) {
    tokio::join!(
        follow_kind::<PodDisruptionBudget>(operator.clone(), operator.guards.budgets.clone()),
        follow_kind::<NetworkPolicy>(operator.clone(), operator.guards.policies.clone())
    );
}

async fn follow_kind<K: Guard>(operator: Arc<Operator>, index: Index) {
    let scope = operator.scope();
    let handle = move |change: Change<K>| match change {
        Change::Applied(_, object) => {
            let Some(holder) = Holder::of(&object) else { return };
            let (mut index, seen) = (index.lock(), Written::of(&object));
            let known = index.entry(holder.clone()).or_insert_with(|| Written::of(&object));
            // The operator's own write may show here first, and then its answer sets the hash again.
            if seen.generation > known.generation {
                *known = Written { hash: None, ..seen };
                holder.wake(&operator.memories);
            }
        }
        Change::Deleted(id) => {
            let gone: Vec<_> = index.lock().extract_if(|_, known| known.id == id).collect();
            gone.iter().for_each(|(holder, _)| holder.wake(&operator.memories));
        }
    };
    scope.follow(&format!("{MANAGER_LABEL}={MANAGER}"), handle).await;
}

impl Pass<'_> {
    fn own_pods(&self) -> Value {
        json!({"matchLabels": {MODEL_LABEL: marks::model_label(&self.model.name_any())}})
    }

    fn as_holder(&self) -> Holder {
        Holder::Model(self.entry.id.clone())
    }

    /// With no spec, there is to be none.
    async fn keep<K: Guard>(&self, index: &Index, holder: Holder, spec: Option<Value>) -> kube::Result<()> {
        let hash = spec.as_ref().map(|spec| marks::short_hash(spec.to_string().as_bytes()));
        if index.lock().get(&holder).map(|known| known.hash.as_ref()) == hash.as_ref().map(Some) {
            return Ok(());
        }
        let api =
            Api::<K>::namespaced(self.operator.client.clone(), &self.model.namespace().unwrap_or_default());
        let (mut metadata, mut name) = (ObjectMeta::default(), SHARED_NAME.to_owned());
        if let Holder::Model(id) = &holder {
            name = marks::child_name(&self.model.name_any(), id);
            writes::adopt(&mut metadata, self.model);
        }
        let Some((spec, hash)) = spec.zip(hash) else {
            writes::unless_gone(api.delete(&name, &DeleteParams::default()).await)?;
            index.lock().remove(&holder);
            return Ok(());
        };
        metadata.name = Some(name.clone());
        metadata.annotations = Some([(WRITTEN_ANNOTATION.into(), hash)].into());
        metadata.labels.get_or_insert_default().insert(MANAGER_LABEL.into(), MANAGER.into());
        let object = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, "spec": spec});
        let applied = api.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)).await?;
        index.lock().insert(holder, Written::of(&applied));
        Ok(())
    }
}
