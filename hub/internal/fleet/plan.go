package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
)

const (
	defaultPlanTimeout = 2 * time.Minute
	maxPlanTimeout     = time.Hour
	// maxJobs bounds the plans in progress; each has every chosen cluster scan its objects.
	maxJobs = 8
	// The answers to one plan share answerBudget bytes of the store, within these bounds for each.
	answerBudget   = 64 << 20
	minAnswerBytes = 4 << 10
	maxAnswerBytes = 512 << 10
)

// job is a plan that waits for answers. Each replica asks the clusters whose streams it holds.
type job struct {
	id        string
	candidate *revision
	record    *api.JobRecord
}

func (j *job) question(cluster labels.Set) *frame {
	candidate := j.candidate.assignTo(cluster, false).message(j.candidate.meta.GetNumber())
	return newFrame(planQuestionField, &api.PlanQuestion{JobId: j.id}, []parcel{{candidate, j.candidate.body}})
}

func (f *Fleet) applyJob(id string, record *api.JobRecord) {
	if old := f.jobs[id]; old != nil {
		delete(f.jobs, id)
		for _, m := range f.members {
			if s := m.stream; s != nil {
				isOld := func(j *job) bool { return j == old }
				s.asked, s.questions = slices.DeleteFunc(s.asked, isOld), slices.DeleteFunc(s.questions, isOld)
			}
		}
	}
	if record == nil {
		return
	}
	a := record.GetCandidate()
	candidate, err := decodeRevision(&api.Revision{Policy: a.GetPolicy(), Id: a.GetRevisionId(), Number: a.GetRevisionNumber()}, a.GetBody())
	if err != nil {
		f.log.Warn("cannot ask this replica's clusters for a plan", "error", err)
		return
	}
	f.jobs[id] = &job{id: id, candidate: candidate, record: record}
	for _, m := range f.members {
		f.ask(m, f.jobs[id])
	}
}

func (f *Fleet) ask(m *member, j *job) {
	if s := m.stream; s != nil && j.candidate.selects(m.labels) {
		s.asked, s.questions = append(s.asked, j), append(s.questions, j)
		f.wake(s)
	}
}

// takeAnswer stores one answer to each question that the stream was asked.
func (f *Fleet) takeAnswer(cluster string, s *stream, answer *api.PlanAnswer) {
	f.mu.Lock()
	j := f.jobs[answer.GetJobId()]
	asked := slices.Contains(s.asked, j)
	s.asked = slices.DeleteFunc(s.asked, func(other *job) bool { return other == j })
	f.mu.Unlock()
	if !asked {
		return
	}
	f.answering <- struct{}{}
	defer func() { <-f.answering }()
	ctx := s.wire.Context()
	tx := f.store.Begin(ctx)
	answerTable.PutLeased(tx, j.id+"/"+cluster, boundAnswer(answer, int(j.record.GetAnswerLimit())), store.Lease(j.record.GetLease()))
	if _, err := tx.Commit(); err != nil && !store.LeaseEnded(err) && ctx.Err() == nil {
		f.log.Warn("could not save the answer to a plan", "cluster", cluster, "error", err)
	}
}

// boundAnswer gives up examples first and then groups; the totals stay exact.
func boundAnswer(answer *api.PlanAnswer, limit int) *api.PlanAnswer {
	if proto.Size(answer) <= limit {
		return answer
	}
	var c cutter
	bounded := &api.PlanAnswer{
		JobId: answer.GetJobId(), TlsBlocked: clip.Text(answer.GetTlsBlocked(), limit/8), Rejection: clip.Text(answer.GetRejection(), limit/8),
	}
	report := answer.GetViolations()
	if report == nil {
		return bounded
	}
	for _, group := range report.GetGroups()[min(len(report.GetGroups()), 1):] {
		group.Examples = nil
	}
	bounded.Violations = &api.ViolationReport{
		Scanned: plainTime(report.GetScanned()), Objects: report.GetObjects(), Violations: report.GetViolations(), Truncated: true,
		NewViolations: report.GetNewViolations(),
		Gaps:          fitting(&c, report.GetGaps(), limit/4, encodedSize),
	}
	if c.cut {
		bounded.Violations.Gaps = append(bounded.Violations.Gaps, &api.ScanGap{Subject: "more", Reason: "the list of gaps was cut"})
	}
	bounded.Violations.Groups = fitting(&c, report.GetGroups(), limit-proto.Size(bounded)-8, encodedSize)
	return bounded
}

