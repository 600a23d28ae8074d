package enroll

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

const (
	// maxGenerations bounds the hub's chain. A client that slept through more rotations must join again.
	maxGenerations = 8

	refreshInterval = 2 * time.Second
	signerTTL       = 10 * time.Second
)

var signers = store.NewTable[*api.SignerRecord]("access/signers")

// Run follows rotations, renews the hub's certificate and tells other replicas how far this one is, until ctx ends.
func (a *Authority) Run(ctx context.Context) {
	var lastProblem string
	every(ctx, refreshInterval, a.wake, func() {
		if err := a.refresh(); err == nil {
			lastProblem = ""
		} else if err.Error() != lastProblem {
			lastProblem = err.Error()
			a.config.Log.Error("cannot use the CA", "error", err)
		}
		a.announce(ctx)
	})
	a.announcer.withdraw(ctx)
}

// announce ignores a store that is down or full: its other users report that, and Run tries again.
func (a *Authority) announce(ctx context.Context) {
	_ = a.announcer.announce(ctx, a.current.Load().progress(a.announcer.host))
}

func newAnnouncer(s *store.Store) announcer {
	if s.Exclusive() {
		// The record of a process that was killed is overwritten, not waited for.
		return announcer{store: s, name: "only", host: "this hub"}
	}
	host, _ := os.Hostname() // It only helps an operator find the replica.
	return announcer{store: s, name: rand.Text(), host: host}
}

func (v *authorityView) progress(host string) *api.SignerRecord {
	record := &api.SignerRecord{Host: host}
	if v.ca != nil {
		record.Signing = pki.CertificateKeyID(v.ca.Certificate).String()
	}
	if v.holdsNewest {
		record.Holding = pki.CertificateKeyID(v.cas[len(v.cas)-1]).String()
	}
	return record
}

// announcer keeps one replica's SignerRecord in the store.
type announcer struct {
	store   *store.Store
	name    string
	host    string
	lease   store.Lease
	written *api.SignerRecord
}

func (n *announcer) announce(ctx context.Context, record *api.SignerRecord) (err error) {
	if n.lease != 0 {
		if err := n.store.Renew(ctx, n.lease); store.LeaseEnded(err) {
			n.lease, n.written = 0, nil
		} else if err != nil {
			return err
		}
	}
	if n.lease == 0 {
		if n.lease, err = n.store.Grant(ctx, signerTTL); err != nil {
			return err
		}
	}
	if proto.Equal(record, n.written) {
		return nil
	}
	tx := n.store.Begin(ctx)
	signers.PutLeased(tx, n.name, record, n.lease)
	if _, err = tx.Commit(); err == nil {
		n.written = record
	}
	return err
}

func (n *announcer) withdraw(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = n.store.Revoke(ctx, n.lease) // Otherwise it expires.
}

// Rotate takes at most one step of a rotation: prepare, switch or retire. Each step is one transaction, and the
// fleet works between any two, so a rotation can be left and taken up again at any point.
func (a *Authority) Rotate(ctx context.Context, actor string, request *api.RotateCARequest) (*api.RotateCAResponse, error) {
	var reply *api.RotateCAResponse
	revision, err := a.store.Update(ctx, func(tx *store.Tx) error {
		record, err := authorities.Read(tx, authorityName)
		if err != nil {
			return err
		}
		view, err := newView(record)
		if err != nil {
			return err
		}
		step, waiting, err := a.step(ctx, view, request)
		if err != nil {
			return err
		}
		if step != "" {
			authorities.Put(tx, authorityName, record)
			tx.Audit(actor, "rotate-ca", view.cas[len(view.cas)-1].Subject.CommonName, step)
		}
		if view, err = newView(record); err != nil {
			return err
		}
		signer := view.cas[view.signer()]
		reply = &api.RotateCAResponse{
			Phase: record.GetPhase(), Signer: signer.Subject.CommonName, Expires: timestamppb.New(signer.NotAfter), WaitingFor: waiting,
		}
		return nil
	})
	if err == nil && a.record.Wait(ctx, revision) == nil {
		_ = a.refresh() // Run reports what is wrong.
	}
	return reply, err
}

