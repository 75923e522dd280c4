# promtool test rules alerts.test.yml
# Each case has a series that fires and a healthy one that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: failing calls, tools and requests
    interval: 1m
    input_series:
      - {series: 'llm_calls_total{provider="p",model="bad",status="error"}', values: 0+10x40}
      - {series: 'llm_calls_total{provider="p",model="bad",status="success"}', values: 0+90x40}
      - {series: 'llm_calls_total{provider="p",model="good",status="error"}', values: 0+1x40}
      - {series: 'llm_calls_total{provider="p",model="good",status="success"}', values: 0+99x40}
      - {series: 'tool_calls_total{tool="search",status="error"}', values: 0+5x40}
      - {series: 'tool_calls_total{tool="search",status="success"}', values: 0+5x40}
      - {series: 'tool_calls_total{tool="refund",status="rejected"}', values: 0+5x40}
      - {series: 'http_server_requests_total{route="/chat",status="502"}', values: 0+1x40}
      - {series: 'http_server_requests_total{route="/chat",status="200"}', values: 0+3x40}
      - {series: 'http_server_requests_total{route="unmatched",status="404"}', values: 0+9x40}
    alert_rule_test:
      - {eval_time: 5m, alertname: ModelCallsFailing, exp_alerts: []}
      - eval_time: 30m
        alertname: ModelCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, provider: p, model: bad}
            exp_annotations: {summary: 10% of calls to bad fail.}
      - eval_time: 30m
        alertname: ToolFailing
        exp_alerts:
          - exp_labels: {severity: warning, tool: search}
            exp_annotations: {summary: 50% of calls to the tool search fail.}
      - eval_time: 30m
        alertname: RequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical, route: /chat}
            exp_annotations: {summary: 25% of requests to /chat fail.}

  - name: slow turns and high spend
    interval: 1m
    input_series:
      - {series: 'agent_turn_duration_seconds_bucket{job="slow",le="60.0"}', values: 0+8x90}
      - {series: 'agent_turn_duration_seconds_bucket{job="slow",le="120.0"}', values: 0+10x90}
      - {series: 'agent_turn_duration_seconds_bucket{job="slow",le="+Inf"}', values: 0+10x90}
      - {series: 'agent_turn_duration_seconds_bucket{job="fast",le="60.0"}', values: 0+10x90}
      - {series: 'agent_turn_duration_seconds_bucket{job="fast",le="+Inf"}', values: 0+10x90}
      - {series: 'cost_usd_total{job="dear"}', values: 0+1x90}
      - {series: 'cost_usd_total{job="cheap"}', values: 900+0.5x90}
    alert_rule_test:
      - eval_time: 80m
        alertname: TurnsSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: slow}
            exp_annotations: {summary: One turn in twenty takes more than a minute.}
      - eval_time: 80m
        alertname: SpendHigh
        exp_alerts:
          - exp_labels: {severity: warning, job: dear}
            exp_annotations: {summary: Model calls cost $60 in the last hour.}

  - name: a single loss fires, and then clears
    interval: 1m
    input_series:
      - {series: 'llm_unpriced_calls_total{provider="p",model="new"}', values: _x10 1+0x90}
      - {series: 'cortex_telemetry_dropped_total{kind="usage",reason="queue_full"}', values: _x10 1+0x90}
      - {series: 'cortex_telemetry_dropped_total{kind="span",reason="rejected"}', values: 3+0x39 4+0x60}
      - {series: 'cortex_telemetry_dropped_total{kind="attribute",reason="limit"}', values: 0+1x100}
    alert_rule_test:
      - eval_time: 12m
        alertname: CallsUnpriced
        exp_alerts:
          - exp_labels: {severity: warning, provider: p, model: new}
            exp_annotations: {summary: "new has no price, so totals leave it out. Add it to your price file."}
      - eval_time: 12m
        alertname: UsageDropped
        exp_alerts:
          - exp_labels: {severity: critical, reason: queue_full}
            exp_annotations: {summary: "Usage events were dropped (queue_full), so the bill is short."}
      - eval_time: 45m
        alertname: SpansDropped
        exp_alerts:
          - exp_labels: {severity: warning, reason: rejected}
            exp_annotations: {summary: Spans were dropped (rejected).}
      - {eval_time: 90m, alertname: CallsUnpriced, exp_alerts: []}
      - {eval_time: 90m, alertname: UsageDropped, exp_alerts: []}
      - {eval_time: 90m, alertname: SpansDropped, exp_alerts: []}

  - name: a stalled backend, a busy one and an idle one
    interval: 1m
    input_series:
      - {series: 'cortex_telemetry_queued{backend="otlp",kind="span"}', values: 1+50x20}
      - {series: 'cortex_telemetry_last_success_timestamp_seconds{backend="otlp"}', values: 0+0x20}
      - {series: 'cortex_telemetry_queued{backend="lens",kind="span"}', values: 9+0x20}
      - {series: 'cortex_telemetry_last_success_timestamp_seconds{backend="lens"}', values: 0+60x20}
      - {series: 'cortex_telemetry_queued{backend="stdout",kind="span"}', values: 0+0x20}
      - {series: 'cortex_telemetry_last_success_timestamp_seconds{backend="stdout"}', values: 0+0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: BackendStalled
        exp_alerts:
          - exp_labels: {severity: critical, backend: otlp}
            exp_annotations: {summary: "The otlp backend takes nothing. Run `cortex-telemetry doctor`."}
