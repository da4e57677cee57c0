groups:
- name: portico
  rules:
  - alert: PorticoHasNoLeader
    expr: >-
      (max(portico_controller_leader) or vector(0)) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "No controller leads, so no status is written and no function wakes."
  - alert: PorticoProxyHasNoConfigStream
    expr: >-
      portico_proxy_config_connected == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Proxy {{ $labels.namespace }}/{{ $labels.pod }} serves its last config, and gets no changes."
  - alert: PorticoWatchesFail
    expr: >-
      rate(portico_controller_watch_errors_total[5m]) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Controller {{ $labels.pod }} cannot follow the API server."
  - alert: PorticoRouteFails
    expr: >-
      sum by (namespace, gateway, route_namespace, route) (rate(portico_proxy_route_responses_total{class="5xx"}[5m]))
      > 0.05 * sum by (namespace, gateway, route_namespace, route) (rate(portico_proxy_route_responses_total[5m]))
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Over 5% of the responses of route {{ $labels.route_namespace }}/{{ $labels.route }} are 5xx."
  - alert: PorticoConfigFailsClosed
    expr: >-
      sum by (namespace, gateway, reason) (rate(portico_proxy_errors_total{reason=~"invalid_.*(policy|backend)"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Gateway {{ $labels.namespace }}/{{ $labels.gateway }} answers 500 for a broken route or policy. Run portico status."
  - alert: PorticoNearsItsBudget
    expr: >-
      portico_proxy_memory_used_bytes / portico_proxy_memory_limit_bytes > 0.6
      or portico_proxy_files_used / portico_proxy_files_limit > 0.6
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Proxy {{ $labels.namespace }}/{{ $labels.pod }} uses over 60% of its memory budget or of its open files."
  - alert: PorticoShedsLoad
    expr: >-
      rate(portico_proxy_shed_total[5m]) > 0 or rate(portico_proxy_errors_total{reason=~"out_of_.*"}[5m]) > 0
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "Proxy {{ $labels.namespace }}/{{ $labels.pod }} closes connections or refuses requests to stay within its budget."
  - alert: PorticoCertificateExpires
    expr: >-
      max by (tenant_namespace, secret) (portico_controller_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
    for: 1h
    labels: {severity: critical}
    annotations:
      summary: "The certificate in {{ $labels.tenant_namespace }}/{{ $labels.secret }} has under a week left."
  - alert: PorticoListenerCertificateExpiring
    expr: >-
      min by (gateway, listener, secret) (portico_proxy_certificate_overdue_timestamp_seconds) < time()
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The certificate in {{ $labels.secret }}, on listener {{ $labels.listener }} of {{ $labels.gateway }}, is overdue for renewal."
  - alert: PorticoListenerCertificateExpired
    expr: >-
      min by (gateway, listener, secret) (portico_proxy_certificate_expiry_timestamp_seconds) < time()
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "The certificate in {{ $labels.secret }}, on listener {{ $labels.listener }} of {{ $labels.gateway }}, has expired."
  - alert: PorticoDropsTelemetry
    expr: >-
      rate(portico_proxy_access_log_dropped_total[5m]) + rate(portico_proxy_spans_dropped_total[5m]) > 0
    for: 15m
    labels: {severity: info}
    annotations:
      summary: "Proxy {{ $labels.namespace }}/{{ $labels.pod }} drops access log lines or spans."
