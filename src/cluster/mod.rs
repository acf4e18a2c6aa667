//! Reading from and writing to the API server.

pub mod controller;
pub mod lease;
pub mod lookup;
mod survey;
mod watch;
mod write;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client, api::PostParams};

pub use self::{
    survey::{Hidden, Survey, SurveyError},
    watch::{KINDS, Kind, Update},
    write::{carry_out, publish},
};

/// The name that the API server knows us by.
pub async fn own_user(client: Client) -> kube::Result<Option<String>> {
    let review =
        Api::all(client).create(&PostParams::default(), &SelfSubjectReview::default()).await?;
    Ok(review.status.and_then(|status| status.user_info?.username))
}
