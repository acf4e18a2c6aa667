//! Loading and rotating certificates, and issuing them with `certs/issue.sh`.

use std::{fs, time::Duration};

use axum::{Extension, Router, routing::get};
use slicekeeper::{
    model::Time,
    server::{
        Peer, Server,
        tls::{Files, Tls},
    },
};

use crate::{
    harness::{Client, HTTP1, Running, connect, pass},
    support::{
        pki::{Authority, Identity},
        process::Folder,
        tools,
    },
};

#[tokio::test]
async fn a_rotation_takes_effect_once_it_is_whole_and_cuts_no_connection() {
    let server = Running::start().await;
    let mut open = server.client(HTTP1).await;
    let next = Authority::new();
    let identity = next.issue();
    let signed_by =
        async |ca: &Authority| connect(server.address, &ca.pem(), None, HTTP1).await.is_ok();

    server.folder.write("tls.crt", identity.certificate);
    pass(3).await;
    assert!(signed_by(&server.authority).await && !signed_by(&next).await);

    server.folder.write("tls.key", identity.key);
    pass(3).await;
    assert!(signed_by(&next).await && !signed_by(&server.authority).await);
    assert_eq!(open.echo("1").await.body(), "1");
}

#[tokio::test]
async fn a_bad_file_is_named_and_changes_nothing() {
    let server = Running::start().await;
    let stranger = Authority::new().issue();
    for (file, content, complaint) in [
        ("tls.crt", Some(""), "is not a PEM certificate"),
        ("tls.crt", Some(&stranger.certificate[..200]), "is not a PEM certificate"),
        ("tls.key", Some(&stranger.certificate), "is not a PEM key"),
        ("tls.key", Some(&stranger.key), "a certificate and its own key"),
        ("ca.crt", Some(&stranger.key), "is not a PEM certificate"),
        ("tls.key", None, "cannot read"),
    ] {
        let path = server.folder.path(file);
        let good = fs::read(&path).unwrap();
        content.map_or_else(|| fs::remove_file(&path), |bad| fs::write(&path, bad)).unwrap();
        let error = server.tls.reload().unwrap_err().to_string();
        assert!(error.contains(&path) && error.contains(complaint), "{error}");
        assert_eq!(server.client(HTTP1).await.echo("1").await.body(), "1");
        fs::write(&path, good).unwrap();
        assert!(!server.tls.reload().unwrap());
    }
}

#[tokio::test]
async fn the_script_issues_working_certificates_and_keeps_its_ca() {
    let folder = Folder::new();
    let issue = |days: &str| {
        let mut script = tools::command(tools::checkout().join("certs/issue.sh"));
        tools::run(script.env("DAYS", days).arg(folder.path(""))).success();
    };
    let read = |name| fs::read_to_string(folder.path(name)).unwrap();
    issue("1");
    let (first_ca, client) =
        (read("ca.crt"), Identity { certificate: read("client.crt"), key: read("client.key") });
    let [cert, key, ca] = ["tls.crt", "tls.key", "ca.crt"].map(|name| folder.path(name).into());
    let tls = Tls::load(Files { cert, key, client_ca: Some(ca) }).unwrap();

    issue("30");
    assert!(tls.reload().unwrap());
    let left = tls.expiry().unwrap().since(Time::now());
    assert!((Duration::from_hours(719)..=Duration::from_hours(720)).contains(&left), "{left:?}");

    let server = Server::bind(([127, 0, 0, 1], 0).into(), tls).await.unwrap();
    let address = server.address();
    let routes =
        Router::new().route("/", get(async |peer: Extension<Peer>| peer.certified.to_string()));
    tokio::spawn(server.serve(routes, Duration::ZERO, std::future::pending()));
    let stream = connect(address, &first_ca, Some(&client), HTTP1).await.unwrap();
    assert_eq!(Client::new(stream).await.get("/").await.body(), "true");
}
