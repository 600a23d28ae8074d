# A Prometheus configuration for the hub and for the agents of the cluster that it runs in.
rule_files: [alerts.yaml]
scrape_configs:
- job_name: hookfleet-hub
  scheme: https
  # docs/status.md says how to get this file. The target must be one of the hub's --advertise hosts.
  tls_config: {ca_file: hub-ca.crt}
  static_configs:
  - targets: [hub.example.com:7444]
- job_name: hookfleet-agent
  kubernetes_sd_configs:
  - {role: pod, namespaces: {names: [hookfleet-system]}}
  relabel_configs:
  - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
  - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
