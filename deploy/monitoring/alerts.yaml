# Prometheus alert rules. Load the first group where the hub is scraped, and the second where agents are.
groups:
- name: hookfleet-hub
  rules:
  - alert: HookfleetClusterNotEnforced
    expr: max(hookfleet_hub_clusters{state="not_enforced"}) > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "Clusters that do not enforce their policies: {{ $value }}."
      description: "`hubctl status` names them and the remedy."
  - alert: HookfleetBreakGlass
    expr: max(hookfleet_hub_clusters{state="break_glass"}) > 0
    labels: {severity: critical}
    annotations:
      summary: "Clusters on which break-glass suspends enforcement: {{ $value }}."
      description: "`hubctl status` says who set it, why and until when."
  - alert: HookfleetClusterStale
    expr: max(hookfleet_hub_clusters{state="stale"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Clusters with no stream to the hub: {{ $value }}."
      description: "They keep their saved policies but get no changes. Check their agents and the network."
  - alert: HookfleetClusterBehind
    expr: max by (state) (hookfleet_hub_clusters{state=~"rejected|held|tls_blocked"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Clusters in the state {{ $labels.state }}: {{ $value }}."
      description: "They do not run all that the hub wants. `hubctl status` gives the reason."
  - alert: HookfleetClusterNotConverging
    expr: max(sum without (state) (hookfleet_hub_clusters{state=~"pending|stored|serving"})) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "Clusters have been applying changes for half an hour."
      description: "`hubctl get clusters` shows the step at which each stands."
  - alert: HookfleetRolloutStopped
    expr: max by (rollout) (hookfleet_hub_policies{rollout=~"rolled_back|paused"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Rollouts in the state {{ $labels.rollout }}: {{ $value }}."
      description: "`hubctl rollout status NAME` gives the reason."
  - alert: HookfleetExpiring
    expr: max by (kind) (hookfleet_hub_attention{kind=~"CertificateExpiring|IdentityExpiring|ExceptionExpiring"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }}: {{ $value }}."
      description: "`hubctl status` lists them."
  - alert: HookfleetRuleErrors
    expr: sum(rate(hookfleet_hub_admission_results_total{result="error"}[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Rules fail to evaluate on live requests."
      description: "`hubctl denials` shows the rule and the error."
  - alert: HookfleetHubDown
    expr: absent(hookfleet_hub_view_stale == 0)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "No hub replica is up and following its store."
      description: "Clusters keep enforcing, but nothing can change and the other hub alerts are blind."
  - alert: HookfleetHubViewStale
    expr: hookfleet_hub_view_stale == 1
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: "Hub replica {{ $labels.instance }} cannot follow its store."
      description: "Check etcd, and the replica's log."
  - alert: HookfleetHubSuspended
    expr: max(hookfleet_hub_suspended) == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "A restored hub pushes nothing, and obeys only the user admin."
      description: "Review `hubctl resume --dry-run`, then resume."
  - alert: HookfleetHubCAExpiring
    expr: min(hookfleet_hub_ca_expiry_timestamp_seconds) - time() < 90 * 86400
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "The hub's CA expires within 90 days."
      description: "Run `hubctl tls rotate-ca`."
- name: hookfleet-agent
  rules:
  - alert: HookfleetAgentAbsent
    expr: absent(hookfleet_agent_leader == 1)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "No agent runs the sync role."
      description: "Nothing renews the serving certificate, repairs the webhook configuration or proves enforcement."
  - alert: HookfleetAgentNotEnforcing
    expr: hookfleet_agent_leader == 1 and hookfleet_agent_enforced == 0 and hookfleet_agent_break_glass == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "The probe of {{ $labels.instance }} does not prove the saved policies."
      description: "The agent's log says why."
  - alert: HookfleetAgentDisconnected
    expr: hookfleet_agent_leader == 1 and hookfleet_agent_hub_connected == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Agent {{ $labels.instance }} cannot reach the hub."
      description: "It keeps enforcing its saved policies. Its log says why."
  - alert: HookfleetWebhookSlow
    expr: histogram_quantile(0.99, sum without (hook) (rate(hookfleet_agent_review_duration_seconds_bucket[5m]))) > 0.5
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "One review in a hundred takes over half a second on {{ $labels.instance }}."
      description: "Look for costly rules, look-ups or a CPU limit."
  - alert: HookfleetWebhookUnanswered
    expr: rate(hookfleet_agent_unanswered_reviews_total[5m]) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} answers reviews with HTTP {{ $labels.code }}."
      description: "A fail-closed hook refuses these requests."
  - alert: HookfleetWebhookCertificateExpiring
    expr: hookfleet_agent_serving_certificate_expiry_timestamp_seconds - time() < 900
    labels: {severity: critical}
    annotations:
      summary: "The serving certificate of {{ $labels.instance }} expires within 15 minutes."
      description: "The sync role renews it; check that one is running."
  - alert: HookfleetHardeningDrift
    expr: increase(hookfleet_agent_hardening_drift_total[1h]) > 0
    labels: {severity: warning}
    annotations:
      summary: "A setting that passed a hardening check now fails it, in the cluster of {{ $labels.instance }}."
      description: "`hubctl hardening report` gives the node, and the old and new value."
