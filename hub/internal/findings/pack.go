package findings

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"io"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
)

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
		report.Webhooks = worseHalf(report.Webhooks, hasProblems)
		report.Incomplete = cutNotice
	}
	if report := findings.GetHardening(); report != nil {
		report.Results = worseHalf(report.Results, failed)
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
