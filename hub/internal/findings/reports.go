package findings

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Kind is a kind of report.
type Kind string

// The reports that a cluster makes.
const (
	Violations Kind = "violations"
	TLS        Kind = "tls"
	Hardening  Kind = "hardening"
)

var kinds = []Kind{Violations, TLS, Hardening}

const (
	maxReportBytes = 1 << 20
	// A report may take maxPackedBytes, gzipped, until all together take reportBudget, and from then on minPackedBytes.
	maxPackedBytes = 128 << 10
	minPackedBytes = 4 << 10
	reportBudget   = 128 << 20
	// refreshInterval is how often a report that differs only in its time is written all the same.
	refreshInterval = time.Hour

	cutNotice = "the hub cut the report to fit its size limit"
)

// Report returns a cluster's latest report of a kind, or nil. The caller may change it.
func (v *view) Report(kind Kind, cluster string) (*api.Findings, error) {
	stored := v.storedReport(reportKey(kind, cluster))
	if !exists(stored) {
		return nil, nil
	}
	findings, err := unpack(stored.GetBody())
	if err != nil {
		return nil, fmt.Errorf("read the %s report of %s: %w", kind, cluster, err)
	}
	return findings, nil
}

// Outline is what a report found, at no cost of reading it.
type Outline struct {
	Exists, Incomplete bool
	Problems           uint64
}

// Outline sums up a cluster's latest report of a kind.
func (v *view) Outline(kind Kind, cluster string) Outline {
	stored := v.storedReport(reportKey(kind, cluster))
	return Outline{Exists: exists(stored), Incomplete: stored.GetIncomplete(), Problems: stored.GetProblems()}
}

// withdraws is true of the empty report by which an agent says that no policy asks for this examination.
func withdraws(findings *api.Findings) bool {
	return findings.GetViolations() == nil && proto.Size(findings.GetTls())+proto.Size(findings.GetHardening()) == 0
}

// exists is false also for the empty record that a withdrawal leaves.
func exists(stored *api.StoredFindings) bool { return len(stored.GetBody()) > 0 }

func assess(findings *api.Findings) (problems uint64, incomplete bool) {
	violations, tls, hardening := findings.GetViolations(), findings.GetTls(), findings.GetHardening()
	problems = violations.GetViolations()
	incomplete = len(violations.GetGaps()) > 0 || tls.GetIncomplete() != "" || hardening.GetIncomplete() != ""
	for _, webhook := range tls.GetWebhooks() {
		if hasProblems(webhook) {
			problems++
		}
		incomplete = incomplete || webhook.GetNotScanned() != ""
	}
	for _, result := range hardening.GetResults() {
		if failed(result) {
			problems++
		}
		incomplete = incomplete || result.GetStatus() == "UNKNOWN"
	}
	return problems, incomplete
}

func hasProblems(webhook *api.WebhookTLS) bool { return len(webhook.GetProblems()) > 0 }

func failed(result *api.HardeningResult) bool { return result.GetStatus() == "FAIL" }

func reportKey(kind Kind, cluster string) string { return string(kind) + "/" + cluster }

func kindOf(findings *api.Findings) (Kind, bool) {
	switch {
	case findings.GetViolations() != nil:
		return Violations, true
	case findings.GetTls() != nil:
		return TLS, true
	default:
		return Hardening, findings.GetHardening() != nil
	}
}

func reportLimit(storedBytes int) int {
	if storedBytes >= reportBudget {
		return minPackedBytes
	}
	return maxPackedBytes
}

func repeats(latest *api.StoredFindings, digest []byte, now time.Time) bool {
	return bytes.Equal(latest.GetDigest(), digest) && now.Sub(time.Unix(latest.GetReceived(), 0)) < refreshInterval
}

// timeOf returns the field that says when a report was made.
func timeOf(findings *api.Findings) **timestamppb.Timestamp {
	switch {
	case findings.GetViolations() != nil:
		return &findings.GetViolations().Scanned
	case findings.GetTls() != nil:
		return &findings.GetTls().Scanned
	default:
		return &findings.GetHardening().Checked
	}
}

func digestOf(findings *api.Findings) []byte {
	findings = proto.CloneOf(findings)
	*timeOf(findings) = nil
	digest := sha256.Sum256(encode(findings))
	return digest[:]
}

func encode(findings *api.Findings) []byte {
	// Only invalid UTF-8 fails, and the stream's decoder has refused that.
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(findings)
	return encoded
}