// Plan previews a policy. It sends a summary, and then for each selected cluster its answer or why there is none.
func (f *Fleet) Plan(ctx context.Context, request *api.PlanRequest, send func(*api.PlanResponse) error) error {
	timeout := cmp.Or(request.GetTimeout().AsDuration(), defaultPlanTimeout)
	if timeout < 0 || timeout > maxPlanTimeout {
		return status.Errorf(codes.InvalidArgument, "a plan can wait up to %v, not %v", maxPlanTimeout, timeout)
	}
	proposals, err := f.prepare(ctx, []*api.PolicyChange{{Policy: request.GetPolicy()}})
	if err != nil {
		return err
	}
	d, _, err := f.newDraft(f.store.Begin(ctx))
	if err != nil {
		return err
	}
	name := request.GetPolicy().GetName()
	candidate := proposals[0].as(&api.Revision{Policy: name, Id: "plan-" + newID(), Number: uint32(len(f.Revisions(name)) + 1)})
	if err := send(&api.PlanResponse{Kind: &api.PlanResponse_Summary{Summary: d.summarize(candidate)}}); err != nil {
		return err
	}
	sendCluster := func(plan *api.ClusterPlan) error {
		return send(&api.PlanResponse{Kind: &api.PlanResponse_Cluster{Cluster: plan}})
	}
	awaited := map[string]bool{}
	for c := range d.base.selectedBy(candidate) {
		if c.Connected {
			awaited[c.Name] = true
		} else if err := sendCluster(&api.ClusterPlan{Cluster: c.Name, Unanswered: "offline"}); err != nil {
			return err
		}
	}
	if len(awaited) == 0 {
		return nil
	}
	if err := f.collectAnswers(ctx, candidate, timeout, awaited, sendCluster); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(awaited)) {
		if err := sendCluster(&api.ClusterPlan{Cluster: name, Unanswered: "no answer within " + timeout.String()}); err != nil {
			return err
		}
	}
	return nil
}

// summarize applies the candidate to a draft that is never committed.
func (d *draft) summarize(candidate *revision) *api.PlanSummary {
	name, summary := candidate.meta.GetPolicy(), &api.PlanSummary{}
	for _, c := range d.base.clusters {
		before, after := len(c.standing.target.of(name)) > 0, candidate.selects(c.SelectorLabels)
		switch {
		case c.record.GetRevoked():
		case after && !before:
			summary.Selected, summary.Gained = append(summary.Selected, c.Name), append(summary.Gained, c.Name)
		case after:
			summary.Selected = append(summary.Selected, c.Name)
		case before:
			summary.Lost = append(summary.Lost, c.Name)
		}
	}
	if !candidate.sameAs(d.catalog.policy(name).current()) {
		d.change(name, func(p *policyState) { d.introduce(p, candidate) })
		summary.Conflicts = d.conflicts()
	}
	return summary
}

// collectAnswers posts the job and sends answers on, taking them out of awaited, until none is left or time is up.
func (f *Fleet) collectAnswers(ctx context.Context, candidate *revision, timeout time.Duration,
	awaited map[string]bool, send func(*api.ClusterPlan) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	id := newID()
	arrived := make(chan []store.Change)
	_, err := f.store.Follow(ctx, answerTable.Prefix()+id+"/", func(changes []store.Change) error {
		select {
		case arrived <- changes:
		case <-ctx.Done():
		}
		return nil
	})
	if err != nil {
		return err
	}
	lease, err := f.postJob(ctx, id, candidate, len(awaited))
	if err != nil {
		return err
	}
	defer f.store.Revoke(context.WithoutCancel(ctx), lease) //nolint:errcheck // Otherwise it expires.

	deadline, renew := time.After(timeout), time.Tick(f.timing.Lease/3)
	for len(awaited) > 0 && err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-deadline:
			return nil
		case <-renew:
			err = f.store.Renew(ctx, lease)
		case changes := <-arrived:
			err = sendAnswers(changes, awaited, send)
		}
	}
	if store.LeaseEnded(err) {
		return status.Error(codes.Unavailable, "the plan lapsed while the hub was out of touch with its store; run it again")
	}
	return err
}

func (f *Fleet) postJob(ctx context.Context, id string, candidate *revision, clusters int) (store.Lease, error) {
	f.mu.Lock()
	running := len(f.jobs)
	f.mu.Unlock()
	if running >= maxJobs {
		return 0, status.Errorf(codes.ResourceExhausted, "%d plans are in progress, which is the limit; try again when one has ended", running)
	}
	// The lease is short and renewed, so that the job of a replica that dies does not linger.
	lease, err := f.store.Grant(ctx, 2*f.timing.Lease)
	if err != nil {
		return 0, err
	}
	meta := candidate.meta
	tx := f.store.Begin(ctx)
	jobTable.PutLeased(tx, id, &api.JobRecord{
		Candidate: &api.Assignment{Policy: meta.GetPolicy(), RevisionId: meta.GetId(), RevisionNumber: meta.GetNumber(), Body: candidate.body},
		Lease:     int64(lease), AnswerLimit: uint32(min(max(answerBudget/clusters, minAnswerBytes), maxAnswerBytes)),
	}, lease)
	_, err = tx.Commit()
	return lease, err
}

func sendAnswers(changes []store.Change, awaited map[string]bool, send func(*api.ClusterPlan) error) error {
	for _, change := range changes {
		cluster := change.Key[strings.LastIndexByte(change.Key, '/')+1:]
		if change.Deleted || !awaited[cluster] {
			continue
		}
		delete(awaited, cluster)
		answer, err := answerTable.Decode(change)
		if err != nil {
			return err
		}
		if err := send(&api.ClusterPlan{Cluster: cluster, Answer: answer}); err != nil {
			return err
		}
	}
	return nil
}
