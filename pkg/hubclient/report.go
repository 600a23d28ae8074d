package hubclient

import (
	"slices"

	"hookfleet.dev/hookfleet/pkg/api"
)

// ReportRequest wraps a report for the stream on which desired, which may be nil, was the latest to come. It leaves
// out the running revisions if the hub can tell them from the digest, since they are most of a report.
func ReportRequest(report *api.ClusterReport, desired *api.DesiredState) *api.SyncRequest {
	asDesired := desired != nil && report.GetDigest() == desired.GetDigest() &&
		slices.EqualFunc(report.GetRunning(), desired.GetAssignments(), sameAssignment)
	if asDesired {
		report = withoutRunning(report)
	}
	return &api.SyncRequest{Kind: &api.SyncRequest_Report{Report: report}, RunningAsDesired: asDesired}
}

// withoutRunning shares the other fields with the report.
func withoutRunning(report *api.ClusterReport) *api.ClusterReport {
	short := &api.ClusterReport{}
	for field, value := range report.ProtoReflect().Range {
		short.ProtoReflect().Set(field, value)
	}
	short.Running = nil
	return short
}

func sameAssignment(a, b *api.Assignment) bool {
	return a.GetPolicy() == b.GetPolicy() && a.GetRevisionId() == b.GetRevisionId() && a.GetShadow() == b.GetShadow() &&
		slices.Equal(a.GetSkippedExceptions(), b.GetSkippedExceptions())
}
