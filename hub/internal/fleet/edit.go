package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
)

// Limits that keep the catalog within one of etcd's requests.
const (
	// MaxPolicies is the number of policies that a hub holds.
	MaxPolicies = 2000
	// keptDeleted is the number of deleted policies whose history is kept.
	keptDeleted = 1000
	reasonLimit = 240
	// maxAuditEntries in one edit are written one by one; more become one entry.
	maxAuditEntries = 50
)

// draft is one attempt at a change to what clusters enforce.
type draft struct {
	tx   *store.Tx
	base *snapshot
	now  time.Time

	ledger *api.Ledger
	// catalog starts as a copy of the base's.
	catalog *catalog
	staged  []stagedRevision
	notes   []auditNote
	// changed is set by whatever has to be committed.
	changed bool
}

type stagedRevision struct {
	*revision
	parent string
}

type auditNote struct{ subject, detail string }

// edit runs change on the latest state and commits the result, again and again until no other replica gets in
// between. When it returns, this replica's reads show the result.
func (f *Fleet) edit(ctx context.Context, user, action string, change func(*draft) error) error {
	select {
	case f.editing <- struct{}{}:
		defer func() { <-f.editing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	revision, err := f.store.Update(ctx, func(tx *store.Tx) error {
		d, term, err := f.newDraft(tx)
		if err != nil {
			return err
		}
		if err := change(d); err != nil || !d.changed {
			return err
		}
		// A term that is never committed is not in the ledger, so the next edit begins another.
		f.mu.Lock()
		f.ownTerm = term
		f.mu.Unlock()
		d.writeAudit(user, action)
		return f.write(d)
	})
	if err != nil || revision != 0 {
		f.noteWrite(err)
	}
	if err != nil {
		return err
	}
	return f.follower.Wait(ctx, revision)
}

func (f *Fleet) newDraft(tx *store.Tx) (d *draft, term string, err error) {
	if err := f.follower.Sync(tx.Context()); err != nil {
		return nil, "", err
	}
	base := f.snapshot()
	d = &draft{tx: tx, base: base, now: time.Now(), catalog: &catalog{policies: slices.Clone(base.catalog.policies)}}
	f.mu.Lock()
	defer f.mu.Unlock()
	d.ledger, term = advanced(base.ledger, f.ownTerm)
	return d, term, nil
}

// write stores the new revisions, which may take many transactions, and fills the one that makes them count.
func (f *Fleet) write(d *draft) error {
	_, err := f.store.Batch(d.tx.Context(), len(d.staged), func(tx *store.Tx, i int) {
		r := d.staged[i]
		bodyTable.Put(tx, r.id(), &api.RevisionBody{Revision: r.meta, Body: r.body})
		revisionTable.Put(tx, r.id(), &api.RevisionRecord{Revision: r.meta, Parent: r.parent})
	})
	if err != nil {
		return err
	}
	ledgerTable.Expect(d.tx, only, d.base.ledgerRevision)
	ledgerTable.Put(d.tx, only, d.ledger)
	if !slices.Equal(d.catalog.policies, d.base.catalog.policies) {
		catalogTable.Put(d.tx, only, d.catalog.record())
	}
	return nil
}

// record leaves out the policies that were deleted longest ago, if there are too many.
func (c *catalog) record() *api.Catalog {
	deleted := slices.DeleteFunc(slices.Clone(c.policies), (*policyState).exists)
	slices.SortStableFunc(deleted, func(a, b *policyState) int { return cmp.Compare(b.record.GetGeneration(), a.record.GetGeneration()) })
	forgotten := map[*policyState]bool{}
	for _, p := range deleted[min(len(deleted), keptDeleted):] {
		forgotten[p] = true
	}
	record := &api.Catalog{}
	for _, p := range c.policies {
		if !forgotten[p] {
			record.Policies = append(record.Policies, p.record)
		}
	}
	return record
}

// change replaces a policy, which need not exist, with a changed copy.
func (d *draft) change(name string, change func(*policyState)) {
	i, found := d.catalog.find(name)
	if !found {
		d.catalog.policies = slices.Insert(d.catalog.policies, i, &policyState{record: &api.PolicyRecord{Name: name}})
	}
	p := *d.catalog.policies[i]
	p.record = proto.CloneOf(p.record)
	change(&p)
	p.record.Stable, p.record.Candidate, p.record.Generation = p.stable.id(), p.candidate.id(), d.ledger.GetGeneration()
	d.catalog.policies[i], d.changed = &p, true
}

// settle ends any rollout and gives every cluster the revision; nil deletes the policy.
func (p *policyState) settle(r *revision) {
	if p.stable != nil && p.stable.id() != r.id() {
		p.record.Previous = p.stable.id()
	}
	p.stable, p.candidate, p.record.Rollout = r, nil, nil
}

func (d *draft) audit(subject, format string, args ...any) {
	d.notes = append(d.notes, auditNote{subject, fmt.Sprintf(format, args...)})
	d.changed = true
}

func (d *draft) writeAudit(user, action string) {
	if len(d.notes) > maxAuditEntries {
		subjects, lines := make([]string, len(d.notes)), make([]string, len(d.notes))
		for i, note := range d.notes {
			subjects[i], lines[i] = note.subject, note.subject+": "+clip.Text(note.detail, 40)
		}
		d.notes = []auditNote{{strings.Join(subjects, ","), strings.Join(lines, "; ")}}
	}
	for _, note := range d.notes {
		d.tx.Audit(user, action, note.subject, note.detail)
	}
}

func errNoPolicy(name string) error {
	return status.Errorf(codes.NotFound, "there is no policy named %q; `hubctl get policies` lists them", name)
}

// withMessage adds an operator's message, if there is one, to a detail of the audit log.
func withMessage(detail, message string) string {
	if message == "" {
		return detail
	}
	return detail + ": " + message
}

func checkMessage(field, message string) error {
	if len(message) > textLimit {
		return status.Errorf(codes.InvalidArgument, "the %s has %d bytes and the limit is %d", field, len(message), textLimit)
	}
	return nil
}
