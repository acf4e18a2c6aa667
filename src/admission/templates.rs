//! Finds the pod templates in an object, and how many pods each stands for.

use std::{fmt::Display, sync::Arc};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::containers;
use crate::translate::wire::{Metadata, Pod};

const MOST_TEMPLATES: usize = 10_000;
/// Every child has a copy of its parent's path, so a long one is cut.
const LONGEST_PATH: usize = 512;

/// A pod template, or a pod itself.
#[derive(Clone, Debug, Default)]
pub struct Template {
    /// The field that holds it, such as `spec.template`. Empty for a pod.
    pub path: String,
    pub pod: Pod,
    /// The pods that one replica makes from this template at a time.
    pub workers: u32,
    /// The copies of that group: a JobSet's Jobs, a LeaderWorkerSet's or Ray's replicas, else 1.
    pub replicas: u32,
    /// The field that sizes a replica, and the TPU pods in one. A leader with chips counts
    /// towards its workers' group, and has none of its own.
    pub group: Option<(String, u32)>,
    /// The pods that a Deployment's rolling update may take down before new ones are ready.
    pub(super) max_unavailable: Option<u32>,
    /// Fields that must be text but held a number or boolean, and their text.
    pub(super) unquoted: Vec<(String, String)>,
    /// The kind and metadata of the object that holds it.
    pub(super) kind: String,
    pub(super) owner: Arc<Metadata>,
}

impl Template {
    /// Whether any container asks for chips, readably or not.
    pub fn asks_for_chips(&self) -> bool {
        containers::with_chips(&self.pod.spec).next().is_some()
    }

    /// The path from the object's root to a field of the pod.
    pub(super) fn field(&self, field: &str) -> String {
        join(&self.path, field)
    }
}

impl From<Pod> for Template {
    fn from(pod: Pod) -> Self {
        Self { pod, workers: 1, replicas: 1, ..Self::default() }
    }
}

/// A field whose value has the wrong type.
#[derive(Debug, thiserror::Error)]
#[error("{field}: {reason}")]
pub struct UnreadableField {
    pub field: String,
    pub reason: String,
}

type Result<T> = std::result::Result<T, UnreadableField>;

/// The templates in an object. In an unknown kind, whatever looks like one counts as one pod.
pub fn templates(object: &Value) -> Result<Vec<Template>> {
    let root = Field { path: String::new(), value: object };
    let kind = object["kind"].as_str().unwrap_or_default();
    let version = object["apiVersion"].as_str().unwrap_or_default();
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let spec = root.get("spec");

    let mut found = match (group, kind) {
        ("", "Pod") => return Ok(vec![root.template()?]),
        ("batch", "Job") => vec![job(&spec)?],
        ("batch", "CronJob") => vec![job(&spec.get("jobTemplate").get("spec"))?],
        ("apps", "Deployment") => vec![deployment(&spec)?],
        ("apps", "StatefulSet" | "ReplicaSet") => vec![sized(&spec, "replicas")?],
        ("apps", "DaemonSet") => vec![spec.get("template").template()?],
        ("jobset.x-k8s.io", "JobSet") => job_set(&spec)?,
        ("leaderworkerset.x-k8s.io", "LeaderWorkerSet") => leader_worker_set(&spec)?,
        ("ray.io", "RayCluster") => ray(&spec)?,
        ("ray.io", "RayJob") => ray(&spec.get("rayClusterSpec"))?,
        ("ray.io", "RayCronJob") => ray(&spec.get("jobTemplate").get("rayClusterSpec"))?,
        ("ray.io", "RayService") => ray(&spec.get("rayClusterConfig"))?,
        _ => {
            let mut found = Vec::new();
            find_lookalikes(&root, &mut found)?;
            found
        }
    };
    let owner = Arc::new(root.get("metadata").read::<Metadata>().unwrap_or_default().0);
    for template in &mut found {
        kind.clone_into(&mut template.kind);
        template.owner = Arc::clone(&owner);
    }
    Ok(found)
}

/// A spec with a template, and a field that counts its pods.
fn sized(spec: &Field, count: &str) -> Result<Template> {
    let count = spec.get(count);
    let workers = count.count()?.unwrap_or(1);
    Ok(Template { workers, group: Some((count.path, workers)), ..spec.get("template").template()? })
}

fn job(spec: &Field) -> Result<Template> {
    let parallelism = spec.get("parallelism").count()?.unwrap_or(1);
    let fewer = spec.get("completions").count()?.is_some_and(|count| count < parallelism);
    sized(spec, if fewer { "completions" } else { "parallelism" })
}

fn deployment(spec: &Field) -> Result<Template> {
    let template = sized(spec, "replicas")?;
    let strategy = &spec.value["strategy"];
    let stated = &strategy["rollingUpdate"]["maxUnavailable"];
    let percent = stated.as_str().and_then(|text| text.strip_suffix('%')?.parse().ok());
    let pods = stated
        .as_u64()
        .unwrap_or_else(|| u64::from(template.workers).saturating_mul(percent.unwrap_or(25)) / 100);
    let rolling = strategy["type"] != "Recreate";
    Ok(Template { max_unavailable: pods.try_into().ok().filter(|_| rolling), ..template })
}

fn replicated(parent: &Field, template: Template) -> Result<Template> {
    Ok(Template { replicas: parent.get("replicas").count()?.unwrap_or(1), ..template })
}

