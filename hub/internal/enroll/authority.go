package enroll

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

const (
	caName        = "Hookfleet CA"
	authorityName = "hub"
)

var authorities = store.NewTable[*api.AuthorityRecord]("access/authority")

// AuthorityConfig configures an Authority.
type AuthorityConfig struct {
	// Dir is the CA folder.
	Dir string
	// Hosts go into the hub's certificate for browsers and curl. Hookfleet's own clients ignore them.
	Hosts []string
	// Founding, if set, is called just before the first CA is stored. Another replica may still get there first.
	Founding func() error
	Now      func() time.Time
	Log      *slog.Logger
}

// Authority is the hub's CA, through all its rotations.
type Authority struct {
	config    AuthorityConfig
	store     *store.Store
	record    *store.Mirror[*api.AuthorityRecord]
	founded   bool
	wake      chan struct{}
	announcer announcer

	refreshing sync.Mutex
	current    atomic.Pointer[authorityView]
}

// authorityView is everything that follows from the record and the CA folder. It is never changed once published.
type authorityView struct {
	record *api.AuthorityRecord
	cas    []*x509.Certificate
	// ca is nil while this replica lacks the signer's key.
	ca *pki.CA
	// holdsNewest says that this replica has the key of the last CA.
	holdsNewest bool
	serving     *tls.Certificate

	bundle        []byte
	bundleChanged chan struct{}
}

