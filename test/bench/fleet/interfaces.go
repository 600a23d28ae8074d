package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
)

// timedCommands run in a folder that writeInputs has filled. Each leaves the fleet as the next one needs it.
var timedCommands = []string{
	"--help",
	"check -p policies/policy-00.yaml -f manifests.yaml",
	"check -p policies/policy-00.yaml -f manifests.yaml -o json",
	"check -p policies/policy-00.yaml -f manifests.yaml -o yaml",
	"check -p policies -f manifest.yaml",
	"status",
	"get clusters",
	"get clusters -o json",
	"get clusters --brief -o json",
	"get clusters --brief -o yaml",
	"get clusters cluster-00001",
	"get policies",
	"get policies -o json",
	"get policies policy-00 -o yaml",
	"denials",
	"denials --search absent",
	"violations",
	"violations --cluster cluster-00001",
	"tls report",
	"hardening report",
	"audit-log",
	"audit-log --subject policy-00",
	"diff -f policies",
	"plan -f changed.yaml",
	"plan -f policies",
	"set-policy -f policies --dry-run",
	"set-policy -f policies --prune --wait",
	"set-policy -f changed.yaml --wait",
	"history policy-00",
	"diff policy-00",
	"rollout status policy-00",
	"rollback policy-00 --wait",
	"cluster label cluster-00001 region=r2 --wait",
	"cluster label cluster-00001 region- --wait",
	"break-glass --all-clusters --for 1h --reason measuring",
	"break-glass --all-clusters --end --wait",
	"delete-policy policy-01 --wait",
	"token create --cluster another -o token",
	"resume --dry-run",
	"backup fleet.backup",
}

var timedPaths = []string{"overview", "cluster-map", "clusters", "clusters/cluster-00001", "policies", "denials", "denial-series", "violations", "tls-reports"}

// timing is what one use of an interface took. The client's CPU is known for hubctl only.
type timing struct {
	wall, clientCPU, hubCPU time.Duration
	bytes                   int64
}

// timings holds a row for each interface, with a column for each size of fleet.
type timings struct {
	names []string
	rows  map[string][]timing
}

// measureInterfaces times each hubctl command and API call on a small fleet, a tenth of the large one, and the large one.
func measureInterfaces(ctx context.Context, o options) error {
	s, err := simulate(ctx, o)
	if err != nil {
		return err
	}
	defer s.stop()
	table := timings{rows: map[string][]timing{}}
	sizes := []inputSize{{10, 5, 50}, {max(o.clusters/10, 10), 50, 5_000}, {o.clusters, 500, 50_000}}
	for _, size := range sizes {
		dir, err := s.prepare(ctx, o, size)
		if err != nil {
			return err
		}
		if err := s.timeAPIs(ctx, &table); err != nil {
			return err
		}
		for _, line := range timedCommands {
			if err := s.time(ctx, &table, "hubctl "+line, func() (timing, error) { return s.runHubctl(ctx, dir, line) }); err != nil {
				return err
			}
		}
	}
	return table.print(sizes)
}

