//! Health, readiness, metrics, and usage for the command line.

use std::convert::Infallible;
use std::iter::once;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use claimkeeper_api::usage::SourceCheck;
use futures::StreamExt;

use crate::state::{Operator, Phase};
use crate::{Error, metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(operator: Arc<Operator>, address: SocketAddr) -> Result<(), Error> {
    let metrics = async |State(operator): State<Arc<Operator>>| {
        ([(header::CONTENT_TYPE, OPEN_METRICS)], in_pieces(metrics::render(operator)))
    };
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/usage", get(usage))
        .route("/usage/source", get(check_source));
    let served = axum_server::bind(address).serve(routes.with_state(operator).into_make_service()).await;
    served.map_err(|cause| Error::Serve { address, cause })
}

async fn usage(
    State(operator): State<Arc<Operator>>,
    RawQuery(query): RawQuery,
) -> Result<impl IntoResponse, (StatusCode, &'static str)> {
    if !operator.phase().leading {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "this replica does not lead\n"));
    }
    // A namespace's name has nothing that is escaped.
    let namespaces: Vec<_> = match query.as_deref().and_then(|query| query.strip_prefix("namespace=")) {
        None | Some("") => operator.index.read().owned.keys().cloned().collect(),
        Some(namespace) => vec![namespace.to_owned()],
    };
    // One JSON object of `Readings`, joined from the members of each namespace's.
    let members = namespaces.into_iter().filter_map(move |namespace| {
        let object = serde_json::to_string(&operator.usage.lock().within(&namespace)).ok()?;
        Some(object.strip_prefix('{')?.strip_suffix('}')?.to_owned()).filter(|members| !members.is_empty())
    });
    let members = members.enumerate().map(|(number, it)| if number == 0 { it } else { format!(",{it}") });
    let object = once("{".to_owned()).chain(members).chain(once("}".to_owned()));
    Ok(([(header::CONTENT_TYPE, "application/json")], in_pieces(object)))
}

/// Each piece is made only when the one before it is on its way. In a large cluster the whole text would take tens of
/// megabytes, and making it at once would hold up other work.
fn in_pieces(pieces: impl Iterator<Item = String> + Send + 'static) -> Body {
    Body::from_stream(futures::stream::iter(pieces).then(async |piece| {
        tokio::task::consume_budget().await;
        Ok::<_, Infallible>(piece)
    }))
}

async fn check_source(State(operator): State<Arc<Operator>>) -> Json<SourceCheck> {
    // Anyone who reaches this port may ask, so the source gets one such request at a time.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = TURN.lock().await;
    Json(match operator.source.get() {
        Some(source) => source.check(&operator).await,
        None => SourceCheck::Off,
    })
}

async fn readiness(State(operator): State<Arc<Operator>>) -> (StatusCode, &'static str) {
    match operator.phase() {
        Phase { stopping: true, .. } => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        Phase { caches_full: false, .. } => (StatusCode::SERVICE_UNAVAILABLE, "the caches are not full\n"),
        Phase { admission_in_force: false, .. } => {
            (StatusCode::SERVICE_UNAVAILABLE, "admission is not in force\n")
        }
        Phase { .. } => (StatusCode::OK, "ok\n"),
    }
}
