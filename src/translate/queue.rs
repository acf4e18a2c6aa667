//! The `TpuQueue` resource. The chart's CRD is generated from these types.
#![expect(clippy::duplicated_attributes, reason = "printer columns share their types")]

use std::{error::Error, num::NonZero};

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tracing::warn;

use super::{
    cel::{self, rule},
    wire::{self, Amount},
};
use crate::model::{Name, Queue, QueueStatus, Quota, Share, parse_duration};

/// Gives some namespaces a share of the TPU fleet.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "slicekeeper.io",
    version = "v1alpha1",
    kind = "TpuQueue",
    doc = "A team's share of the TPU fleet.",
    status = "TpuQueueStatus",
    printcolumn(name = "Guaranteed", type_ = "string", json_path = ".status.summary.guaranteed"),
    printcolumn(name = "Used", type_ = "string", json_path = ".status.summary.used"),
    printcolumn(name = "Borrowed", type_ = "string", json_path = ".status.summary.borrowed"),
    printcolumn(name = "Waiting", type_ = "string", json_path = ".status.summary.waiting"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Problem", type_ = "string", json_path = ".status.problems[0]"),
    printcolumn(name = "Weight", type_ = "integer", json_path = ".spec.weight", priority = 1),
    printcolumn(name = "Max-Run", type_ = "string", json_path = ".spec.maxRun", priority = 1),
    printcolumn(
        name = "Namespaces",
        type_ = "string",
        json_path = ".spec.namespaces",
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
pub struct TpuQueueSpec {
    /// The namespaces whose gangs are in the queue. Their pods need no label.
    #[schemars(
        length(min = 1, max = 1000),
        inner(length(max = 63)),
        extend("x-kubernetes-validations" = cel::namespaces())
    )]
    pub namespaces: Vec<String>,
    /// For an accelerator that is not listed, the queue has no guarantee and no limit.
    #[serde(default)]
    #[schemars(
        length(max = 64),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["accelerator"])
    )]
    pub quotas: Vec<QuotaSpec>,
    /// Its part of what is left beyond the guarantees, against other queues' weights.
    #[serde(default = "one")]
    #[schemars(with = "i32", range(min = 1, max = 1_000_000))]
    pub weight: NonZero<u32>,
    /// How long other queues spare each of its workloads, such as 30m. The default is 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration")]
    pub min_run: Option<Amount>,
    /// The max-run of its Jobs, JobSets and bare pods that state none, and the most that they may state, such as 24h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "positive_duration")]
    pub max_run: Option<String>,
}

/// The chips of one accelerator that a queue may count on, and may have at most.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "!has(self.guaranteed) || !has(self.limit) || self.guaranteed <= self.limit",
    "guaranteed is above limit; raise the limit, or leave it out to have none",
)]))]
pub struct QuotaSpec {
    /// The value of the cloud.google.com/gke-tpu-accelerator label, such as tpu-v6e-slice.
    #[schemars(length(min = 1, max = 63))]
    pub accelerator: String,
    /// The chips that the queue may take back from queues that are above their guarantees.
    #[schemars(with = "Option<i32>", range(min = 0, max = 1_000_000_000))]
    pub guaranteed: Option<u32>,
    /// The most chips that the queue may hold, borrowed ones included.
    #[schemars(with = "Option<i32>", range(min = 0, max = 1_000_000_000))]
    pub limit: Option<u32>,
}

/// How a queue stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TpuQueueStatus {
    #[serde(flatten)]
    pub total: Chips,
    /// The same for each accelerator.
    #[serde(default)]
    pub accelerators: Vec<AcceleratorStatus>,
    /// What is wrong with the spec.
    #[serde(default)]
    pub problems: Vec<String>,
    /// Its workloads that could not be made to give borrowed chips back, and why.
    #[serde(default)]
    pub unmovable: Vec<String>,
    /// The figures as kubectl prints them.
    // The API server fills a default in whenever it reads a queue. So the field is missing only under
    // a CRD of an earlier release, which would drop it from every write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Summary", extend("default" = {}))]
    pub summary: Option<Summary>,
}

/// Chips, such as 512, or with several accelerators v6e=512,tpu7x=64.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    pub guaranteed: String,
    pub used: String,
    pub borrowed: String,
    pub waiting: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AcceleratorStatus {
    pub accelerator: String,
    #[serde(flatten)]
    pub chips: Chips,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Chips {
    /// The chips that its gangs hold.
    #[schemars(with = "i64")]
    pub used: u64,
    /// Those of them that are above its guarantee.
    #[schemars(with = "i64")]
    pub borrowed: u64,
    /// The chips that its waiting gangs ask for.
    #[schemars(with = "i64")]
    pub waiting: u64,
}

fn one() -> NonZero<u32> {
    NonZero::<u32>::MIN
}

const DURATION: &str = "([0-9]{1,4}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?";

/// YAML makes a number of an unquoted 0.
fn duration(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "x-kubernetes-validations": [rule(
            format!("type(self) == int ? self == 0 : self != '' && self.matches('^(0|{DURATION})$')"),
            "write 0, or whole numbers with d, h, m or s, such as 90s or 1h30m",
        )],
    })
}

