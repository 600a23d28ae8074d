package main

import (
	"context"

	"hookfleet.dev/hookfleet/agent/internal/audit"
	"hookfleet.dev/hookfleet/agent/internal/clustercache"
	"hookfleet.dev/hookfleet/pkg/engine"
)

// examinations lists what the leader finds out when the policies change, and periodically.
func (s *syncRole) examinations(scanner *audit.Scanner) ([]audit.Examination, error) {
	return []audit.Examination{
		{Name: "violations", Interval: s.scanInterval, Examine: scanner.Examine},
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
