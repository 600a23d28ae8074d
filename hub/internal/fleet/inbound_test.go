package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/api"
)

func sampleReport() *api.ClusterReport {
	return &api.ClusterReport{
		Digest: "digest", Phase: api.Phase_PHASE_ENFORCED, PodsTotal: 3, Problem: &api.Problem{Reason: "ProbeFailed"},
		Running: []*api.Assignment{{Policy: "a", RevisionId: "1"}, {Policy: "b", RevisionId: "2", Shadow: true, SkippedExceptions: []uint32{1}}},
	}
}

func asRequest(report []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, reportField, protowire.BytesType), report)
}

func TestRunningRevisionsAreDecodedOnce(t *testing.T) {
	f, data := &Fleet{sets: newSetPool()}, asRequest(mustMarshal(sampleReport()))
	first, second := &inbound{known: &f.encodings}, &inbound{known: &f.encodings}
	require.NoError(t, first.unmarshal(data))
	_, set := f.boundReport(first, first.request.GetReport())
	require.NoError(t, second.unmarshal(data))
	require.Empty(t, second.request.GetReport().GetRunning())
	require.Same(t, set, second.running)
}

// FuzzInbound holds the short cut to protobuf's own decoding, before and after it knows the bytes.
func FuzzInbound(f *testing.F) {
	report := mustMarshal(sampleReport())
	f.Add(asRequest(report))
	f.Add(asRequest(append(report[:len(report):len(report)], report...)))
	f.Add(append(asRequest(report), asRequest(report)...))
	f.Add(mustMarshal(hello("east", sampleReport())))
	f.Fuzz(func(t *testing.T, data []byte) {
		fleet, want := &Fleet{sets: newSetPool()}, &api.SyncRequest{}
		wantErr := proto.Unmarshal(data, want)
		wantReport, wantSet := fleet.boundReport(&inbound{}, want.GetReport())
		for range 2 {
			in := &inbound{known: &fleet.encodings}
			if err := in.unmarshal(data); err != nil || wantErr != nil {
				require.True(t, err != nil && wantErr != nil, "%v, but protobuf says %v", err, wantErr)
				return
			}
			require.IsType(t, want.GetKind(), in.request.GetKind())
			report, set := fleet.boundReport(in, in.request.GetReport())
			require.True(t, proto.Equal(wantReport, report))
			require.Same(t, wantSet, set)
		}
	})
}
