//! Whether the API server can trust the server's certificate, and for how long.

use std::{sync::Arc, time::Duration};

use k8s_openapi::ByteString;
use rustls::{
    CertificateError, RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use serde::Deserialize;
use serde_json::Value;

use super::{Verdict, or_ok};
use crate::{
    cli::doctor::{
        api::{name, text},
        facts::{Facts, Webhooks},
        finding::Finding,
    },
    model::{Time, format_roughly},
    server::tls::{not_after, provider},
    translate::wire::format_time,
};

/// As the chart's alert has it.
const WARNING_PERIOD: Duration = Duration::from_hours(14 * 24);
const RENEW: &str = "Renew it. For a generated one, delete its Secret and upgrade the chart.";

pub(super) fn check(facts: &Facts) -> Verdict {
    let Some((installation, server)) = facts.installed() else { return Ok(Vec::new()) };
    let Some(secret) = installation.tls_secret() else { return Ok(Vec::new()) };
    let chain = certificates(server.certificate.as_ref()?);
    let Some(end) = chain.first().and_then(not_after) else {
        return Err(Finding::problem(
            format!("The Secret {secret} is missing, or has no certificate in tls.crt."),
            "Upgrade the chart, create your own Secret, or see why cert-manager has not issued it.",
        ));
    };
    let mut findings = Vec::from_iter(expiry("The certificate", end, facts.now, RENEW));
    let is_served_by_us = |configuration: &&Value| name(configuration) == installation.name;
    findings.extend(match &facts.webhooks {
        Ok(webhooks) => (webhooks.all().filter(is_served_by_us).filter_map(Webhooks::for_pods))
            .find_map(|webhook| distrust(&webhook["clientConfig"], &chain, facts.now)),
        Err(unseen) => Some(unseen.into()),
    });
    Ok(or_ok(findings, format!("It is good until {}.", format_time(end))))
}

/// The certificates in a field that holds PEM in base64.
fn certificates(field: &Value) -> Vec<CertificateDer<'static>> {
    let ByteString(pem) = ByteString::deserialize(field).unwrap_or_default();
    CertificateDer::pem_slice_iter(&pem).map_while(Result::ok).collect()
}

fn expiry(subject: &str, end: Time, now: Time, fix: &str) -> Option<Finding> {
    if end <= now {
        return Some(Finding::problem(format!("{subject} expired at {}.", format_time(end)), fix));
    }
    let left = end.since(now);
    (left < WARNING_PERIOD)
        .then(|| Finding::warning(format!("{subject} expires in {}.", format_roughly(left)), fix))
}

/// Why the API server would refuse the chain when it calls a webhook, now or soon.
fn distrust(client: &Value, chain: &[CertificateDer], now: Time) -> Option<Finding> {
    const RESTORE: &str = "Upgrade the chart, which sets caBundle. With a Secret of your own, \
                           correct its ca.crt or tls.caBundle first.";
    let authorities = certificates(&client["caBundle"]);
    let Some(end) = authorities.iter().filter_map(not_after).max() else {
        return Some(Finding::problem("A webhook has no CA in its caBundle.", RESTORE));
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider());
    let service = &client["service"];
    let host = format!("{}.{}.svc", text(&service["name"]), text(&service["namespace"]));
    let (leaf, intermediates) = chain.split_first()?;
    let (name, time) = (ServerName::try_from(&*host).ok()?, now.since(Time(0)));
    let time = UnixTime::since_unix_epoch(time);
    // Where rustls is stricter than the API server, only the dry run can tell.
    match verifier.build().ok()?.verify_server_cert(leaf, intermediates, &name, &[], time) {
        Err(rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        )) => {
            Some(Finding::problem("No CA in a webhook's caBundle signed the certificate.", RESTORE))
        }
        Err(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext {
            ..
        })) => Some(Finding::problem(
            format!("The certificate is not for {host}."),
            "Issue one with that name.",
        )),
        _ => expiry("The CA", end, now, "Replace the CA, and then the certificate."),
    }
}