// step changes the view's record and names the step, or names the replicas that are not ready for it.
func (a *Authority) step(ctx context.Context, view *authorityView, request *api.RotateCARequest) (step string, waiting []string, err error) {
	record, newest := view.record, view.cas[len(view.cas)-1]
	var wanted *x509.Certificate
	if text := request.GetCertificatePem(); len(text) > 0 {
		chain, err := pki.ParseCertificates(text)
		if err != nil {
			return "", nil, refuse(ErrInvalid, "the new CA's certificate: %v", err)
		}
		wanted = chain[0]
	}
	newestID := pki.CertificateKeyID(newest).String()

	switch phase := record.GetPhase(); {
	case phase == api.RotationPhase_ROTATION_PHASE_AT_REST:
		if !request.GetBegin() || newest.Equal(wanted) {
			return "", nil, nil
		}
		return "prepared", nil, a.prepare(view, wanted)
	case wanted != nil && !newest.Equal(wanted):
		return "", nil, refuse(ErrNotNow, "a rotation to %q is under way; finish it with `hubctl tls rotate-ca` first", newest.Subject.CommonName)
	case request.GetAbort() && phase == api.RotationPhase_ROTATION_PHASE_PREPARED:
		record.Phase, record.Generations = api.RotationPhase_ROTATION_PHASE_AT_REST, record.Generations[:len(record.Generations)-1]
		return "aborted", nil, nil
	case request.GetAbort():
		return "", nil, refuse(ErrNotNow, "the new CA has begun to sign; finish the rotation with `hubctl tls rotate-ca`")
	case phase == api.RotationPhase_ROTATION_PHASE_PREPARED:
		if waiting, err = a.replicasWithout(ctx, newestID, (*api.SignerRecord).GetHolding); err != nil || len(waiting) > 0 {
			return "", waiting, err
		}
		record.Phase = api.RotationPhase_ROTATION_PHASE_SWITCHED
		return "switched", nil, nil
	default:
		if waiting, err = a.replicasWithout(ctx, newestID, (*api.SignerRecord).GetSigning); err != nil || len(waiting) > 0 {
			return "", waiting, err
		}
		record.Phase = api.RotationPhase_ROTATION_PHASE_AT_REST
		record.Generations = record.Generations[max(0, len(record.Generations)-maxGenerations):]
		return "retired the previous CA", nil, nil
	}
}

func (a *Authority) replicasWithout(ctx context.Context, keyID string, has func(*api.SignerRecord) string) ([]string, error) {
	replicas, err := signers.List(ctx, a.store, store.Range{})
	var hosts []string
	for _, replica := range replicas {
		if has(replica.Value) != keyID {
			hosts = append(hosts, replica.Value.GetHost())
		}
	}
	slices.Sort(hosts)
	return hosts, err
}

// prepare adds the next CA, signed also by the present one.
func (a *Authority) prepare(view *authorityView, wanted *x509.Certificate) error {
	ring, err := readKeyring(a.config.Dir)
	if err != nil {
		return err
	}
	present := view.cas[len(view.cas)-1]
	presentKey, file, found := ring.find(present, view.record.Generations[len(view.cas)-1].GetSalt())
	if !found {
		return missingKey(a.config.Dir, present)
	}

	generation := &api.CAGeneration{}
	var next *pki.CA
	switch {
	case wanted != nil:
		next, err = a.operatorsCA(ring, wanted, view.cas)
	case !strings.HasPrefix(present.Subject.CommonName, caName):
		err = refuse(ErrNotNow, "the CA %q is your own; name its successor with --certificate", present.Subject.CommonName)
	default:
		generation.Salt = []byte(rand.Text())
		next, err = a.derivedCA(file, generation.Salt)
	}
	if err != nil {
		return err
	}
	cross, err := (&pki.CA{Certificate: present, Key: presentKey}).CrossSign(next.Certificate, a.config.Now())
	if err != nil {
		return err
	}
	serving, err := a.newServing(next, nil)
	if err != nil {
		return err
	}
	if err := pki.VerifyHub([]*x509.Certificate{serving.Leaf, cross}, []*x509.Certificate{present}, a.config.Now()); err != nil {
		return refuse(ErrNotNow, "clients of the present CA would refuse the new one: %v", err)
	}
	generation.Certificate, generation.CrossCertificate = next.Certificate.Raw, cross.Raw
	view.cas = append(view.cas, next.Certificate)
	view.record.Phase, view.record.Generations = api.RotationPhase_ROTATION_PHASE_PREPARED, append(view.record.Generations, generation)
	return nil
}

func (a *Authority) derivedCA(file keyFile, salt []byte) (*pki.CA, error) {
	key, err := file.derive(salt)
	if err != nil {
		return nil, err
	}
	return pki.NewCA(caName, key, a.config.Now(), caLifetime)
}

func (a *Authority) operatorsCA(ring keyring, certificate *x509.Certificate, earlier []*x509.Certificate) (*pki.CA, error) {
	key, _, found := ring.find(certificate, nil)
	if !found {
		return nil, refuse(ErrNotNow, "the hub does not have the key of %q; put it into %s on every replica, as a file ending in .key",
			certificate.Subject.CommonName, a.config.Dir)
	}
	if slices.ContainsFunc(earlier, func(ca *x509.Certificate) bool { return pki.Certifies(ca, key) }) {
		return nil, refuse(ErrInvalid, "the key of %q has been the hub's CA before; issue the certificate for a new key", certificate.Subject.CommonName)
	}
	ca := &pki.CA{Certificate: certificate, Key: key}
	return ca, a.tryOut(ca)
}
