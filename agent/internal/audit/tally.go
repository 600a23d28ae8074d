package audit

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/engine"
)

const (
	maxGroups    = 10_000
	maxExamples  = 3
	maxGaps      = 100
	maxTextBytes = 300
	// The hub keeps a report for every cluster.
	maxReportBytes = 256 << 10
)

type groupKey struct {
	ruleName
	action    engine.Action
	namespace string
}

// tally counts violations in bounded memory. The totals stay exact when groups no longer fit.
type tally struct {
	report *api.ViolationReport
	groups map[groupKey]*api.ViolationGroup
	gaps   map[string]string
}

func newTally() *tally {
	return &tally{report: &api.ViolationReport{}, groups: map[groupKey]*api.ViolationGroup{}, gaps: map[string]string{}}
}

func (t *tally) gap(subject, reason string) {
	if _, ok := t.gaps[subject]; !ok {
		t.gaps[subject] = clip.Text(reason, maxTextBytes)
	}
}

// add counts one object against one rule.
func (t *tally) add(violation *engine.Violation, request *engine.Request, isNew bool) {
	if t.report.Violations++; isNew {
		t.report.NewViolations++
	}
	key := groupKey{ruleName{violation.Policy, violation.Rule}, violation.Action, request.Namespace}
	group := t.groups[key]
	if group == nil {
		if len(t.groups) == maxGroups {
			t.report.Truncated = true
			return
		}
		key.namespace = strings.Clone(key.namespace)
		group = &api.ViolationGroup{Policy: key.policy, Rule: key.rule, Action: string(key.action), Namespace: key.namespace}
		t.groups[key] = group
	}
	if group.Count++; isNew {
		group.NewCount++
	}
	example := func() *api.ViolationExample {
		message := violation.RecordText(request)
		return &api.ViolationExample{Kind: strings.Clone(request.Kind.Kind), Name: strings.Clone(request.Name), Message: strings.Clone(clip.Text(message, maxTextBytes))}
	}
	// A preview is read for what is new, so such examples go first.
	if isNew && group.NewCount <= maxExamples {
		group.Examples = slices.Insert(group.Examples, int(group.NewCount-1), example())
		group.Examples = group.Examples[:min(len(group.Examples), maxExamples)]
	} else if len(group.Examples) < maxExamples {
		group.Examples = append(group.Examples, example())
	}
}

// urgency orders groups: what is new, then what is denied.
func urgency(group *api.ViolationGroup) (rank int) {
	if group.NewCount > 0 {
		rank += 2
	}
	if group.Action == string(engine.Deny) {
		rank++
	}
	return rank
}

// finish returns the report with the most urgent and largest groups first. When it is too large, examples go before
// groups do.
func (t *tally) finish() *api.ViolationReport {
	report := t.report
	report.Scanned = timestamppb.Now()
	for _, subject := range slices.Sorted(maps.Keys(t.gaps)) {
		if len(report.Gaps) == maxGaps {
			report.Truncated = true
			break
		}
		report.Gaps = append(report.Gaps, &api.ScanGap{Subject: clip.Text(subject, maxTextBytes), Reason: t.gaps[subject]})
	}
	report.Groups = slices.SortedFunc(maps.Values(t.groups), func(a, b *api.ViolationGroup) int {
		return cmp.Or(urgency(b)-urgency(a), cmp.Compare(b.NewCount, a.NewCount), cmp.Compare(b.Count, a.Count),
			cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Action, b.Action))
	})
	excess := proto.Size(report) - maxReportBytes
	const groupsWithExamples = 10
	for i := len(report.Groups) - 1; excess > 0 && i >= groupsWithExamples; i-- {
		before := proto.Size(report.Groups[i])
		report.Groups[i].Examples = nil
		excess -= before - proto.Size(report.Groups[i])
	}
	for last := len(report.Groups) - 1; excess > 0 && last >= 0; last-- {
		excess -= proto.Size(report.Groups[last])
		report.Groups, report.Truncated = report.Groups[:last], true
	}
	return report
}
