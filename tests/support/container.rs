//! Running a pod's container as a local process, with its own command, files and account.
//!
//! The image is stood in for by this machine's libraries and the program of the same name. The
//! rest follows the pod: its host name, user id, volumes, token and read-only root.

use std::fs;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{
    Cluster, Kind, Object,
    process::{Folder, Process},
    tools,
};

/// These mounts exist only in the new mount namespace, and end with the process.
const ENTER: &str = r#"
    root=$1 host=$2 user=$3 program=$4; shift 4
    hostname "$host"
    mount --bind "$root" "$root"
    for folder in /dev /lib /lib64 /proc /usr; do
        [ -e $folder ] || continue
        mkdir -p "$root$folder"
        mount --rbind $folder "$root$folder"
    done
    : >"$root/program"
    mount --bind "$program" "$root/program"
    mount -o remount,bind,ro "$root"
    exec unshare --map-user="$user" --root="$root" /program "$@"
"#;

pub struct Container {
    pub process: Process,
    _root: Folder,
}

impl Container {
    pub fn start(cluster: &Cluster, pod: &Object, name: &str) -> Self {
        let container = Object::from(named(pod.items("/spec/containers"), name).clone());
        let root = Folder::new();
        mount_account(cluster, pod, &root);
        for mount in container.items("/volumeMounts") {
            let volume = named(pod.items("/spec/volumes"), text(&mount["name"]));
            fs::create_dir_all(root.path(&format!(".{}", text(&mount["mountPath"]))))
                .expect("a folder");
            for (file, content) in files_of(cluster, pod.namespace(), volume) {
                root.write(&format!(".{}/{file}", text(&mount["mountPath"])), content);
            }
        }

        let program = match container.text("/command/0") {
            "slicekeeper" => tools::slicekeeper(),
            other => tools::path(other),
        };
        let user = pod["spec"]["securityContext"]["runAsUser"].as_u64().unwrap_or(0).to_string();
        let mut command = tools::command("unshare");
        command.args(["--user", "--map-root-user", "--mount", "--propagation=private", "--uts"]);
        command.args(["sh", "-ec", ENTER, "enter", &root.path(""), pod.name(), &user]).arg(program);
        command.args(
            container.items("/command")[1..].iter().chain(container.items("/args")).map(text),
        );
        command
            .envs(container.items("/env").iter().map(|it| (text(&it["name"]), text(&it["value"]))));
        command.env("HOME", "/").env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        command.env("KUBERNETES_SERVICE_PORT", cluster.plane.port.number().to_string());
        Self { process: Process::start(&format!("container {name}"), command), _root: root }
    }
}

fn mount_account(cluster: &Cluster, pod: &Object, root: &Folder) {
    let accounts = Kind("v1", "ServiceAccount").path(pod.namespace());
    let path = format!("{accounts}/{}/token", pod.text("/spec/serviceAccountName"));
    let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": pod.name() });
    let grant = cluster.must("POST", &path, &json!({ "spec": { "boundObjectRef": owner } }));
    for (file, content) in [
        ("token", grant.text("/status/token")),
        ("namespace", pod.namespace()),
        ("ca.crt", &cluster.plane.authority.pem()),
    ] {
        root.write(&format!("var/run/secrets/kubernetes.io/serviceaccount/{file}"), content);
    }
}

/// The names and contents of the files in a Secret or ConfigMap volume.
fn files_of(cluster: &Cluster, namespace: &str, volume: &Value) -> Vec<(String, Vec<u8>)> {
    let (kind, source, name) = match &volume["secret"] {
        Value::Null => ("ConfigMap", &volume["configMap"], &volume["configMap"]["name"]),
        secret => ("Secret", secret, &secret["secretName"]),
    };
    let object = cluster.get(Kind("v1", kind), &format!("{namespace}/{}", text(name)));
    let data = &object.unwrap_or_else(|| panic!("there is no {kind} {name}"))["data"];
    let content = |value: &Value| if kind == "Secret" { decode(value) } else { text(value).into() };
    match source["items"].as_array() {
        Some(items) => items
            .iter()
            .map(|it| (text(&it["path"]).to_owned(), content(&data[text(&it["key"])])))
            .collect(),
        None => data
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.clone(), content(value)))
            .collect(),
    }
}

/// The bytes of a value in a Secret.
pub fn decode(base64: &Value) -> Vec<u8> {
    serde_json::from_value::<ByteString>(base64.clone()).expect("base64").0
}

fn named<'a>(items: &'a [Value], name: &str) -> &'a Value {
    items
        .iter()
        .find(|item| item["name"] == name)
        .unwrap_or_else(|| panic!("the pod has no {name}"))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
