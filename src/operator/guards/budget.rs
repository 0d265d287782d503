//! What evictions may take from a model, and which of its replicas are on cordoned nodes.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::json;

use crate::api::marks::PREFILL_POOL;
use crate::clock;
use crate::decide::disruption::{self, Replica};
use crate::operator::assess::Assessed;
use crate::operator::reconcile::Pass;
use crate::stats::Seconds;

impl Pass<'_> {
    pub fn exposed(&self, Assessed { pod, state, .. }: &Assessed) -> Replica {
        let cordons =
            pod.with_members().filter_map(|pod| self.operator.nodes.cordoned_since(pod.node.as_ref()?));
        Replica {
            state: *state,
            is_prefill: pod.pool == PREFILL_POOL,
            is_on_trial: self.status.split().is_some_and(|(revision, _)| revision == pod.revision),
            // Kubernetes keeps whole seconds, and a pod of the cordon's second must count as older.
            created: pod.created.floor(),
            cordoned_since: cordons.reduce(f64::min),
            pods: 1 + pod.members.len() as u32,
            running_members: pod.members.iter().filter(|member| member.container_id().is_some()).count()
                as u32,
        }
    }

    fn all_exposed(&self) -> Vec<Replica> {
        self.all_replicas().map(|replica| self.exposed(replica)).collect()
    }

    fn drain_deadline(&self) -> Option<Seconds> {
        let startup = self.status.startup_time.unwrap_or(0.0);
        disruption::deadline(&self.all_exposed(), self.model.rollout_strategy(), startup)
    }

    /// For a replica that has no node yet.
    pub fn wait_of_drain(&self) -> Option<String> {
        let deadline = self.drain_deadline().filter(|at| *at > self.now)?;
        Some(format!("A cordoned node's drain waits for it until {}.", clock::to_kubernetes(deadline).0))
    }

    pub fn is_drain_overdue(&mut self) -> bool {
        let deadline = self.drain_deadline();
        self.recheck(deadline.filter(|at| *at > self.now));
        deadline.is_some_and(|at| at <= self.now)
    }

    pub async fn keep_budget(&mut self, wanted: u32) -> kube::Result<()> {
        let (overdue, budgets) = (self.is_drain_overdue(), &self.operator.guards.budgets);
        let least =
            disruption::min_available(wanted, &self.all_exposed(), self.model.rollout_strategy(), overdue);
        // Until a replica has served there is nothing to guard, and each pod's change would rewrite the budget's status.
        let is_needed = least > 0 && self.status.served_revision.is_some()
            || budgets.lock().contains_key(&self.as_holder());
        let budget = json!({"selector": self.own_pods(), "minAvailable": least, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
        self.keep::<PodDisruptionBudget>(budgets, self.as_holder(), is_needed.then_some(budget)).await
    }
}
