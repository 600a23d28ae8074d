package serving

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// mounted is a certificate that something else issues, such as cert-manager. It reaches the pods through the same
// Secret and steps as our own: read by each pod from its own volume, a new CA's certificate could be presented before
// the API server trusts it.
type mounted struct {
	credential
	issuer *x509.Certificate
}

func readMounted(dir, host string, now time.Time) (source, error) {
	data := map[string][]byte{}
	for _, name := range []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey, bundleKey} {
		var err error
		if data[name], err = os.ReadFile(filepath.Join(dir, name)); err != nil {
			return nil, fmt.Errorf("the mounted certificate needs tls.crt, tls.key and ca.crt: %w", err)
		}
	}
	files := parseCredential(data)
	issuer, err := files.verify(host, now)
	if err != nil {
		return nil, fmt.Errorf("the API server would refuse the certificate in %s: %w", dir, err)
	}
	return mounted{files, issuer}, nil
}

func (m mounted) root() *x509.Certificate { return m.issuer }

func (m mounted) satisfiedBy(current credential) bool { return bytes.Equal(m.certPEM, current.certPEM) }

func (m mounted) issue() (certPEM, keyPEM []byte, err error) { return m.certPEM, m.keyPEM, nil }
