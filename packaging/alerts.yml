# Example alerts for Prometheus, which is to scrape /metrics under the job name "ebbtide".
groups:
  - name: ebbtide
    rules:
      - alert: EbbtideDown
        expr: up{job="ebbtide"} == 0
        for: 2m
        annotations:
          summary: The daemon does not answer. Jobs run unscheduled.
      - alert: EbbtidePaused
        expr: ebbtide_paused == 1
        for: 12h
        annotations:
          summary: Scheduling has been paused for 12 hours. `ebbtide resume` undoes that.
      - alert: EbbtideCostsTime
        expr: ebbtide_enforcing == 1 and ebbtide_saved_seconds < -600
        for: 1h
        annotations:
          summary: Coordination seems to have cost I/O time today. See `ebbtide savings`.
      - alert: EbbtideLetsGo
        expr: avg_over_time(ebbtide_filesystem_let_go[1h]) > 0.5
        annotations:
          summary: Holding jobs does not pay on {{ $labels.filesystem }}. Look for outside traffic.
      - alert: JobsSlowTheStorage
        expr: avg_over_time(ebbtide_filesystem_verdict{verdict=~"bandwidth|metadata"}[10m]) > 0.5
        annotations:
          summary: Jobs have slowed {{ $labels.filesystem }} by their {{ $labels.verdict }}. `ebbtide why` names them.
      - alert: StorageSlowFromOutside
        expr: avg_over_time(ebbtide_filesystem_verdict{verdict="outside"}[10m]) > 0.5
        annotations:
          summary: "{{ $labels.filesystem }} is slow, and no known job explains it. Look at its servers."
      - alert: JobsLoseTime
        expr: increase(ebbtide_filesystem_lost_seconds_total[1h]) > 36000
        annotations:
          summary: Jobs have lost over ten hours on {{ $labels.filesystem }} within one. See `ebbtide report --since 1h`.
      - alert: StorageSaturated
        expr: avg_over_time(ebbtide_filesystem_bytes_per_second[1h]) > 0.9 * ebbtide_filesystem_capacity_bytes_per_second
        for: 30m
        annotations:
          summary: "{{ $labels.filesystem }} is full all the time, which no order mends."
      - alert: EbbtideRefusesClients
        expr: increase(ebbtide_refusals_total[15m]) > 20
        annotations:
          summary: Clients are being cut off, perhaps for their version. The log says why.