fn job_set(spec: &Field) -> Result<Vec<Template>> {
    let jobs = spec.get("replicatedJobs");
    let read = |entry: Field| replicated(&entry, job(&entry.get("template").get("spec"))?);
    jobs.bound(jobs.items()?.len())?;
    jobs.items()?.map(read).collect()
}

fn leader_worker_set(spec: &Field) -> Result<Vec<Template>> {
    let group = spec.get("leaderWorkerTemplate");
    let size = group.get("size");
    let pods = size.count()?.unwrap_or(1);
    let leader = group.get("leaderTemplate");
    let leader = (!leader.value.is_null()).then(|| leader.template()).transpose()?;

    let workers = pods.saturating_sub(leader.is_some().into());
    let with_chips = workers + u32::from(leader.as_ref().is_some_and(Template::asks_for_chips));
    let worker = group.get("workerTemplate").template()?;
    let worker = Template { workers, group: Some((size.path, with_chips)), ..worker };
    leader.into_iter().chain([worker]).map(|template| replicated(spec, template)).collect()
}

fn ray(cluster: &Field) -> Result<Vec<Template>> {
    let head = cluster.get("headGroupSpec").get("template").template();
    let groups = cluster.get("workerGroupSpecs");
    let workers = groups.items()?.map(|group| replicated(&group, sized(&group, "numOfHosts")?));
    groups.bound(workers.len())?;
    [head].into_iter().chain(workers).collect()
}

fn find_lookalikes(field: &Field, found: &mut Vec<Template>) -> Result<()> {
    match field.value {
        value if value["spec"]["containers"].is_array() => {
            found.extend(field.template());
            field.bound(found.len())
        }
        Value::Object(map) => {
            map.keys().try_for_each(|key| find_lookalikes(&field.get(key), found))
        }
        Value::Array(_) => field.items()?.try_for_each(|item| find_lookalikes(&item, found)),
        _ => Ok(()),
    }
}

/// A value and the path to it. A missing field is null.
struct Field<'a> {
    path: String,
    value: &'a Value,
}

impl Field<'_> {
    fn get(&self, key: &str) -> Self {
        Self { path: join(&self.path, key), value: &self.value[key] }
    }

    fn items(&self) -> Result<impl ExactSizeIterator<Item = Self>> {
        let items = match self.value {
            Value::Array(items) => &items[..],
            Value::Null => &[],
            _ => return Err(self.unreadable("expected a list".to_owned())),
        };
        let item = |(index, value)| Self { path: subscript(&self.path, index), value };
        Ok(items.iter().enumerate().map(item))
    }

    fn bound(&self, templates: usize) -> Result<()> {
        if templates <= MOST_TEMPLATES {
            return Ok(());
        }
        Err(self.unreadable(format!("over {MOST_TEMPLATES} pod templates; split the object")))
    }

    fn count(&self) -> Result<Option<u32>> {
        let wrong = |_| {
            self.unreadable(format!(
                "{} is not a count; write a whole number, unquoted",
                self.value
            ))
        };
        Option::deserialize(self.value).map_err(wrong)
    }

    fn template(&self) -> Result<Template> {
        let (pod, unquoted) = self.read::<Pod>()?;
        Ok(Template { path: self.path.clone(), unquoted, ..pod.into() })
    }

    /// Reads the value, and lists the fields in it that had to be quoted for that.
    fn read<T: DeserializeOwned + Default>(&self) -> Result<(T, Vec<(String, String)>)> {
        let mut unquoted = Vec::new();
        let read = Option::<T>::deserialize(self.value).or_else(|_| {
            let mut value = self.value.clone();
            tidy(&mut value, &self.path, false, &mut unquoted);
            serde_path_to_error::deserialize(value).map_err(|error| UnreadableField {
                field: join(&self.path, &error.path().to_string()),
                reason: error.into_inner().to_string(),
            })
        })?;
        Ok((read.unwrap_or_default(), unquoted))
    }

    fn unreadable(&self, reason: String) -> UnreadableField {
        UnreadableField { field: self.path.clone(), reason }
    }
}

/// Drops null fields, as the API server does, and turns numbers and booleans into text under the
/// keys that hold only text in a pod.
fn tidy(value: &mut Value, path: &str, textual: bool, quoted: &mut Vec<(String, String)>) {
    const TEXTUAL: [&str; 6] =
        ["annotations", "labels", "matchLabels", "nodeSelector", "value", "values"];
    match value {
        Value::Object(map) => {
            map.retain(|_, child| textual || !child.is_null());
            for (key, child) in map {
                let path = if textual { subscript(path, key) } else { join(path, key) };
                tidy(child, &path, TEXTUAL.contains(&key.as_str()) || textual, quoted);
            }
        }
        Value::Array(items) => {
            for (index, child) in items.iter_mut().enumerate() {
                tidy(child, &subscript(path, index), textual, quoted);
            }
        }
        Value::Number(_) | Value::Bool(_) if textual => {
            quoted.push((path.to_owned(), value.to_string()));
            *value = value.to_string().into();
        }
        _ => {}
    }
}

fn join(path: &str, field: &str) -> String {
    cut(if path.is_empty() { field.to_owned() } else { format!("{path}.{field}") })
}

fn subscript(path: &str, key: impl Display) -> String {
    cut(format!("{path}[{key}]"))
}

fn cut(path: String) -> String {
    if path.len() <= LONGEST_PATH {
        return path;
    }
    format!("{}...", &path[..path.floor_char_boundary(LONGEST_PATH)])
}
