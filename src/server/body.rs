//! Reading requests' bodies, within a size, a time and a total.

use std::sync::Arc;

use axum::body::{Body, BodyDataStream, HttpBody};
use futures_util::StreamExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{Error, STALL};

/// The largest AdmissionReview. An update holds two objects, and JSON escaping swells them.
pub const ADMISSION_LIMIT: usize = 16 << 20;
/// The largest extender call. Without `nodeCacheCapable` it holds every candidate Node.
pub const EXTENDER_LIMIT: usize = 64 << 20;
/// Nearly every real request declares less than this.
const SMALL: usize = 256 << 10;
const SMALL_TOTAL: usize = 16 << 20;

/// Reads the bodies of some routes, and bounds the bytes that they hold at once.
///
/// Small bodies have a total of their own, so that a few large ones can't crowd them out.
pub struct BodyReader {
    limit: usize,
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

/// A body that counts towards its reader's total until it is dropped.
pub struct Buffered {
    bytes: Vec<u8>,
    room: OwnedSemaphorePermit,
}

impl Buffered {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl BodyReader {
    /// One body may have `limit` bytes, and the large ones together twice that.
    pub fn new(limit: usize) -> Self {
        let [small, large] = [SMALL_TOTAL, 2 * limit].map(|total| Arc::new(Semaphore::new(total)));
        Self { limit, small, large }
    }

    /// Reads a whole body. One that declares more than the limit is refused unread.
    pub async fn read(&self, body: Body) -> Result<Buffered, Error> {
        let declared = body.size_hint().exact().map(|it| it.try_into().unwrap_or(usize::MAX));
        let mut chunks = body.into_data_stream();
        let read = timeout(STALL, self.collect(&mut chunks, declared)).await;
        if let Ok(Err(Error::TooLarge { .. } | Error::Busy)) = read {
            // Closing a socket with unread data resets it, and the client would lose our reply.
            let drain = async move { while let Some(Ok(_)) = chunks.next().await {} };
            tokio::spawn(timeout(STALL, drain));
        }
        read.unwrap_or(Err(Error::Stalled))
    }

    /// A declared length costs a client nothing, so only the bytes that have come take room.
    async fn collect(
        &self,
        chunks: &mut BodyDataStream,
        declared: Option<usize>,
    ) -> Result<Buffered, Error> {
        let limit = self.limit;
        let total = match declared {
            Some(length) if length > limit => return Err(Error::TooLarge { limit }),
            Some(..=SMALL) => &self.small,
            _ => &self.large,
        };
        let take = |length: usize| {
            let length = length.try_into().unwrap_or(u32::MAX);
            Arc::clone(total).try_acquire_many_owned(length).or(Err(Error::Busy))
        };
        let mut body = Buffered { bytes: Vec::new(), room: take(0)? };
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(Error::Broken)?;
            if body.bytes.len() + chunk.len() > limit {
                return Err(Error::TooLarge { limit });
            }
            body.room.merge(take(chunk.len())?);
            body.bytes.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}
