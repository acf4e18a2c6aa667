//! What `explain` says of a workload that has no TPU pod.

use anyhow::bail;
use serde_json::Value;

use super::answer::Answer;
use crate::{
    cli::{target::Target, view::ClusterView},
    cluster::lookup,
    model::{Run, Time, names::ours},
    planner::report::{GangReport, Title},
    translate::wire::parse_time,
};

/// Says why a workload has no TPU pod, which its object and that object's events may tell.
pub(super) async fn explain(
    target: &Target,
    title: Title,
    view: &ClusterView,
    gangs: &[GangReport],
    runs: &mut Vec<Run>,
) -> anyhow::Result<Answer> {
    const NO_PODS: &str = "has no TPU pod that waits or runs";
    const LIST: &str = "`slicekeeper status -A` lists all";
    let Target { api, .. } = target;
    let namespace = &view.cluster.namespace;
    let object = match target.path(namespace) {
        Some(path) => {
            let object = lookup::object(&view.cluster.client, &path).await;
            object.map_err(|error| view.cluster.describe(&error))?
        }
        None => Some(Value::Null),
    };
    let Some(object) = object else { return Ok(Answer::plain(title, NO_PODS)) };
    let Some(uid) = object["metadata"]["uid"].as_str() else {
        if !runs.is_empty() {
            return Ok(Answer::plain(title, "is no longer in the cluster"));
        }
        let twin = gangs.iter().find(|gang| gang.pods.iter().any(|pod| target.includes(pod)));
        match twin {
            Some(twin) => {
                bail!("found no {target} in {namespace}; try -n {}", twin.title.namespace)
            }
            None if api.is_none() => {
                bail!("no TPU pod in {namespace} belongs directly to {target}; {LIST}")
            }
            None => bail!("found no {target} in {namespace}; {LIST}"),
        }
    };
    // One that has been created again under the same name has not had those runs.
    runs.retain(|run| Some(run.status.submitted) >= created(&object));
    let state = stop_reason(&object).map(|state| format!(": it is {state}")).unwrap_or_default();
    let mut answer = Answer::plain(title, &format!("{NO_PODS}{state}"));
    answer.quote(&view.events(namespace, uid).await?, Time::now());
    Ok(answer)
}

fn created(object: &Value) -> Option<Time> {
    object["metadata"]["creationTimestamp"].as_str().and_then(parse_time)
}

/// How an object's status says that it has stopped, if it does.
fn stop_reason(object: &Value) -> Option<String> {
    const STOPS: [&str; 5] = ["Complete", "Completed", "Succeeded", "Failed", "Suspended"];
    if object["spec"]["suspend"] == true
        && object["metadata"]["annotations"][ours::REQUEUED].is_string()
    {
        return Some("requeued by slicekeeper, which will resume it".to_owned());
    }
    if object["spec"]["suspend"] == true
        && let Some(queue) = object["metadata"]["labels"]["kueue.x-k8s.io/queue-name"].as_str()
    {
        return Some(format!("suspended until Kueue admits it from its queue {queue}"));
    }
    let status = &object["status"];
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let holding = conditions.filter(|it| it["status"] == "True").map(|it| (&it["type"], it));
    let mut claims = holding.chain([(&status["phase"], status)]);
    let (state, source) = claims.find(|(state, _)| STOPS.iter().any(|stop| *state == stop))?;
    let state = state.as_str()?;
    Some(match source["message"].as_str().filter(|_| state == "Failed") {
        Some(message) => format!("{state} ({message})"),
        None => state.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspension_is_put_down_to_whoever_made_it() {
        let status = serde_json::json!({"conditions": [{"type": "Suspended", "status": "True"}]});
        let mut job = serde_json::json!({"spec": {"suspend": true}, "status": status});
        assert_eq!(stop_reason(&job).unwrap(), "Suspended");
        job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "batch".into();
        assert!(stop_reason(&job).unwrap().ends_with("Kueue admits it from its queue batch"));
        job["metadata"]["annotations"][ours::REQUEUED] = "job/urgent".into();
        assert!(stop_reason(&job).unwrap().starts_with("requeued"));
    }
}
