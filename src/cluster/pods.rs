//! Every engine pod in the cluster, by model.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;

use super::watch::{Change, Scope};
use crate::api::marks::MODEL_LABEL;
use crate::api::replica::ReplicaPod;
use crate::stats::Id;

#[derive(Default)]
pub struct Pods(Mutex<Index>);

#[derive(Default)]
struct Index {
    by_id: HashMap<Id, Arc<ReplicaPod>>,
    /// By namespace and model id. An owner reference that points into another namespace thus finds nothing.
    by_model: BTreeMap<(String, Id), BTreeMap<String, Arc<ReplicaPod>>>,
    /// By namespace, since each may have a watch of its own.
    newest_versions: HashMap<String, u64>,
}

impl Pods {
    /// Returns once the index is complete. `changed` is called after each change to it.
    pub async fn follow(self: Arc<Self>, scope: &Scope, changed: impl Fn(&ReplicaPod) + Send + 'static) {
        let handle = move |change: Change<Pod>| {
            let (id, pod) = change.map(|pod| ReplicaPod::from_pod(&pod).map(Arc::new));
            let before = self.0.lock().replace(&id, pod.clone());
            if let Some(pod) = pod.or(before) {
                changed(&pod);
            }
        };
        scope.follow(MODEL_LABEL, handle).await;
    }

    pub fn count(&self) -> usize {
        self.0.lock().by_id.len()
    }

    /// How far the watch has come.
    pub fn newest_version(&self, namespace: &str) -> u64 {
        self.0.lock().newest_versions.get(namespace).copied().unwrap_or(0)
    }

    /// In the order of their names.
    pub fn of_model(&self, namespace: &str, model: &Id) -> Vec<Arc<ReplicaPod>> {
        let index = self.0.lock();
        let pods = index.by_model.get(&(namespace.to_owned(), model.clone()));
        pods.into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// The pods of each model that has groups.
    pub fn of_groups(&self) -> Vec<Vec<Arc<ReplicaPod>>> {
        let index = self.0.lock();
        let grouped = index.by_model.values().filter(|pods| pods.values().any(|pod| pod.leader.is_some()));
        grouped.map(|pods| pods.values().cloned().collect()).collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<ReplicaPod>> {
        let index = self.0.lock();
        let from_here = index.by_model.range((namespace.to_owned(), Id::default())..);
        from_here
            .take_while(|((other, _), _)| other == namespace)
            .flat_map(|(_, pods)| pods.values())
            .cloned()
            .collect()
    }
}

impl Index {
    fn replace(&mut self, id: &Id, pod: Option<Arc<ReplicaPod>>) -> Option<Arc<ReplicaPod>> {
        let model = |pod: &ReplicaPod| (pod.namespace.clone(), pod.model_id.clone());
        let before = self.by_id.remove(id);
        if let Some(before) = &before
            && let Some(pods) = self.by_model.get_mut(&model(before))
        {
            pods.remove(&before.name);
            if pods.is_empty() {
                self.by_model.remove(&model(before));
            }
        }
        if let Some(pod) = pod {
            let newest = self.newest_versions.entry(pod.namespace.clone()).or_default();
            *newest = pod.version.max(*newest);
            self.by_model.entry(model(&pod)).or_default().insert(pod.name.clone(), pod.clone());
            self.by_id.insert(id.clone(), pod);
        }
        before
    }
}
