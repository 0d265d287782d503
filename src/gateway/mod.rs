//! The gateway: reads requests, asks `decide`, and moves bytes.

mod accounts;
mod backend;
mod call;
mod callers;
mod catalog;
mod cors;
mod error;

mod isolation;
mod listener;
mod metrics;
mod model;
mod models;
mod options;
mod page;
mod payload;
mod publish;
mod records;
mod reply;
mod room;
mod routes;
mod service;
mod sources;
mod stored;
mod tls;
mod traces;
mod transfers;
mod upstream;
mod visit;
mod websocket;

use std::sync::Arc;

use axum::routing::get;
use http::StatusCode;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::options::Options;
use self::{accounts::Accounts, callers::Callers, metrics::Metrics, models::Models, publish::Publisher};
use crate::cluster::secret::RootSecret;
use crate::net::{hosts, server};

struct Gateway {
    options: Options,
    secret: RootSecret,
    /// The same at every gateway, and unknown to clients.
    marks_seed: u64,
    models: Models,
    callers: Callers,
    accounts: Accounts,
    metrics: Metrics,
    records: Option<records::Records>,
    traces: Option<traces::Traces>,
    publisher: Arc<Publisher>,
    /// Told to stop: clients are asked to reconnect elsewhere.
    leaving: CancellationToken,
    /// No new connection or request is taken.
    closed: CancellationToken,
    /// Connections and WebSocket sessions, which a shutdown waits for.
    clients: TaskTracker,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = server::stop_signal()?;
    let (gateway, listener) = tokio::select! {
        started = start(options) => started?,
        () = server::stop_signal()? => return Ok(()),
    };
    stop.await;
    tracing::info!("stopping once the open requests have ended");
    gateway.leaving.cancel();
    tokio::time::sleep(*gateway.options.shutdown_delay).await;
    gateway.closed.cancel();
    listener.await?;
    gateway.clients.close();
    tokio::select! {
        () = gateway.clients.wait() => {}
        () = server::stop_signal()? => tracing::warn!("told again to stop; cutting the open requests"),
    }
    gateway.records.iter().for_each(records::Records::flush);
    if let Some(traces) = &gateway.traces {
        traces.flush().await;
    }
    Ok(())
}

async fn start(options: Options) -> anyhow::Result<(Arc<Gateway>, tokio::task::JoinHandle<()>)> {
    options.check()?;
    hosts::allow(&options.endpoint_hosts);
    // A stream takes two, and a container may begin with 1,024.
    rlimit::increase_nofile_limit(u64::MAX)?;
    let tls = tls::Tls::from_options(&options)?;
    let listener = server::listen("the gateway", options.listen)?;
    let admin = server::listen("the admin port", options.admin_address())?;
    let metrics = Metrics::new()?;
    let records =
        options.records.as_deref().map(|path| records::Records::open(path, &metrics.registry)).transpose()?;
    let source = sources::Source::open(&options).await?;
    let secret = source.secret().await;
    let gateway = Arc::new(Gateway {
        marks_seed: xxhash_rust::xxh3::xxh3_64(secret.derive(&["marks"]).as_bytes()),
        secret,
        models: Models::default(),
        callers: Callers::new(&options, source.own_namespace()),
        accounts: Accounts::default(),
        metrics,
        records,
        traces: options.otlp_endpoint.as_deref().map(traces::Traces::start).transpose()?,
        publisher: Arc::default(),

        leaving: CancellationToken::new(),
        closed: CancellationToken::new(),
        clients: TaskTracker::new(),
        options,
    });
    source.follow(&gateway).await?;
    tokio::spawn(publish::run(gateway.clone()));
    tokio::spawn(review_backends(gateway.clone()));
    tokio::spawn(transfers::follow(gateway.clone()));
    tokio::spawn(server::serve(admin, admin_routes(&gateway)));
    Ok((gateway.clone(), tokio::spawn(listener::accept(gateway, listener, tls))))
}

async fn review_backends(gateway: Arc<Gateway>) {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        gateway.models.all().iter().for_each(|model| model.review());
    }
}

/// They answer only once the gateway knows its models and keys, so `/healthz` also says that it is ready.
fn admin_routes(gateway: &Arc<Gateway>) -> axum::Router {
    let (scraped, read) = (gateway.clone(), gateway.clone());
    let page = move || {
        scraped.models.all().iter().for_each(|model| model.refresh_gauges());
        let mut page = String::new();
        crate::net::metrics::write_page(&mut page, &scraped.metrics.registry).map(|()| page)
    };
    let load = async move |headers| publish::subscribe(&read, &headers).ok_or(StatusCode::UNAUTHORIZED);
    server::admin_routes(page).route(crate::cluster::gateways::LOAD_PATH, get(load))
}
