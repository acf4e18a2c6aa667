# promtool's tests of the chart's alerts. alerts.rs renders rules.json and runs them.
rule_files: [rules.json]
tests:
  - name: a handover is quiet, and standbys alone are not
    interval: 1m
    input_series:
      - {series: 'slicekeeper_decider{pod="a"}', values: 1x9 0x30}
      - {series: 'slicekeeper_decider{pod="b"}', values: 0x11 1x7 0x20}
    alert_rule_test:
      - {eval_time: 11m, alertname: SlicekeeperNoDecider}
      - {eval_time: 18m, alertname: SlicekeeperNoDecider}
      - eval_time: 26m
        alertname: SlicekeeperNoDecider
        exp_alerts: &no-decider
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No slicekeeper replica is placing TPU pods.
              description: Read the logs of slicekeeper's pods, and check that Prometheus scrapes them.

  - name: no replica at all
    interval: 1m
    alert_rule_test:
      - {eval_time: 6m, alertname: SlicekeeperNoDecider, exp_alerts: *no-decider}

  - name: a slice is idle for 20 minutes, then fills
    interval: 1m
    input_series:
      - {series: 'slicekeeper_longest_idle_claim_seconds{pod="a"}', values: 0+60x20 0x5}
    alert_rule_test:
      - {eval_time: 15m, alertname: SlicekeeperSliceIdle}
      - eval_time: 16m
        alertname: SlicekeeperSliceIdle
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A TPU slice is held by a gang that does not fill it.
              description: Run `slicekeeper status -A`, and look for a holder that is not running.
      - {eval_time: 22m, alertname: SlicekeeperSliceIdle}

  - name: a long wait is one alert, across a change of decider
    interval: 1m
    input_series:
      - {series: 'slicekeeper_longest_wait_seconds{pod="a"}', values: 0+60x62}
      - {series: 'slicekeeper_longest_wait_seconds{pod="b"}', values: _x63 3780+60x5}
    alert_rule_test:
      - {eval_time: 60m, alertname: SlicekeeperLongWait}
      - eval_time: 64m
        alertname: SlicekeeperLongWait
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A gang has waited long for a TPU slice.
              description: Run `slicekeeper status -A`, then `slicekeeper explain` on the oldest gang.

  - name: one replica's certificate has 14 days and 10 minutes left, and is later renewed
    interval: 1m
    input_series:
      - {series: 'slicekeeper_certificate_expiry_timestamp_seconds{pod="a"}', values: 1210200x30 9000000x5}
      - {series: 'slicekeeper_certificate_expiry_timestamp_seconds{pod="b"}', values: 9000000x36}
    alert_rule_test:
      - {eval_time: 20m, alertname: SlicekeeperCertificateExpiring}
      - eval_time: 27m
        alertname: SlicekeeperCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: slicekeeper's certificate is about to expire.
              description: Renew it. Once it expires, the API server cannot call the webhooks.
      - {eval_time: 33m, alertname: SlicekeeperCertificateExpiring}

  - name: the budgets are forbidden for 15 minutes, in a cluster without JobSets
    interval: 1m
    input_series:
      - {series: 'slicekeeper_degraded{resource="jobsets",cause="missing"}', values: 1x20}
      - {series: 'slicekeeper_degraded{resource="poddisruptionbudgets",cause="forbidden"}', values: 1x15 stale}
    alert_rule_test:
      - {eval_time: 9m, alertname: SlicekeeperDegraded}
      - eval_time: 11m
        alertname: SlicekeeperDegraded
        exp_alerts:
          - exp_labels: {severity: warning, resource: poddisruptionbudgets}
            exp_annotations:
              summary: slicekeeper cannot use a kind of object, so a feature is off.
              description: Run `slicekeeper status`, whose notes say what is off.
      - {eval_time: 18m, alertname: SlicekeeperDegraded}

  - name: the cluster is upgraded past the sidecar's 1.34, and one replica has yet to notice
    interval: 1m
    input_series:
      - {series: 'slicekeeper_kubernetes_minor_version{pod="a"}', values: 34x39 35x40}
      - {series: 'slicekeeper_kubernetes_minor_version{pod="b"}', values: 34x80}
    alert_rule_test:
      - {eval_time: 39m, alertname: SlicekeeperSchedulerBehind}
      - eval_time: 75m
        alertname: SlicekeeperSchedulerBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The cluster has been upgraded past slicekeeper's kube-scheduler v1.34.3.
              description: Upgrade the chart with scheduler.image.tag empty, before the cluster's next upgrade leaves it unsupported.