// time adds to a row. The hub's CPU is counted from rest to rest, since it finishes some work after answering.
func (s *simulation) time(ctx context.Context, table *timings, name string, use func() (timing, error)) error {
	before, err := s.restingCPU(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	t, err := use()
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	t.wall = time.Since(began)
	after, err := s.restingCPU(ctx)
	t.hubCPU = after - before
	if table.rows[name] == nil {
		table.names = append(table.names, name)
	}
	table.rows[name] = append(table.rows[name], t)
	log.Printf("  %s: %s", name, t)
	return err
}

// restingCPU returns the hub's CPU time once it is nearly idle, or after settleTime.
func (s *simulation) restingCPU(ctx context.Context) (time.Duration, error) {
	const step = 50 * time.Millisecond
	used, err := s.Hub.CPUTime()
	for waited := time.Duration(0); err == nil && waited < settleTime; waited += step {
		before := used
		rest(ctx, step)
		if used, err = s.Hub.CPUTime(); used-before < step/10 {
			break
		}
	}
	return used, err
}

type byteCount int64

func (n *byteCount) Write(p []byte) (int, error) {
	*n += byteCount(len(p))
	return len(p), nil
}

func (s *simulation) runHubctl(ctx context.Context, dir, line string) (timing, error) {
	var printed byteCount
	var stderr strings.Builder
	cmd := s.HubctlCommand(ctx, strings.Fields(line)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &printed, &stderr
	// Only check has a negative answer to give: some of the manifests are denied.
	if err := cmd.Run(); err != nil && (cmd.ProcessState.ExitCode() != 1 || !strings.HasPrefix(line, "check")) {
		return timing{}, fmt.Errorf("%w\n%s", err, stderr.String())
	}
	return timing{clientCPU: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), bytes: int64(printed)}, nil
}

func (s *simulation) timeAPIs(ctx context.Context, table *timings) error {
	for _, call := range []struct {
		name string
		make func() (proto.Message, error)
	}{
		{"GetOverview", func() (proto.Message, error) { return s.status.GetOverview(ctx, &api.GetOverviewRequest{}) }},
		{"ListClusters", func() (proto.Message, error) { return s.status.ListClusters(ctx, &api.ListClustersRequest{}) }},
		{"ListPolicies", func() (proto.Message, error) { return s.status.ListPolicies(ctx, &api.ListPoliciesRequest{}) }},
		{"ListDenials", func() (proto.Message, error) { return s.status.ListDenials(ctx, &api.ListDenialsRequest{}) }},
		{"ListViolations", func() (proto.Message, error) { return s.status.ListViolations(ctx, &api.ListViolationsRequest{}) }},
	} {
		if err := s.time(ctx, table, "gRPC "+call.name, func() (timing, error) {
			answer, err := call.make()
			return timing{bytes: int64(proto.Size(answer))}, err
		}); err != nil {
			return err
		}
	}
	client, err := s.httpClient()
	if err != nil {
		return err
	}
	defer client.CloseIdleConnections()
	for _, path := range timedPaths {
		if err := s.time(ctx, table, "GET "+path, func() (timing, error) { return get(ctx, client, "https://"+s.HTTPAddress+"/api/v1/"+path) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *simulation) httpClient() (*http.Client, error) {
	config, err := hubclient.LoadConfig(s.ConfigPath())
	if err != nil {
		return nil, err
	}
	admin, roots := config.Credential(), x509.NewCertPool()
	for _, ca := range admin.Trust {
		roots.AddCert(ca)
	}
	own := tls.Certificate{Certificate: [][]byte{admin.Certificate.Raw}, PrivateKey: admin.Key}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{own}}}}, nil
}

func get(ctx context.Context, client *http.Client, url string) (t timing, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return t, err
	}
	response, err := client.Do(request)
	if err != nil {
		return t, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return t, fmt.Errorf("the hub answered %s", response.Status)
	}
	t.bytes, err = io.Copy(io.Discard, response.Body)
	return t, err
}

func (t timing) String() string {
	return fmt.Sprintf("%d / %d / %d", t.wall.Milliseconds(), t.clientCPU.Milliseconds(), t.hubCPU.Milliseconds())
}

// print writes a Markdown table.
func (t timings) print(sizes []inputSize) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 1, ' ', 0)
	fmt.Fprint(out, "| Milliseconds: wall / hubctl's CPU / the hub's CPU\t")
	for _, size := range sizes {
		fmt.Fprintf(out, "| %d clusters, %d policies, %d manifests\t", size.clusters, size.policies, size.manifests)
	}
	fmt.Fprintf(out, "| Largest answer, KiB\t|\n%s|\n", strings.Repeat("| ---\t", len(sizes)+2))
	for _, name := range t.names {
		fmt.Fprintf(out, "| `%s`\t", name)
		for _, cell := range t.rows[name] {
			fmt.Fprintf(out, "| %s\t", cell)
		}
		fmt.Fprintf(out, "| %d\t|\n", t.rows[name][len(sizes)-1].bytes>>10)
	}
	return out.Flush()
}
