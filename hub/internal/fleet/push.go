package fleet

import (
	"context"
	"time"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/breakglass"
)

// outbox is what a stream has yet to send. It holds flags rather than messages, so an agent that stops reading
// costs nothing more however much changes, and gets only the latest state when it reads again.
type outbox struct {
	// digest is the latest offered to the agent, and unsent is set until it is on the wire.
	digest    string
	unsent    bool
	offeredAt time.Time
	// resend offers the desired state even if the agent seems to have it.
	resend bool
	// has is the set whose bodies the agent holds.
	has *assignmentSet
	// sent are the latest desired states on the wire, newest first, for the reports that refer to one.
	sent      [4]sentState
	trust     *api.SyncResponse
	questions []*job
	beat      bool
	// taken is the id of an Activity to acknowledge, or zero.
	taken uint64
	// sending is set while a goroutine empties the outbox, and spoke by each message, until tend notes the time.
	sending, spoke bool
}

type sentState struct {
	digest string
	set    *assignmentSet
}

// sentWith returns the set that was lately sent with a digest, or nil.
func (o *outbox) sentWith(digest string) *assignmentSet {
	for _, state := range o.sent {
		if state.digest == digest {
			return state.set
		}
	}
	return nil
}

var heartbeat = &api.SyncResponse{Kind: &api.SyncResponse_Heartbeat{Heartbeat: &api.Heartbeat{}}}

// reconcile follows any change to what a cluster should enforce, and offers that to its agent if it may.
func (f *Fleet) reconcile(m *member, now time.Time) {
	m.breakGlass, m.content = nil, m.target.hash
	if breakGlass := m.record.GetBreakGlass(); breakglass.Active(breakGlass, now) {
		m.breakGlass, m.content = breakGlass, hashOf(append(mustMarshal(breakGlass), m.target.hash...))
	}
	f.touch(m)

	s := m.stream
	if s == nil || f.withheld(m) || contentOf(s.digest) == m.content && !s.resend {
		return
	}
	s.digest, s.unsent, s.resend, s.offeredAt = f.digest(m), true, false, now
	if overtaken := s.overtakes(m.session.GetReport()); m.session.GetForeign() || overtaken != m.session.GetOvertaken() {
		f.amend(m, func(session *api.SessionRecord) { session.Foreign, session.Overtaken = false, overtaken })
	}
	f.wake(s)
}

// digest is shared between the members that are offered the same content at the same position.
func (f *Fleet) digest(m *member) string {
	if at := positionOf(f.ledger); contentOf(f.lastDigest) != m.content || f.lastPosition != at {
		f.lastDigest, f.lastPosition = digestOf(m.content, at), at
	}
	return f.lastDigest
}

// overtakes reports whether a report has the offered content only because the content has changed and changed back.
func (s *stream) overtakes(report *api.ClusterReport) bool {
	return report.GetDigest() != s.digest && contentOf(report.GetDigest()) == contentOf(s.digest)
}

// withheld reports whether the hub must leave a cluster as it is.
func (c *cache) withheld(m *member) bool {
	return c.ledger.GetSuspended() ||
		m.session.GetForeign() && !m.answersTarget() && m.record.GetReleased() != releaseKey(m.session)
}

func (m *member) answersTarget() bool {
	return contentOf(m.session.GetReport().GetDigest()) == m.content
}

// releaseKey ties an operator's release to the state that was shown to them.
func releaseKey(session *api.SessionRecord) string {
	return session.GetRunning() + "/" + session.GetReport().GetDigest()
}

// wake has the outbox emptied.
func (f *Fleet) wake(s *stream) {
	if s.sending {
		return
	}
	s.sending, f.woken = true, append(f.woken, s)
	if len(f.woken) == 1 {
		go f.sendToFirstWoken()
	}
}

// sendToFirstWoken starts the next stream's goroutine before it sends. So a stalled stream delays no other, and yet
// a push to the whole fleet does not need a stack for every stream at once.
func (f *Fleet) sendToFirstWoken() {
	f.mu.Lock()
	s := f.woken[0]
	f.woken[0], f.woken = nil, f.woken[1:]
	if len(f.woken) > 0 {
		go f.sendToFirstWoken()
	}
	f.mu.Unlock()
	for message := f.nextMessage(s); message != nil; message = f.nextMessage(s) {
		if err := s.wire.SendMsg(message); err != nil {
			s.end(err)
			return
		}
	}
}

func (f *Fleet) nextMessage(s *stream) any {
	f.mu.Lock()
	defer f.mu.Unlock()
	message := f.takeFromOutbox(s)
	s.sending = message != nil
	s.spoke = s.spoke || s.sending
	return message
}

func (f *Fleet) takeFromOutbox(s *stream) any {
	switch {
	case s.over:
	case s.trust != f.trust:
		s.trust = f.trust
		return s.trust
	case s.unsent && !f.withheld(s.member):
		message := f.desiredFrame(s)
		s.unsent, s.has = false, s.member.target
		copy(s.sent[1:], s.sent[:])
		s.sent[0] = sentState{s.digest, s.has}
		f.metrics.sent(message)
		return message
	case len(s.questions) > 0:
		j := s.questions[0]
		s.questions = s.questions[1:]
		return j.question(s.member.labels)
	case s.taken != 0:
		message := &api.SyncResponse{Kind: &api.SyncResponse_ActivityTaken{ActivityTaken: s.taken}}
		s.taken = 0
		return message
	case s.beat:
		s.beat = false
		return heartbeat
	}
	return nil
}

// keptFrames bounds the encoded messages kept, for fleets in which few clusters are alike.
const keptFrames = 1024

type frameKey struct {
	digest string
	has    *assignmentSet
}

// desiredFrame encodes a desired state once for all the streams that need the same bodies.
func (f *Fleet) desiredFrame(s *stream) *frame {
	key := frameKey{s.digest, s.has}
	if cached := f.frames[key]; cached != nil {
		return cached
	}
	m := s.member
	parcels := make([]parcel, len(m.target.list))
	for i, a := range m.target.list {
		r := f.catalog.live(a.policy, a.revision)
		parcels[i].assignment = a.message(r.meta.GetNumber())
		if !s.has.hasRevision(a.policy, a.revision) {
			parcels[i].body = r.body
		}
	}
	if len(f.frames) >= keptFrames {
		clear(f.frames)
	}
	f.frames[key] = newFrame(desiredField, &api.DesiredState{Digest: s.digest, BreakGlass: m.breakGlass}, parcels)
	f.metrics.encoded.Inc()
	return f.frames[key]
}

func (f *Fleet) followTrust(ctx context.Context, bundle func() ([]byte, <-chan struct{}), changed <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
			changed = f.loadTrust(bundle)
		}
	}
}

func (f *Fleet) loadTrust(bundle func() ([]byte, <-chan struct{})) <-chan struct{} {
	pem, changed := bundle()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.trust = &api.SyncResponse{Kind: &api.SyncResponse_Trust{Trust: &api.TrustBundle{CertificatesPem: pem}}}
	for _, m := range f.members {
		if m.stream != nil {
			f.wake(m.stream)
		}
	}
	return changed
}
