# Example alerts, for a scrape job named `muster` that points at `muster serve --metrics`.
groups:
  - name: muster
    rules:
      - alert: MusterControllerDown
        expr: up{job="muster"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller does not answer. Nodes keep working, and no new one can enrol.

      - alert: MusterControllerImpaired
        expr: muster_reports_unstored + muster_inventory_unreadable > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The controller cannot store reports, or cannot read its inventory. Run `muster status`.

      - alert: MusterNodesFailed
        expr: muster_nodes_failed > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that fail at {{ $labels.step }}: {{ $value }}. Run `muster status --only failed`."

      - alert: MusterNodesNotReady
        expr: muster_nodes_not_ready > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nodes that are not ready: {{ $value }}. Run `muster status`."

      - alert: MusterNodesMissing
        expr: muster_nodes_missing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that should be online and are not: {{ $value }}. Run `muster status --only offline`."

      - alert: MusterPoolBelowMin
        expr: muster_pools_below_min > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A pool has fewer ready members than its `min`.

      - alert: MusterChangeHalted
        expr: muster_rollout_halted + muster_maintenance_halted + muster_agent_upgrade_halted + muster_paused > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Waves have halted, or the controller is paused. Run `muster status`.

      - alert: MusterRefusals
        expr: sum by (job, instance) (increase(muster_events_total{kind=~"refusal|denial"}[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: Callers keep being turned away. Run `muster events --kind refusal,denial`.

      - alert: MusterRunningOutOfRoom
        expr: muster_state_free_bytes < 1e9 or muster_nodes_online > 0.8 * muster_max_open_files
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller is short of disk or of open files. Run `muster doctor`.
