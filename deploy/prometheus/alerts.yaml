# docs/operations.md says what to do about each.
groups:
  - name: icesweep
    rules:
      - alert: IcesweepDown
        expr: absent(icesweep_database_up)
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "No coordinator is being scraped." }
      - alert: IcesweepDatabaseDown
        expr: icesweep_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "A coordinator cannot reach its database." }
      - alert: IcesweepBucketsUnowned
        expr: max by (namespace, job) (icesweep_buckets_unowned) > 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Some tables get no scheduling and no recovery." }
      - alert: IcesweepNoWorkers
        expr: max by (namespace, job) (icesweep_workers) == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "No worker is running." }
      - alert: IcesweepQueueSlow
        expr: max by (namespace, job) (icesweep_queue_oldest_age_seconds) > 1800
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "A job has waited for a worker for over 30 minutes." }
      - alert: IcesweepProcessesFailing
        expr: >-
          sum by (namespace, job) (increase(icesweep_processes_finished_total{status="failed"}[1h]))
            > 3 + 0.1 * sum by (namespace, job) (increase(icesweep_processes_finished_total[1h]))
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Over a tenth of the processes of the last hour failed." }
      - alert: IcesweepLeasesLost
        expr: sum by (namespace, job) (increase(icesweep_lease_losses_total[30m])) > 5
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Workers keep dying or stalling in the middle of jobs." }
      - alert: IcesweepTablesUnhealthy
        expr: max by (namespace, job) (icesweep_tables_unhealthy) > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "A schedule has failed three times in a row." }
      - alert: IcesweepTablesDamaged
        expr: max by (namespace, job) (icesweep_tables_damaged) > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "A table lacks a file that it needs, and its snapshots are held." }
      - alert: IcesweepPlansToReview
        expr: max by (namespace, job) (icesweep_plans_to_review) > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "The brake has stopped a sweep, and its plan waits for review." }
      - alert: IcesweepPaused
        expr: max by (namespace, job) (icesweep_pauses) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Deleting is paused, by an operator or after damage to a table." }
