package webhook

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"hookfleet.dev/hookfleet/agent/internal/serving"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/names"
)

// tidyAfter is how long after the last change the compiler's garbage goes back to the system. An idle process would
// otherwise keep it for minutes, on every node.
const tidyAfter = 500 * time.Millisecond

// snapshot is one saved state, compiled. It is immutable, so a review sees all of a change or none.
type snapshot struct {
	digest string
	set    *engine.Set
	// tallies has an element for each member of the set.
	tallies []*tally
	// revisions are held so that the compiler does not compile them again.
	revisions       []*state.Revision
	breakGlassUntil time.Time
}

// follow keeps the snapshot and the certificate up to date. The channel closes when both have been tried.
func (s *Server) follow(ctx context.Context, running *sync.WaitGroup) <-chan struct{} {
	var first sync.WaitGroup
	first.Add(2)
	stateTried, certificateTried := sync.OnceFunc(first.Done), sync.OnceFunc(first.Done)
	running.Go(func() {
		defer stateTried()
		tidy := time.AfterFunc(time.Hour, debug.FreeOSMemory)
		defer tidy.Stop()
		s.options.Store.WatchSaved(ctx, func(saved *api.SavedState, err error) {
			if err == nil {
				err = s.load(saved)
			}
			s.note(&s.stateErr, err, errors.Is(err, state.ErrMissing) && s.snapshot.Load() == nil)
			stateTried()
			tidy.Reset(tidyAfter)
		})
	})
	running.Go(func() {
		defer certificateTried()
		s.options.Store.WatchSecret(ctx, names.ServingSecret, func(secret *corev1.Secret) {
			certificate, err := serving.Load(secret)
			if err == nil {
				s.marks.Store(new(serving.LoadMarks(secret)))
				s.certificate.Store(certificate)
			}
			s.note(&s.certificateErr, err, secret == nil && s.certificate.Load() == nil)
			certificateTried()
		})
	})
	tried := make(chan struct{})
	running.Go(func() {
		first.Wait()
		close(tried)
	})
	return tried
}

// note records how a load went, and tells sync at once. After a failure, what was loaded before stays in use.
func (s *Server) note(latest *error, err error, newInstall bool) {
	if err != nil && !newInstall {
		slog.Error("the webhook cannot load a change, and keeps what it has", "error", err)
	}
	s.mu.Lock()
	*latest = err
	s.mu.Unlock()
	s.reporter.Flush()
}

// load puts a saved state in force, or nothing of it.
func (s *Server) load(saved *api.SavedState) error {
	next := &snapshot{digest: saved.Digest}
	if until := saved.BreakGlass.GetUntil(); until != nil {
		next.breakGlassUntil = until.AsTime()
	}
	members := make([]engine.Member, len(saved.Assignments))
	policies := make([]*engine.Policy, len(saved.Assignments))
	for i, assignment := range saved.Assignments {
		revision, err := s.options.Compiler.Compile(assignment)
		if err != nil {
			return fmt.Errorf("compile policy %q: %w", assignment.Policy, err)
		}
		next.revisions = append(next.revisions, revision)
		members[i], policies[i] = engine.Member{Policy: revision.Engine, Assignment: assignment}, revision.Engine
	}
	if err := s.tls.Set(saved.Tls.GetSettings()); err != nil {
		return err
	}
	s.cluster.Need(policies)
	next.tallies = append(s.activity.talliesFor(saved.Assignments, time.Now()), s.builtInTally)
	members = append(members, engine.Member{Policy: s.builtIn})
	next.set = engine.NewSet(members, engine.Options{Cluster: s.cluster, AgentUsers: saved.AgentUsers, AgentNamespace: s.options.Store.Namespace})
	if old := s.snapshot.Swap(next); old == nil || old.digest != next.digest {
		slog.Info("serving", "digest", next.digest, "policies", len(policies))
	}
	return nil
}

func (s *Server) report() *api.PodReport {
	report := &api.PodReport{Instance: s.instance, LowestTlsVersion: uint32(s.tls.MinVersion())}
	report.Activity, report.LastRecord = s.activity.totals()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := errors.Join(s.stateErr, s.certificateErr); err != nil {
		report.Error = shorten(err.Error(), maxMessageBytes)
	}
	if current := s.snapshot.Load(); current != nil {
		report.Digest = current.digest
	}
	if certificate := s.certificate.Load(); certificate != nil {
		report.Certificate = serving.Fingerprint(certificate.Leaf)
	}
	return report
}
