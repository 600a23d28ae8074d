package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/test/devfleet"
)

// memberEtcd returns a client of the member's etcd, and the prefix of its keys.
func memberEtcd(t *testing.T, member *devfleet.Member) (*clientv3.Client, string) {
	flags := map[string]string{}
	for _, arg := range member.Cluster.APIServer.Args {
		name, value, _ := strings.Cut(arg, "=")
		flags[name] = value
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{flags["--etcd-servers"]}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client, flags["--etcd-prefix"]
}

func TestALargeScanIsExactInBoundedMemory(t *testing.T) {
	t.Parallel()
	const objects, batch = 100_000, 100
	// Pages then come from etcd, whose compaction expires their tokens.
	f := newFleetWith(t, devfleet.Options{Members: 1, Member: devfleet.MemberOptions{APIServerFlags: []string{"--watch-cache-sizes=configmaps#0"}}})
	member := f.Members[0]
	member.Agent.Stop()

	// Creating them through the API server would take minutes.
	etcd, prefix := memberEtcd(t, member)
	for first := 0; first < objects; first += batch {
		var puts []clientv3.Op
		for i := first; i < first+batch; i++ {
			label := "owner"
			if i%4 == 0 {
				label = "other"
			}
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s/configmaps/default/c%d", prefix, i), fmt.Sprintf(
				`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"c%d","namespace":"default","labels":{%q:"a"}},"data":{"a":%q}}`,
				i, label, strings.Repeat("x", 500))))
		}
		_, err := etcd.Txn(t.Context()).Then(puts...).Commit()
		require.NoError(t, err)
	}
	require.NoError(t, member.StartAgent(t.Context()))
	f.setPolicy(t, fleetPolicy("owners", everywhere+ownerRule))

	var report *api.ViolationReport
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		put, err := etcd.Put(t.Context(), "/compacted", "")
		require.NoError(c, err)
		_, err = etcd.Compact(t.Context(), put.Header.Revision)
		require.NoError(c, err)
		list := &api.ListViolationsResponse{}
		require.NoError(c, protojson.Unmarshal([]byte(f.hubctl(t, "violations", "-o", "json")), list))
		require.NotEmpty(c, list.GetClusters())
		report = list.GetClusters()[0].GetReport()
		assert.NotZero(c, report.GetObjects())
	}, 3*patience, 500*time.Millisecond)
	assert.EqualValues(t, objects/4, report.GetViolations())
	assert.Empty(t, report.GetGaps())

	metrics, err := member.Admin.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	require.NoError(t, err)
	assert.True(t, regexp.MustCompile(`apiserver_request_total{code="410".*resource="configmaps",scope="cluster"`).Match(metrics), "no token expired")

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", member.Agent.PID()))
	require.NoError(t, err)
	peak, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]))
	require.NoError(t, err)
	assert.Less(t, peak>>10, 256)
	t.Logf("scanned %d objects with a peak of %d MiB", report.GetObjects(), peak>>10)
}
