package findings

import (
	"crypto/rand"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
)

func violations(scanned time.Time, count uint64) *api.Findings {
	return &api.Findings{Kind: &api.Findings_Violations{Violations: &api.ViolationReport{Scanned: timestamppb.New(scanned), Violations: count}}}
}

func (r *rig) report(recorder *Recorder, kind Kind, cluster string) *api.Findings {
	report, err := recorder.Report(kind, cluster)
	require.NoError(r, err)
	return report
}

func TestLatestReportIsVisibleOnEveryReplica(t *testing.T) {
	r := newRig(t)
	a, b := r.replica(), r.replica()
	_, changed := b.Changes()
	a.RecordFindings("member-1", violations(r.now(), 1))
	a.RecordFindings("member-1", &api.Findings{})
	r.flush(a, b)
	<-changed
	assert.EqualValues(t, 1, r.report(b, Violations, "member-1").GetViolations().GetViolations())
	assert.Nil(t, r.report(b, Hardening, "member-1"))

	// A report that equals the stored one must still replace one that waits.
	a.RecordFindings("member-1", violations(r.now(), 2))
	a.RecordFindings("member-1", violations(r.now(), 1))
	r.flush(a, b)
	assert.EqualValues(t, 1, r.report(b, Violations, "member-1").GetViolations().GetViolations())
}

func TestIdleFleetWritesNothing(t *testing.T) {
	r := newRig(t)
	recorder := r.replica()
	round := func() int64 {
		recorder.RecordFindings("member-1", violations(r.now(), 1))
		recorder.RecordActivity("member-1", &api.Activity{Counts: []*api.RevisionCounts{{Policy: "baseline", Reviewed: 100}}})
		r.flush(recorder)
		return r.revision()
	}
	first := round()
	r.elapsed.Add(int64(refreshInterval / 2))
	assert.Equal(t, first, round())
	r.elapsed.Add(int64(refreshInterval / 2))
	assert.Equal(t, first+1, round())
	assert.Equal(t, r.now(), r.report(recorder, Violations, "member-1").GetViolations().GetScanned().AsTime())
}

func TestLargeReportIsCutAndSaysSo(t *testing.T) {
	scan := &api.ViolationReport{Violations: 12345, Gaps: []*api.ScanGap{{Subject: "secrets", Reason: "forbidden"}}}
	tls, hardening := &api.TLSReport{}, &api.HardeningReport{}
	for i := range 20_000 {
		scan.Groups = append(scan.Groups, &api.ViolationGroup{Namespace: rand.Text(), Count: uint64(i)})
		tls.Webhooks = append(tls.Webhooks, &api.WebhookTLS{Name: rand.Text()})
		hardening.Results = append(hardening.Results, &api.HardeningResult{Id: rand.Text(), Status: "PASS"})
	}
	tls.Webhooks[19_999].Problems, hardening.Results[19_999].Status = []string{"expired"}, "FAIL"

	for _, limit := range []int{reportLimit(0), reportLimit(reportBudget)} {
		cut := func(findings *api.Findings) *api.Findings {
			body := pack(findings, limit)
			assert.LessOrEqual(t, len(body), limit)
			findings, err := unpack(body)
			require.NoError(t, err)
			return findings
		}
		gotScan := cut(&api.Findings{Kind: &api.Findings_Violations{Violations: scan}}).GetViolations()
		assert.True(t, gotScan.GetTruncated())
		assert.EqualValues(t, 12345, gotScan.GetViolations())
		assert.EqualValues(t, 19_999, gotScan.GetGroups()[0].GetCount())
		assert.Equal(t, "secrets", gotScan.GetGaps()[0].GetSubject())

		gotTLS := cut(&api.Findings{Kind: &api.Findings_Tls{Tls: tls}}).GetTls()
		assert.Equal(t, cutNotice, gotTLS.GetIncomplete())
		assert.Equal(t, []string{"expired"}, gotTLS.GetWebhooks()[0].GetProblems())

		gotHardening := cut(&api.Findings{Kind: &api.Findings_Hardening{Hardening: hardening}}).GetHardening()
		assert.Equal(t, cutNotice, gotHardening.GetIncomplete())
		assert.Equal(t, "FAIL", gotHardening.GetResults()[0].GetStatus())
	}
	assert.Len(t, scan.GetGroups(), 20_000, "the caller's report is left alone")
}

// Whatever an agent sends ends up within the limit, and in a form that the JSON API can print.
func FuzzPack(f *testing.F) {
	odd := violations(time.Now(), 1)
	odd.GetViolations().Scanned.Seconds = math.MaxInt64
	odd.GetViolations().Gaps = []*api.ScanGap{{Reason: strings.Repeat("reason ", 20)}}
	f.Add(encode(odd))
	f.Add(append(encode(violations(time.Now(), 1)), "\xfa\x07\x03new"...))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		findings := &api.Findings{}
		if proto.Unmarshal(encoded, findings) != nil {
			return
		}
		if _, ok := kindOf(findings); !ok {
			return
		}
		unpacked, err := unpack(pack(findings, 160))
		require.NoError(t, err)
		_, err = protojson.Marshal(unpacked)
		require.NoError(t, err)
	})
}
