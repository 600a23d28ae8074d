package findings

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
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
	if stored == nil {
		return nil, nil
	}
	findings, err := unpack(stored.GetBody())
	if err != nil {
		return nil, fmt.Errorf("read the %s report of %s: %w", kind, cluster, err)
	}
	return findings, nil
}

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

// packer has one compressor for all streams, since each takes most of a megabyte.
type packer struct {
	mu     sync.Mutex
	writer *gzip.Writer
}

// pack compresses a report, cutting it until it fits the limit.
func (p *packer) pack(findings *api.Findings, limit int) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.writer == nil {
		p.writer = gzip.NewWriter(nil)
	}
	findings = proto.CloneOf(findings)
	scrub(findings)
	for ; ; halve(findings) {
		if proto.Size(findings) > maxReportBytes {
			continue
		}
		var packed bytes.Buffer
		p.writer.Reset(&packed)
		_, _ = p.writer.Write(encode(findings)) // A buffer takes everything.
		_ = p.writer.Close()
		if packed.Len() <= limit {
			return bytes.Clone(packed.Bytes())
		}
	}
}

func unpack(body []byte) (*api.Findings, error) {
	reader, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	encoded, err := io.ReadAll(io.LimitReader(reader, maxReportBytes))
	if err != nil {
		return nil, err
	}
	findings := &api.Findings{}
	return findings, proto.Unmarshal(encoded, findings)
}

// halve drops the less important half of a report's lists, and says so in it. Repeated, it leaves next to nothing.
func halve(findings *api.Findings) {
	if report := findings.GetViolations(); report != nil {
		slices.SortStableFunc(report.Groups, func(a, b *api.ViolationGroup) int { return cmp.Compare(b.GetCount(), a.GetCount()) })
		report.Groups, report.Truncated = report.Groups[:len(report.Groups)/2], true
		// Gaps say that the total is not exact, so they go last, and one always stays.
		if len(report.Groups) == 0 && len(report.Gaps) > 0 {
			report.Gaps = append(report.Gaps[:(len(report.Gaps)-1)/2], &api.ScanGap{Subject: "further resources", Reason: cutNotice})
		}
	}
	if report := findings.GetTls(); report != nil {
		report.Webhooks = worseHalf(report.Webhooks, func(w *api.WebhookTLS) bool { return len(w.GetProblems()) > 0 })
		report.Incomplete = cutNotice
	}
	if report := findings.GetHardening(); report != nil {
		report.Results = worseHalf(report.Results, func(r *api.HardeningResult) bool { return r.GetStatus() == "FAIL" })
		report.Drift, report.Incomplete = report.Drift[:len(report.Drift)/2], cutNotice
	}
}

func worseHalf[T any](items []T, bad func(T) bool) []T {
	worse := slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !bad(item) })
	return append(worse, slices.DeleteFunc(items, bad)...)[:len(items)/2]
}

// scrub removes what halve could not cut, fields unknown to this hub, and what JSON could not carry, impossible times.
func scrub(findings *api.Findings) {
	_ = protorange.Range(findings.ProtoReflect(), func(path protopath.Values) error {
		if message, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			message.SetUnknown(nil)
			if t, ok := message.Interface().(*timestamppb.Timestamp); ok && !t.IsValid() {
				t.Reset()
			}
		}
		return nil
	})
}
