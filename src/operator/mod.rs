//! The operator: reads the cluster, asks `decide`, and writes pods and status.

mod assess;
mod bootstrap;
mod creation;
mod examination;
mod gauges;
mod groups;
mod guards;
mod lease;
mod loading;
mod memory;
mod metrics;
mod models;
mod pools;
mod probes;
mod quota;
mod reconcile;
mod release;
mod replicas;
mod revision;
mod scaling;
mod sharing;
mod status;
mod template;
mod traffic;
mod weights;
mod writes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use kube::Client;
use kube::core::DeserializeGuard;
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::events::{Recorder, Reporter};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::{
    lease::{Lease, Pulse},
    memory::Memories,
    metrics::Metrics,
    quota::GpuQuota,
    traffic::Traffic,
};
use crate::api::install::{InstallCache, PodDefaults, Tenants, json};
use crate::api::marks::MANAGER;
use crate::api::model::ModelDeployment;
use crate::cluster::gateways::follow_gateways;
use crate::cluster::nodes::Nodes;
use crate::cluster::pods::Pods;
use crate::cluster::pull_pods::PullPods;
use crate::cluster::secret::RootSecret;
use crate::cluster::watch::Scope;
use crate::decide::budget::{Rush, WriteBudget};
use crate::net::server;

const RECONCILES_AT_ONCE: u16 = 32;
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// How often load that is not urgent reaches the models.
const TICK: Duration = Duration::from_secs(1);
const TIDY_EVERY: Duration = Duration::from_secs(5);

/// One object that cannot be read must not stall the watch for the others.
type Stored = DeserializeGuard<ModelDeployment>;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Where metrics and health are served
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9090")]
    admin_listen: SocketAddr,
    /// The gateway's address as clients see it, for status.url
    #[arg(long, value_name = "URL")]
    gateway_url: String,
    /// The images and user id of new revisions
    #[arg(long, value_name = "JSON", value_parser = json::<PodDefaults>)]
    pod_defaults: PodDefaults,
    /// The chart's `tenants` value
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = json::<Tenants>)]
    tenants: Tenants,
    /// The weight cache that the chart has made
    #[arg(long, value_name = "JSON", value_parser = json::<InstallCache>)]
    cache: Option<InstallCache>,
    /// Look only at this namespace; repeat for more [default: all]
    #[arg(long = "watch-namespace", value_name = "NAME")]
    watch_namespaces: Vec<String>,
    /// Fence engines in by NetworkPolicies, which also let in these namespaces, for their Prometheus
    #[arg(long = "network-policy", value_name = "NAMESPACE", num_args = 0..)]
    monitoring_namespaces: Option<Vec<String>>,
    /// Give engines' pods the prometheus.io annotations
    #[arg(long)]
    scrape_annotations: bool,
    /// This operator's name in the leader election
    #[arg(long, value_name = "NAME", env = "OSTLER_POD")]
    pod: String,
}

struct Operator {
    options: Options,
    client: Client,
    secret: RootSecret,
    pods: Arc<Pods>,
    pull_pods: Arc<PullPods>,
    nodes: Arc<Nodes>,
    guards: guards::Guards,
    sharing: sharing::Sharing,
    traffic: Traffic,
    memories: Memories,
    quota: GpuQuota,
    /// For figures, and for the steps of a start, so that a busy fleet does not hide a new model.
    budgets: [Mutex<WriteBudget>; 2],
    rush: Mutex<Rush>,
    metrics: Metrics,
    recorder: Recorder,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut stop = Box::pin(server::stop_signal()?);
    let pulse = Arc::new(Pulse::default());
    let client = pulse.client().await.context("no cluster was found; the chart runs the operator in one")?;
    let admin = server::listen("the admin port", options.admin_listen)?;
    let (memories, wakes) = Memories::new();
    let operator = Arc::new(Operator {
        secret: tokio::select! {
            secret = bootstrap::ensure(&client) => secret,
            () = &mut stop => return Ok(()),
        },
        pods: Arc::default(),
        pull_pods: Arc::default(),
        nodes: Arc::default(),
        guards: guards::Guards::default(),
        sharing: sharing::Sharing::default(),
        traffic: Traffic::default(),
        memories,
        quota: GpuQuota::default(),
        budgets: Default::default(),
        rush: Mutex::default(),
        metrics: Metrics::new()?,
        recorder: Recorder::new(
            client.clone(),
            Reporter { controller: MANAGER.into(), instance: Some(options.pod.clone()) },
        ),
        client,
        options,
    });
    let scraped = operator.clone();
    let routes = server::admin_routes(move || scraped.metrics.page(&scraped.memories.all()));
    tokio::spawn(server::serve(admin, routes));

    let lease = tokio::select! {
        lease = Lease::acquire(&operator.options.pod) => lease?,
        () = &mut stop => return Ok(()),
    };
    tracing::info!("leading");
    operator.metrics.leading.set(1.0);
    tokio::select! {
        () = control(operator, wakes) => bail!("the controller stopped"),
        () = pulse.beat() => {}
        why = lease.lost() => bail!("no longer the leader: {why}"),
        () = stop => {}
    }
    lease.release().await
}

impl Operator {
    fn scope(&self) -> Scope {
        Scope { client: self.client.clone(), namespaces: self.options.watch_namespaces.clone() }
    }
}

async fn control(operator: Arc<Operator>, wakes: memory::Wakes) {
    let (client, scope) = (operator.client.clone(), operator.scope());
    let [on_pod, on_pull, on_node, on_news] = [(); 4].map(|()| operator.clone());
    let on_node = move |is_cordon: bool| {
        on_node.sharing.look_again();
        is_cordon.then(|| on_node.memories.wake_all(None));
    };
    let hear = move |gateway: &_, news| on_news.traffic.hear(gateway, news, &on_news.memories);
    let ((store, edits), ..) = tokio::join!(
        models::follow(&scope),
        operator.pods.clone().follow(&scope, move |pod| on_pod.memories.wake(&pod.model_id)),
        operator.pull_pods.clone().follow(&scope, move |model| on_pull.memories.wake(model)),
        operator.nodes.clone().follow(client.clone(), on_node),
        guards::follow(&operator),
        follow_gateways(client.clone(), client.default_namespace(), &operator.secret, None, hear),
    );
    operator.traffic.settle().await;

    let controller = Controller::for_stream(futures::stream::pending(), store.clone())
        .with_config(controller::Config::default().concurrency(RECONCILES_AT_ONCE))
        .reconcile_on(futures::stream::select(edits, wakes));
    let tick = async {
        loop {
            tokio::time::sleep(TICK).await;
            operator.traffic.flush(&operator.memories);
            for model in operator.memories.forget_deleted(&store) {
                operator.traffic.forget(&model);
                operator.sharing.forget(&model);
            }
        }
    };
    let tidy = async {
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            guards::remove_unused_fences(&operator, &store).await;
        }
    };
    let retry = |_, _: &kube::Error, _| Action::requeue(RETRY_AFTER);
    let reconciles = controller.run(reconcile::reconcile, retry, operator.clone()).for_each(async |result| {
        if let Err(controller::Error::ReconcilerFailed(error, model)) = result {
            tracing::warn!(%model, "{error}");
        }
    });
    tokio::select! {
        () = reconciles => {}
        () = tick => {}
        () = tidy => {}
        _ = AbortOnDropHandle::new(tokio::spawn(sharing::run(operator.clone()))) => {}
    }
}
