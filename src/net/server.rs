//! Listening, stopping, and the routes of an admin port.

use std::net::SocketAddr;

use anyhow::Context;
use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

/// Binds, and logs the address as `name`, since port 0 takes any free one.
pub fn listen(name: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket
        .bind(address)
        .with_context(|| format!("cannot listen on {address} for {name}; choose another address"))?;
    let listener = socket.listen(4096)?;
    tracing::info!("{name} listens on {}", listener.local_addr()?);
    Ok(listener)
}

pub async fn serve(listener: TcpListener, routes: Router) -> std::io::Result<()> {
    axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes).await
}

/// Resolves at SIGTERM or Ctrl-C. A container's first process ignores both unless it asks for them.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// `/healthz` and `/metrics`.
pub fn admin_routes(page: impl Fn() -> prometheus::Result<String> + Clone + Send + Sync + 'static) -> Router {
    let metrics = async move || {
        let page = page().map_err(|error| (http::StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
        page.map(|page| ([(http::header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], page))
    };
    Router::new().route("/healthz", get("ok\n")).route("/metrics", get(metrics))
}
