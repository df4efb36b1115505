# promtool test rules alerts_test.yaml. Each alert is quiet for ten healthy minutes, and fires once they are over.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'icesweep_database_up{job="icesweep"}', values: 1x9 stale }
    alert_rule_test:
      - { alertname: IcesweepDown, eval_time: 10m, exp_alerts: [] }
      - alertname: IcesweepDown
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No coordinator is being scraped." }
  - interval: 1m
    input_series:
      - { series: 'icesweep_database_up{job="icesweep"}', values: 1x9 0x60 }
    alert_rule_test:
      - { alertname: IcesweepDatabaseDown, eval_time: 10m, exp_alerts: [] }
      - alertname: IcesweepDatabaseDown
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: critical, job: icesweep }
            exp_annotations: { summary: "A coordinator cannot reach its database." }
  - interval: 1m
    input_series:
      - { series: 'icesweep_buckets_unowned{job="icesweep"}', values: 0x9 8x60 }
    alert_rule_test:
      - { alertname: IcesweepBucketsUnowned, eval_time: 10m, exp_alerts: [] }
      - alertname: IcesweepBucketsUnowned
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: critical, job: icesweep }
            exp_annotations: { summary: "Some tables get no scheduling and no recovery." }
  - interval: 1m
    input_series:
      - { series: 'icesweep_workers{job="icesweep"}', values: 2x9 0x60 }
    alert_rule_test:
      - { alertname: IcesweepNoWorkers, eval_time: 10m, exp_alerts: [] }
      - alertname: IcesweepNoWorkers
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: critical, job: icesweep }
            exp_annotations: { summary: "No worker is running." }
  - interval: 1m
    input_series:
      - { series: 'icesweep_queue_oldest_age_seconds{job="icesweep"}', values: 0x9 2000x60 }
    alert_rule_test:
      - { alertname: IcesweepQueueSlow, eval_time: 10m, exp_alerts: [] }
      - alertname: IcesweepQueueSlow
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, job: icesweep }
            exp_annotations: { summary: "A job has waited for a worker for over 30 minutes." }
  - interval: 1m
    input_series:
      - { series: 'icesweep_processes_finished_total{job="icesweep",status="failed"}', values: 0x9 1+1x60 }
    alert_rule_test:
      - { alertname: IcesweepProcessesFailing, eval_time: 10m, exp_alerts: [] }
      - alertname: IcesweepProcessesFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, job: icesweep }
            exp_annotations: { summary: "Over a tenth of the processes of the last hour failed." }
  - interval: 1m
    input_series:
      - { series: 'icesweep_lease_losses_total{job="icesweep"}', values: 0x9 1+1x60 }
    alert_rule_test:
      - { alertname: IcesweepLeasesLost, eval_time: 10m, exp_alerts: [] }
      - alertname: IcesweepLeasesLost
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, job: icesweep }
            exp_annotations: { summary: "Workers keep dying or stalling in the middle of jobs." }
  - interval: 1m
    input_series:
      - { series: 'icesweep_tables_unhealthy{job="icesweep"}', values: 0x9 1x60 }
    alert_rule_test:
      - { alertname: IcesweepTablesUnhealthy, eval_time: 10m, exp_alerts: [] }
      - alertname: IcesweepTablesUnhealthy
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, job: icesweep }
            exp_annotations: { summary: "A schedule has failed three times in a row." }
  - interval: 1m
    input_series:
      - { series: 'icesweep_tables_damaged{job="icesweep"}', values: 0x9 1x60 }
    alert_rule_test:
      - { alertname: IcesweepTablesDamaged, eval_time: 9m, exp_alerts: [] }
      - alertname: IcesweepTablesDamaged
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, job: icesweep }
            exp_annotations: { summary: "A table lacks a file that it needs, and its snapshots are held." }
  - interval: 1m
    input_series:
      - { series: 'icesweep_plans_to_review{job="icesweep"}', values: 0x9 1x60 }
    alert_rule_test:
      - { alertname: IcesweepPlansToReview, eval_time: 10m, exp_alerts: [] }
      - alertname: IcesweepPlansToReview
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, job: icesweep }
            exp_annotations: { summary: "The brake has stopped a sweep, and its plan waits for review." }
  - interval: 1m
    input_series:
      - { series: 'icesweep_pauses{job="icesweep"}', values: 0x9 1x60 }
    alert_rule_test:
      - { alertname: IcesweepPaused, eval_time: 10m, exp_alerts: [] }
      - alertname: IcesweepPaused
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, job: icesweep }
            exp_annotations: { summary: "Deleting is paused, by an operator or after damage to a table." }
