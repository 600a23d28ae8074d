package audit

import (
	"context"
	"slices"
	"time"

	"hookfleet.dev/hookfleet/agent/internal/converge"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
)

const (
	maxWaitingQuestions = 8
	answerTimeout       = 10 * time.Minute
)

// Planner answers the hub's questions about what a revision would do, one at a time, and changes nothing.
type Planner struct {
	Acceptor converge.Acceptor
	Scanner  *Scanner
	// Policies returns the saved policies, or nil.
	Policies func() *converge.Policies
	// TLSBlocked returns why the API server could not meet some settings, or "".
	TLSBlocked func(context.Context, *api.EffectiveTLS) (string, error)

	questions chan *api.PlanQuestion
}

// NewPlanner returns p, ready for questions.
func NewPlanner(p Planner) *Planner {
	p.questions = make(chan *api.PlanQuestion, maxWaitingQuestions)
	return &p
}

// Ask queues a question. When many wait it is dropped, and the hub names the cluster as silent.
func (p *Planner) Ask(question *api.PlanQuestion) {
	select {
	case p.questions <- question:
	default:
	}
}

// Run answers until ctx ends.
func (p *Planner) Run(ctx context.Context, reply func(*api.PlanAnswer)) {
	for {
		select {
		case <-ctx.Done():
			return
		case question := <-p.questions:
			if question.Candidate != nil {
				reply(p.answer(ctx, question))
			}
		}
	}
}

func (p *Planner) answer(ctx context.Context, question *api.PlanQuestion) *api.PlanAnswer {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answer := &api.PlanAnswer{JobId: question.JobId}
	current := p.Policies()
	if current == nil {
		current = &converge.Policies{}
	}
	next, rejection := p.Acceptor.Preview(current, question.Candidate)
	if answer.Rejection = rejection; rejection != "" {
		return answer
	}
	only := func(policies *converge.Policies) []converge.Assigned {
		return slices.DeleteFunc(policies.Stable(), func(a converge.Assigned) bool { return a.Policy != question.Candidate.Policy })
	}
	var err error
	if answer.Violations, err = p.Scanner.Preview(ctx, only(next), only(current)); err != nil {
		answer.Violations = &api.ViolationReport{Gaps: []*api.ScanGap{failure("every object", "not scanned: ", err)}}
	}
	if only(next)[0].Source.GetSpec().GetTls() == nil {
		return answer
	}
	if answer.TlsBlocked, err = p.TLSBlocked(ctx, next.TLS); err != nil {
		answer.Violations.Gaps = append(answer.Violations.Gaps, failure("the TLS settings", "not tried: ", err))
	}
	return answer
}

func failure(subject, outcome string, err error) *api.ScanGap {
	return &api.ScanGap{Subject: subject, Reason: clip.Text(outcome+err.Error(), maxTextBytes)}
}