fn positive_duration(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 32,
        "x-kubernetes-validations": [rule(
            format!("self.matches('[1-9]') && self.matches('^{DURATION}$')"),
            "write whole numbers with d, h, m or s, such as 24h, or leave it out to have no limit",
        )],
    })
}

impl From<&QueueStatus> for Summary {
    /// Chips of different accelerators are not worth the same, so they are never added up.
    fn from(QueueStatus { shares, guarantees, .. }: &QueueStatus) -> Self {
        let column = |chips: &dyn Fn(&Name, &Share) -> u64| {
            let figure = |(accelerator, share)| match shares.len() {
                1 => chips(accelerator, share).to_string(),
                _ => format!("{}={}", short_name(accelerator), chips(accelerator, share)),
            };
            let figures: Vec<_> = shares.iter().map(figure).collect();
            if figures.is_empty() { "0".to_owned() } else { figures.join(",") }
        };
        Self {
            guaranteed: column(&|accelerator, _| guarantees.get(accelerator).copied().unwrap_or(0)),
            used: column(&|_, share| share.used),
            borrowed: column(&|_, share| share.borrowed),
            waiting: column(&|_, share| share.waiting),
        }
    }
}

/// `v6e` for `tpu-v6e-slice`.
fn short_name(accelerator: &str) -> &str {
    let name = accelerator.strip_prefix("tpu-").unwrap_or(accelerator);
    name.strip_suffix("-slice").or(name.strip_suffix("-podslice")).unwrap_or(name)
}

impl From<&QueueStatus> for TpuQueueStatus {
    fn from(queue_status: &QueueStatus) -> Self {
        let QueueStatus { shares, problems, unmovable, .. } = queue_status;
        let sum = |of: fn(&Share) -> u64| shares.values().map(of).fold(0, u64::saturating_add);
        let status = |(name, &Share { used, borrowed, waiting }): (&Name, _)| AcceleratorStatus {
            accelerator: name.to_string(),
            chips: Chips { used, borrowed, waiting },
        };
        Self {
            total: Chips {
                used: sum(|it| it.used),
                borrowed: sum(|it| it.borrowed),
                waiting: sum(|it| it.waiting),
            },
            accelerators: shares.iter().map(status).collect(),
            problems: problems.clone(),
            unmovable: unmovable.clone(),
            summary: Some(queue_status.into()),
        }
    }
}

impl TpuQueueStatus {
    /// What the status says of a queue, unless its summary is out of date and so must be written.
    fn of(self, queue: &Queue) -> Option<QueueStatus> {
        let Self { accelerators, problems, unmovable, summary, .. } = self;
        let share = |AcceleratorStatus { accelerator, chips }| {
            let Chips { used, borrowed, waiting } = chips;
            (Name::from(accelerator), Share { used, borrowed, waiting })
        };
        let shares = accelerators.into_iter().map(share).collect();
        let queue_status =
            QueueStatus { shares, guarantees: queue.guarantees(), problems, unmovable };
        summary.is_none_or(|stored| stored == Summary::from(&queue_status)).then_some(queue_status)
    }
}

/// Decoded late, because one object that a watch can't decode would hide all the others.
pub type Watched = wire::Object<RawSpec, Box<RawValue>>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct RawSpec(Box<RawValue>);

pub(super) fn read(Watched { metadata, spec, status }: Watched) -> Option<Queue> {
    let quota = |QuotaSpec { accelerator, guaranteed, limit }| {
        let quota =
            Quota { guaranteed: guaranteed.unwrap_or(0).into(), limit: limit.map(Into::into) };
        (Name::from(accelerator), quota)
    };
    let read = || -> Result<_, Box<dyn Error>> {
        let spec: TpuQueueSpec = serde_json::from_str(spec.0.get())?;
        let max_run = spec.max_run.as_deref().map(parse_duration).transpose()?;
        let queue = Queue {
            name: metadata.name.as_str().into(),
            created: metadata.creation_timestamp.unwrap_or_default(),
            namespaces: spec.namespaces.into_iter().map(Name::from).collect(),
            quotas: spec.quotas.into_iter().map(quota).collect(),
            weight: spec.weight.get(),
            min_run: spec.min_run.map_or(Ok(Queue::DEFAULT_MIN_RUN), |it| parse_duration(&it.0))?,
            max_run: max_run.filter(|limit| !limit.is_zero()),
            reported: None,
        };
        let status = serde_json::from_str::<TpuQueueStatus>(status.get()).ok();
        Ok(Queue { reported: status.and_then(|status| status.of(&queue)), ..queue })
    };
    read().inspect_err(|fault| warn!(queue = metadata.name, %fault, "ignoring a queue")).ok()
}
