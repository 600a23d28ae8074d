package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
)

type inputSize struct{ clusters, policies, manifests int }

const manifestText = `---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app-%d
  labels: {app: web, owner: team-a, cost-centre: "7"}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: app
        image: example.com/release-%d/app:1
        ports: [{containerPort: 8080}]
        resources:
          limits: {cpu: 500m, memory: 128Mi}
`

// prepare grows the fleet to a size, with findings on every cluster, and returns the folder of hubctl's inputs.
func (s *simulation) prepare(ctx context.Context, o options, size inputSize) (string, error) {
	dir, err := os.MkdirTemp(o.dir, "inputs-")
	if err != nil {
		return "", err
	}
	if err := writeInputs(dir, size); err != nil {
		return "", err
	}
	if err := s.grow(ctx, size.clusters); err != nil {
		return "", err
	}
	log.Printf("setting %d policies", size.policies)
	took, err := s.runHubctl(ctx, dir, "set-policy -f policies --prune --wait")
	if err != nil {
		return "", err
	}
	log.Printf("  hubctl's CPU: %s", took.clientCPU)
	for _, c := range s.clusters {
		c.reportFindings()
	}
	return dir, s.poll(ctx, func(ctx context.Context) (bool, error) {
		last, err := s.status.ListViolations(ctx, &api.ListViolationsRequest{Cluster: s.clusters[len(s.clusters)-1].name})
		return len(last.GetClusters()) == 1 && last.GetClusters()[0].GetReport() != nil, err
	})
}

// writeInputs writes policies, of which every tenth is for all clusters and each other for one of the 20 regions,
// and manifests, of which every tenth is denied.
func writeInputs(dir string, size inputSize) error {
	const release = 0
	var manifests []byte
	for i := range size.manifests {
		manifests = fmt.Appendf(manifests, manifestText, i, release+i%10/9)
	}
	files := map[string][]byte{
		"manifests.yaml": manifests,
		"manifest.yaml":  fmt.Appendf(nil, manifestText, 0, release),
		"changed.yaml":   fmt.Appendf(nil, policyText, 0, size.policies),
	}
	for i := range size.policies {
		text := fmt.Appendf(nil, policyText, i, release)
		if i%10 != 0 {
			text = bytes.Replace(text, []byte("all: true"), fmt.Appendf(nil, "matchLabels: {region: r%d}", (i+i/20)%20), 1)
		}
		files[fmt.Sprintf("policies/policy-%02d.yaml", i)] = text
	}
	if err := os.Mkdir(filepath.Join(dir, "policies"), 0o700); err != nil {
		return err
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
			return err
		}
	}
	return nil
}

const findingText = "Every container needs a memory limit, so that one workload cannot push its neighbours off the node."

// reportFindings sends five denials and a scan.
func (c *cluster) reportFindings() {
	activity := &api.Activity{}
	for i := range 5 {
		activity.Denials = append(activity.Denials, &api.Denial{
			Time: timestamppb.Now(), Policy: "policy-00", Rule: "workloads", RevisionNumber: 1, Action: "Deny", User: "dev",
			Operation: "CREATE", Kind: "Deployment", Namespace: fmt.Sprint("team-", i), Name: "web", Message: findingText,
		})
	}
	send := *c.send.Load()
	send(&api.SyncRequest{Kind: &api.SyncRequest_Activity{Activity: activity}})
	send(&api.SyncRequest{Kind: &api.SyncRequest_Findings{Findings: &api.Findings{Kind: &api.Findings_Violations{Violations: scanReport()}}}})
}

// scanReport finds violations in five namespaces.
func scanReport() *api.ViolationReport {
	report := &api.ViolationReport{Scanned: timestamppb.Now(), Objects: 2000}
	for i := range 5 {
		report.Violations += 4
		report.Groups = append(report.Groups, &api.ViolationGroup{
			Policy: "policy-00", Rule: "workloads", Action: "Deny", Namespace: fmt.Sprint("team-", i), Count: 4,
			Examples: []*api.ViolationExample{{Kind: "Deployment", Name: "web", Message: findingText}},
		})
	}
	return report
}
