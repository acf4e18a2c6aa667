//! Follows the queues and reservations for admission, which every replica answers.

use std::{convert::Infallible, future::pending, time::Duration};

use futures_util::{StreamExt, stream::select_all};
use kube::Client;
use tokio::time::timeout;

use super::{
    kinds::{Kind, QUEUES, RESERVATIONS},
    watch::Update,
};
use crate::model::Change;

/// A kind that can't be read must not keep every replica unready, and so every TPU pod refused.
const PATIENCE: Duration = Duration::from_secs(5);

/// Passes on each change for ever, and calls `synced` once both kinds are known or overdue.
///
/// While a kind can't be read, what was last known of it stands. The decider reports that.
pub async fn follow(client: Client, apply: impl Fn(Change), synced: impl FnOnce()) -> Infallible {
    let kinds = [&QUEUES, &RESERVATIONS];
    let follow =
        |kind: &'static Kind| kind.follow(client.clone(), None).map(|it| (kind.plural, it));
    let mut updates = select_all(kinds.map(follow));
    let mut unknown = kinds.map(|kind| kind.plural).to_vec();
    let first_lists = async {
        while !unknown.is_empty()
            && let Some((plural, update)) = updates.next().await
        {
            match update {
                Update::Changed(change) => apply(change),
                Update::Synced | Update::Missing => unknown.retain(|it| *it != plural),
                Update::Ended(_) | Update::Lost(_) => {}
            }
        }
    };
    timeout(PATIENCE, first_lists).await.unwrap_or(());
    synced();
    while let Some((_, update)) = updates.next().await {
        if let Update::Changed(change) = update {
            apply(change);
        }
    }
    pending().await
}