// OpenAuthority loads the CA, or makes it if the store has none. An Authority returned with an error only tells Founded.
func OpenAuthority(ctx context.Context, s *store.Store, config AuthorityConfig) (*Authority, error) {
	config.Log = cmp.Or(config.Log, slog.Default())
	if config.Now == nil {
		config.Now = time.Now
	}
	a := &Authority{config: config, store: s, wake: make(chan struct{}, 1), announcer: newAnnouncer(s)}
	if err := a.found(ctx); err != nil {
		return nil, err
	}
	var err error
	a.record, err = authorities.Mirror(ctx, s, func(string, *api.AuthorityRecord, *api.AuthorityRecord) {
		select {
		case a.wake <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return nil, err
	}
	if err := a.refresh(); err != nil {
		return a, err
	}
	a.announce(ctx)
	return a, nil
}

// found stores the first CA: the operator's if the folder has one, or else the hub's own.
func (a *Authority) found(ctx context.Context) error {
	tx := a.store.Begin(ctx)
	if record, err := authorities.Read(tx, authorityName); err != nil || record != nil {
		return err
	}
	ca, err := a.firstCA()
	if err != nil {
		return err
	}
	if a.config.Founding != nil {
		if err := a.config.Founding(); err != nil {
			return err
		}
	}
	authorities.Put(tx, authorityName, &api.AuthorityRecord{
		Phase:       api.RotationPhase_ROTATION_PHASE_AT_REST,
		Generations: []*api.CAGeneration{{Certificate: ca.Certificate.Raw}},
	})
	tx.Audit(HubActor, "create-ca", ca.Certificate.Subject.CommonName, "")
	if _, err = tx.Commit(); errors.Is(err, store.ErrConflict) {
		return nil
	}
	a.founded = err == nil
	return err
}

func (a *Authority) firstCA() (*pki.CA, error) {
	ring, err := readKeyring(a.config.Dir)
	if err != nil {
		return nil, err
	}
	if len(ring) == 0 {
		file, err := createKeyFile(a.config.Dir)
		if err != nil {
			return nil, err
		}
		ring = keyring{file}
	}
	if len(ring) > 1 {
		return nil, fmt.Errorf("%s holds %d keys; leave only the one that the new hub should sign with", a.config.Dir, len(ring))
	}
	certificate, err := ring[0].certificate()
	if err != nil {
		return nil, err
	}
	if certificate == nil {
		return pki.NewCA(caName, ring[0].key, a.config.Now(), caLifetime)
	}
	ca := &pki.CA{Certificate: certificate, Key: ring[0].key}
	return ca, a.tryOut(ca)
}

// tryOut refuses a CA that clients would not accept, such as one whose name constraints exclude the hub.
func (a *Authority) tryOut(ca *pki.CA) error {
	err := pki.CheckClock(ca.Certificate, a.config.Now())
	if err == nil && !ca.Certificate.IsCA {
		err = errors.New("it lacks the basic constraint CA:TRUE")
	}
	if err == nil {
		var serving *tls.Certificate
		if serving, err = a.newServing(ca, nil); err == nil {
			err = pki.VerifyHub([]*x509.Certificate{serving.Leaf}, []*x509.Certificate{ca.Certificate}, a.config.Now())
		}
	}
	if err != nil {
		return refuse(ErrInvalid, "%q cannot be the hub's CA: %v", ca.Certificate.Subject, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

// Founded reports whether this call of OpenAuthority made the CA.
func (a *Authority) Founded() bool { return a.founded }

// refresh publishes a new view if the record, the folder or the time calls for one.
func (a *Authority) refresh() error {
	a.refreshing.Lock()
	defer a.refreshing.Unlock()
	record, old := a.record.Get(authorityName), a.current.Load()
	if old != nil && old.record == record && old.ca != nil && old.holdsNewest && !a.due(old.serving.Leaf, old.ca.Certificate) {
		return nil
	}
	view, err := newView(record)
	if err != nil {
		return err
	}
	if old != nil {
		view.serving = old.serving
	}
	err = a.loadSigner(view)
	if view.serving == nil {
		return err
	}
	if old != nil && bytes.Equal(old.bundle, view.bundle) {
		view.bundleChanged = old.bundleChanged
	} else if old != nil {
		defer close(old.bundleChanged)
	}
	a.current.Store(view)
	return err
}

func newView(record *api.AuthorityRecord) (*authorityView, error) {
	view := &authorityView{record: record, bundleChanged: make(chan struct{})}
	for _, generation := range record.GetGenerations() {
		certificate, err := x509.ParseCertificate(generation.GetCertificate())
		if err != nil {
			return nil, fmt.Errorf("read the stored CA: %w", err)
		}
		view.cas = append(view.cas, certificate)
	}
	if view.oldestAccepted() < 0 {
		return nil, errors.New("the store has lost its CA; restore a backup")
	}
	view.bundle = pki.EncodeCertificates(view.cas[view.oldestAccepted() : view.signer()+1]...)
	return view, nil
}

// signer is the index of the CA that signs.
func (v *authorityView) signer() int {
	if v.record.GetPhase() == api.RotationPhase_ROTATION_PHASE_PREPARED {
		return len(v.cas) - 2
	}
	return len(v.cas) - 1
}

// oldestAccepted is the index below which CAs are retired. A prepared CA is accepted already, since another
// replica may be a step ahead.
func (v *authorityView) oldestAccepted() int {
	if v.record.GetPhase() == api.RotationPhase_ROTATION_PHASE_AT_REST {
		return len(v.cas) - 1
	}
	return len(v.cas) - 2
}

func (a *Authority) loadSigner(view *authorityView) error {
	ring, err := readKeyring(a.config.Dir)
	if err != nil {
		return err
	}
	generations, signer, newest := view.record.GetGenerations(), view.signer(), len(view.cas)-1
	_, _, view.holdsNewest = ring.find(view.cas[newest], generations[newest].GetSalt())
	key, _, found := ring.find(view.cas[signer], generations[signer].GetSalt())
	if !found {
		return missingKey(a.config.Dir, view.cas[signer])
	}
	view.ca = &pki.CA{Certificate: view.cas[signer], Key: key}
	if view.serving != nil && !a.due(view.serving.Leaf, view.ca.Certificate) {
		return nil
	}
	serving, err := a.newServing(view.ca, generations[:signer+1])
	if err == nil {
		view.serving = serving
	}
	return err
}

func missingKey(dir string, ca *x509.Certificate) error {
	return refuse(ErrCannotSign, "%s does not hold the key of the hub's CA (%s); copy that folder from the hub that made the CA, "+
		"or from where you keep it safe", dir, ca.Subject.CommonName)
}

// newServing makes the hub's certificate. Its chain leads through every earlier CA, so that a client which
// trusts any of them, or holds a token that pins one, still knows the hub.
func (a *Authority) newServing(ca *pki.CA, generations []*api.CAGeneration) (*tls.Certificate, error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	leaf := pki.Identity{Kind: pki.KindHub}.Leaf(hubLifetime)
	leaf.Hosts = a.config.Hosts
	certificate, err := ca.Issue(leaf, key.Public(), a.config.Now())
	if err != nil {
		return nil, err
	}
	serving := pki.TLSCertificate(key, certificate)
	for _, generation := range slices.Backward(generations) {
		link := generation.GetCrossCertificate()
		if len(link) == 0 {
			link = generation.GetCertificate()
		}
		serving.Certificate = append(serving.Certificate, link)
	}
	return serving, nil
}

// due reports whether a certificate should be replaced by one from ca.
func (a *Authority) due(certificate, ca *x509.Certificate) bool {
	if !issuedBy(certificate, ca) {
		return true
	}
	now := a.config.Now()
	// Near the CA's end a new certificate would last no longer.
	return now.Before(certificate.NotBefore) || now.After(pki.RenewAt(certificate)) && certificate.NotAfter.Before(ca.NotAfter)
}

// issuedBy compares names only.
func issuedBy(certificate, ca *x509.Certificate) bool {
	return bytes.Equal(certificate.RawIssuer, ca.RawSubject) && bytes.Equal(certificate.AuthorityKeyId, ca.SubjectKeyId)
}

// issue signs a certificate for a cluster or user.
func (a *Authority) issue(identity pki.Identity, key crypto.PublicKey) (*x509.Certificate, error) {
	view, now := a.current.Load(), a.config.Now()
	if view.ca == nil {
		return nil, missingKey(a.config.Dir, view.cas[view.signer()])
	}
	if err := pki.CheckClock(view.ca.Certificate, now); err != nil {
		return nil, refuse(ErrCannotSign, "the hub's CA %v", err)
	}
	lifetime := userLifetime
	if identity.Kind == pki.KindCluster {
		lifetime = clusterLifetime
	}
	return view.ca.Issue(identity.Leaf(lifetime), key, now)
}

// TrustBundle returns the CAs that clients should trust, and a channel that is closed when they change.
func (a *Authority) TrustBundle() (pem []byte, changed <-chan struct{}) {
	view := a.current.Load()
	return view.bundle, view.bundleChanged
}

// Signer returns the certificate of the CA that signs.
func (a *Authority) Signer() *x509.Certificate {
	view := a.current.Load()
	return view.cas[view.signer()]
}

// ClientCAs returns every CA that a client's certificate may come from, so that browsers offer no others.
func (a *Authority) ClientCAs() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, ca := range a.current.Load().cas {
		pool.AddCert(ca)
	}
	return pool
}

// GetCertificate is the tls.Config function of that name.
func (a *Authority) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return a.current.Load().serving, nil
}
