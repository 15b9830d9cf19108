# Example Prometheus rules for `emq serve --http`, scraped as the job "emq".
groups:
  - name: emq
    rules:
      - alert: EmqNotRunning
        expr: absent(up{job="emq"} == 1)
        for: 2m
        annotations:
          summary: No archiver is running, so memory grows and nothing new is archived.
      - alert: EmqArchiveBehind
        expr: max by (stream) (emq_oldest_unarchived_seconds) > 300
        for: 2m
        annotations:
          summary: "{{ $labels.stream }} has had events only in memory for over five minutes."
      - alert: EmqSweepsFailing
        expr: sum by (stream) (increase(emq_sweep_errors_total[5m])) > 0
        for: 10m
        annotations:
          summary: "Sweeps of {{ $labels.stream }} keep failing. Run `emq doctor`."
      - alert: EmqStreamsUnseen
        expr: emq_scrape_complete == 0
        for: 5m
        annotations:
          summary: Some streams cannot be looked at, so their other alerts are blind. Run `emq doctor`.
      - alert: EmqNewGap
        expr: max by (stream) (delta(emq_gaps[15m])) > 0
        annotations:
          summary: "{{ $labels.stream }} lost events before they were archived. See `emq info`."
      - alert: EmqGroupBehind
        expr: max by (stream, group) (emq_group_lag) > 100000
        for: 15m
        annotations:
          summary: "{{ $labels.group }} is far behind on {{ $labels.stream }}, and may be holding memory."
      - alert: EmqDeadLetters
        expr: max by (stream, group) (emq_group_dead) > 0
        annotations:
          summary: "{{ $labels.group }} has given up on events. See `emq group dead`."
