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
        # A policy with a delay of its own, as every pattern has, gets that much longer.
        expr: >-
          max by (stream) (emq_oldest_unarchived_seconds - emq_max_delay_seconds or emq_oldest_unarchived_seconds) > 300
        for: 2m
        annotations:
          summary: "{{ $labels.stream }} has had events only in memory for five minutes too long."
      - alert: EmqSweepsFailing
        expr: sum by (stream) (increase(emq_sweep_errors_total[5m])) > 0
        for: 10m
        annotations:
          summary: "Sweeps of {{ $labels.stream }} keep failing. Run `emq doctor`."
      - alert: EmqStoreRefusesWrites
        expr: emq_store_writable == 0
        for: 5m
        annotations:
          summary: The store takes no new files, as when its disk is full. Run `emq doctor`.
      - alert: EmqStreamsUnseen
        expr: emq_scrape_complete == 0
        for: 5m
        annotations:
          summary: Some streams cannot be looked at, so their other alerts are blind. Run `emq doctor`.
      - alert: EmqNewGap
        # This goes on until the gap is accepted, and starts again if an accepted gap grows.
        expr: max by (stream) (emq_unaccepted_gaps) > 0
        annotations:
          summary: "{{ $labels.stream }} lost events before they were archived. See `emq info`, then `emq archive accept`."
      - alert: EmqStreamWiped
        expr: max by (stream) (changes(emq_epoch[15m])) > 0
        annotations:
          summary: "The server lost {{ $labels.stream }}, and its newest events may be gone. See `emq info`."
      - alert: EmqKeyGone
        expr: max by (stream) (emq_key_gone) == 1 and max by (stream) (emq_key_gone offset 15m) == 0
        annotations:
          summary: "The key of {{ $labels.stream }} was deleted, has expired or was evicted. See `emq info`."
      - alert: EmqStreamGone
        # This fires after `emq rm` too, since a scrape cannot tell that from a wipe.
        expr: >-
          (max by (stream) (emq_archived_events offset 15m) > 0 unless max by (stream) (emq_live_events))
          and on () emq_scrape_complete == 1
        for: 2m
        annotations:
          summary: "{{ $labels.stream }} has left the server and has not come back. Run `emq info`."
      - alert: EmqGroupLagUnknown
        # An unknown lag is NaN, which is the one value that differs from itself.
        expr: count by (stream, group) (emq_group_lag != emq_group_lag)
        for: 15m
        annotations:
          summary: "{{ $labels.group }} may have missed events of {{ $labels.stream }}. Run `emq doctor`."
      - alert: EmqGroupOwed
        expr: max by (stream, group) (emq_group_owed) > 0
        for: 15m
        annotations:
          summary: "{{ $labels.group }} is owed archived events of {{ $labels.stream }}, which stock members get only through the gateway."
      - alert: EmqGroupBehind
        expr: max by (stream, group) (emq_group_lag) > 100000
        for: 15m
        annotations:
          summary: "{{ $labels.group }} is far behind on {{ $labels.stream }}, and may be holding memory."
      - alert: EmqDeadLetters
        expr: max by (stream, group) (emq_group_dead) > 0
        annotations:
          summary: "{{ $labels.group }} has given up on events. See `emq group dead`."
