//! Replies, and the one place where errors become them.
//!
//! Every body is whole, so it goes out with a Content-Length. kube-scheduler stops reading at the
//! end of the JSON, and would open a new connection after each chunked reply.

use axum::{
    http::{
        HeaderValue, StatusCode,
        header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER},
    },
    response::{IntoResponse, Response},
};

use super::STALL;
use crate::admission::MalformedReview;

/// Why a request was not answered.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the body is over this route's limit of {} MiB", limit >> 20)]
    TooLarge { limit: usize },
    #[error("too many bytes of other requests are being read; try again in a second")]
    Busy,
    #[error("the body did not arrive within {} s", STALL.as_secs())]
    Stalled,
    #[error("the body broke off: {0}")]
    Broken(axum::Error),
    #[error("the body is not the JSON that this route takes: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    Review(#[from] MalformedReview),
    #[error("call this route on loopback, or with a client certificate signed by --client-ca")]
    Untrusted,
    /// The server can't answer now, for the reason given.
    #[error("{0}")]
    Unavailable(&'static str),
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Stalled => StatusCode::REQUEST_TIMEOUT,
            Self::Broken(_) | Self::Malformed(_) | Self::Review(_) => StatusCode::BAD_REQUEST,
            Self::Untrusted => StatusCode::FORBIDDEN,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        if status.is_client_error() {
            // kube-scheduler reports only the code, so the reason must be found here.
            tracing::warn!(status = status.as_u16(), error = %self, "refused a request");
        }
        let retry = matches!(self, Self::Busy).then_some([(RETRY_AFTER, "1")]);
        (status, retry, format!("{self}\n")).into_response()
    }
}

/// A 200 reply that holds encoded JSON.
pub fn json(encoded: Vec<u8>) -> Response {
    let mut response = Response::new(encoded.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// Ends the connection gracefully after this reply, on either version of HTTP.
///
/// A standby must answer extender calls this way. A Service routes only new connections, so
/// kube-scheduler would otherwise go on calling a replica that no longer decides.
pub fn close_connection(mut response: Response) -> Response {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
