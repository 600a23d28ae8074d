package findings

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/packed"
)

// pack compresses a report, cutting it until it fits the limit.
func pack(findings *api.Findings, limit int) []byte {
	findings = proto.CloneOf(findings)
	scrub(findings)
	for ; ; halve(findings) {
		// Its text came through protobuf, so only its size can be wrong.
		if body, err := packed.Marshal(findings, maxReportBytes); err == nil && len(body) <= limit {
			return body
		}
	}
}

func unpack(body []byte) (*api.Findings, error) {
	findings := &api.Findings{}
	return findings, packed.Unmarshal(body, findings, maxReportBytes)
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
