# Alerts for the built-in metrics. The thresholds are starting points: set the one on spend to your budget.
groups:
  - name: agent
    rules:
      - alert: ModelCallsFailing
        expr: |
          sum by (job, provider, model) (rate(llm_calls_total{status="error"}[5m]))
            / sum by (job, provider, model) (rate(llm_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.model }} fail."

      - alert: TurnsSlow
        expr: histogram_quantile(0.95, sum by (job, le) (rate(agent_turn_duration_seconds_bucket[10m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One turn in twenty takes more than a minute.

      - alert: ToolFailing
        expr: |
          sum by (job, tool) (rate(tool_calls_total{status="error"}[10m]))
            / sum by (job, tool) (rate(tool_calls_total[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to the tool {{ $labels.tool }} fail."

      - alert: RequestsFailing
        expr: |
          sum by (job, route) (rate(http_server_requests_total{status=~"5.."}[5m]))
            / sum by (job, route) (rate(http_server_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.route }} fail."

  - name: cost
    rules:
      # In this rule and the next three, "unless ... offset" finds a new series, whose first value increase() misses.
      - alert: SpendHigh
        expr: |
          sum by (job) (
            (max_over_time(cost_usd_total[1h]) unless last_over_time(cost_usd_total[1h] offset 1h)
              unless resets(cost_usd_total[1h]) > 0)
            or increase(cost_usd_total[1h])
          ) > 50
        labels: {severity: warning}
        annotations:
          summary: 'Model calls cost ${{ $value | printf "%.0f" }} in the last hour.'

      - alert: CallsUnpriced
        expr: |
          sum by (job, provider, model) (
            increase(llm_unpriced_calls_total[1h]) > 0
              or (llm_unpriced_calls_total > 0 unless llm_unpriced_calls_total offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has no price, so totals leave it out. Add it to your price file."

  - name: telemetry
    rules:
      - alert: UsageDropped
        expr: |
          sum by (job, reason) (
            increase(cortex_telemetry_dropped_total{kind="usage"}[15m]) > 0
              or (cortex_telemetry_dropped_total{kind="usage"} > 0 unless cortex_telemetry_dropped_total offset 15m)
          )
        labels: {severity: critical}
        annotations:
          summary: "Usage events were dropped ({{ $labels.reason }}), so the bill is short."

      - alert: SpansDropped
        expr: |
          sum by (job, reason) (
            increase(cortex_telemetry_dropped_total{kind="span"}[15m]) > 0
              or (cortex_telemetry_dropped_total{kind="span"} > 0 unless cortex_telemetry_dropped_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Spans were dropped ({{ $labels.reason }})."

      - alert: BackendStalled
        expr: |
          sum by (job, instance, backend) (cortex_telemetry_queued) > 0
            and time() - max by (job, instance, backend) (cortex_telemetry_last_success_timestamp_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.backend }} backend takes nothing. Run `cortex-telemetry doctor`."
