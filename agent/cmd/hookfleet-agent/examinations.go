package main

import (
	"context"

	"hookfleet.dev/hookfleet/agent/internal/audit"
	"hookfleet.dev/hookfleet/agent/internal/clustercache"
	"hookfleet.dev/hookfleet/agent/internal/converge"
	"hookfleet.dev/hookfleet/agent/internal/hardening"
	"hookfleet.dev/hookfleet/agent/internal/tlsscan"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
)

// examinations lists what the leader finds out when the policies change, and periodically.
func (s *syncRole) examinations(scanner *audit.Scanner) ([]audit.Examination, error) {
	webhooks, err := tlsscan.New(s.config)
	if err != nil {
		return nil, err
	}
	return []audit.Examination{
		{Name: "other webhooks' TLS", Interval: s.scanInterval, Examine: func(ctx context.Context, policies *converge.Policies) (*api.Findings, error) {
			report, err := webhooks.Scan(ctx, policies.TLS.GetSettings())
			return &api.Findings{Kind: &api.Findings_Tls{Tls: report}}, err
		}},
		{Name: "violations", Interval: s.scanInterval, Examine: scanner.Examine},
		hardening.NewExamination(hardening.Options{Store: s.store, Config: s.config, Metrics: s.hardening, KubernetesVersion: s.kubernetesVersion}),
	}, nil
}

func (s *syncRole) newScanner() *audit.Scanner {
	return &audit.Scanner{
		Discovery: s.store.Client.Discovery(), AgentNamespace: s.namespace,
		Cluster: func(ctx context.Context, policies []*engine.Policy) (engine.Cluster, error) {
			cluster, err := clustercache.New(ctx, s.config)
			if err != nil {
				return nil, err
			}
			cluster.Need(policies)
			return cluster, nil
		},
	}
}
