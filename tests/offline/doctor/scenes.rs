//! Sound clusters, for tests to break.

use std::{fs, sync::LazyLock};

use k8s_openapi::ByteString;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};
use serde_json::{Value, json};

use super::stub::{NOW, Stub};
use crate::{
    chart::template,
    support::{Shape, chart, nodes, pki},
};

pub(super) type Date = (i32, u8, u8);
pub(super) const NEXT_YEAR: Date = (2101, 1, 1);
pub(super) const SERVICE: &str = "slicekeeper.tpu.svc";

fn ending(names: &[String], (year, month, day): Date) -> CertificateParams {
    let mut params = CertificateParams::new(names).unwrap();
    params.not_after = date_time_ymd(year, month, day);
    params
}

pub(super) fn authority(end: Date) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = ending(&[], end);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, pki::key()).unwrap()
}

pub(super) static AUTHORITY: LazyLock<CertifiedIssuer<KeyPair>> =
    LazyLock::new(|| authority(NEXT_YEAR));

pub(super) fn base64(pem: String) -> Value {
    json!(ByteString(pem.into()))
}

/// The `data` of a TLS Secret, as a patch.
pub(super) fn issued(by: &CertifiedIssuer<KeyPair>, name: &str, end: Date) -> Value {
    let certificate = ending(&[name.to_owned()], end).signed_by(&pki::key(), by).unwrap();
    json!({ "data": { "tls.crt": base64(certificate.pem()) } })
}

/// Takes the name as `NAME` or `NAMESPACE/NAME`.
pub(super) fn object(version: &str, kind: &str, name: &str, rest: &Value) -> Value {
    let metadata = match name.split_once('/') {
        Some((namespace, name)) => json!({ "namespace": namespace, "name": name }),
        None => json!({ "name": name }),
    };
    let mut object = json!({ "apiVersion": version, "kind": kind, "metadata": metadata });
    json_patch::merge(&mut object, rest);
    object
}

pub(super) fn before_installing() -> Stub {
    let mut stub = Stub::empty();
    stub.kinds.push(("leaderworkerset.x-k8s.io/v1".into(), "leaderworkersets".into()));
    stub.objects.extend(nodes::pools("pool-", 2, Shape::v6e("4x4")).into_iter().map(|it| it.0));
    for name in ["default", "kube-system", "research", "tpu"] {
        let labels = json!({ "metadata": { "labels": { "kubernetes.io/metadata.name": name } } });
        stub.objects.push(object("v1", "Namespace", name, &labels));
    }
    stub
}

/// The chart as it renders with these values, and what its replicas would add.
pub(super) fn installed(mut values: Value) -> Stub {
    let mut stub = before_installing();
    values["tls"] = json!({ "source": "secret", "secretName": "own", "caBundle": AUTHORITY.pem() });
    stub.objects
        .extend(serde_saphyr::from_multiple::<Value>(&template(&values).success()).unwrap());
    for file in fs::read_dir(format!("{}/crds", chart::path())).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        stub.objects.push(serde_saphyr::from_str(&text).unwrap());
    }
    let ready = json!({ "status": { "conditions": [{ "type": "Ready", "status": "True" }] } });
    let held =
        json!({ "holderIdentity": "server-a_1", "leaseDurationSeconds": 15, "renewTime": NOW });
    stub.objects.extend([
        object("v1", "Pod", "tpu/server-a", &ready),
        object("v1", "Pod", "tpu/server-b", &ready),
        object("v1", "Secret", "tpu/own", &issued(&AUTHORITY, SERVICE, NEXT_YEAR)),
        object("coordination.k8s.io/v1", "Lease", "tpu/slicekeeper", &json!({ "spec": held })),
    ]);
    let containers = json!([{ "env": [{ "name": "TPU_ACCELERATOR_TYPE" }] }]);
    let gates = json!([{ "name": "slicekeeper.io/placement" }]);
    stub.admission = Ok(match values["mode"].as_str() {
        Some("observe") => return stub,
        Some("gates") => json!({ "containers": containers, "schedulingGates": gates }),
        _ => json!({ "containers": containers, "schedulerName": "slicekeeper" }),
    });
    stub
}

/// With the chart's defaults.
pub(super) fn sound() -> Stub {
    static SOUND: LazyLock<Stub> = LazyLock::new(|| installed(json!({})));
    SOUND.clone()
}
