package enroll

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/atomicfile"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// OwnKeyFile is the name of the key that the hub makes when its CA folder has none.
const OwnKeyFile = "ca.key"

// keyring is the CA folder: files NAME.key, each with a NAME.crt if it belongs to a CA of the operator's.
//
// The key of a CA is one of these files, or is derived from one and a random salt in the store. So a rotation
// needs no new file on any replica or in any safe, the store alone yields no key, and a key that leaked does
// not yield its successor.
type keyring []keyFile

type keyFile struct {
	path string
	key  crypto.Signer
}

func readKeyring(dir string) (keyring, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("read the CA folder: %w", err)
	}
	var ring keyring
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || filepath.Ext(entry.Name()) != ".key" {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("read the CA key: %w", err)
		}
		key, err := pki.ParseKey(text)
		if err != nil {
			return nil, fmt.Errorf("%s is not an unencrypted PEM key: %w", path, err)
		}
		ring = append(ring, keyFile{path, key})
	}
	return ring, nil
}

func createKeyFile(dir string) (keyFile, error) {
	key, err := pki.NewKey()
	if err != nil {
		return keyFile{}, err
	}
	text, err := pki.EncodeKey(key)
	if err != nil {
		return keyFile{}, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return keyFile{}, fmt.Errorf("make the CA folder: %w", err)
	}
	path := filepath.Join(dir, OwnKeyFile)
	return keyFile{path, key}, atomicfile.Write(path, text)
}

// certificate returns the operator's certificate beside the key, or nil.
func (f keyFile) certificate() (*x509.Certificate, error) {
	path := strings.TrimSuffix(f.path, ".key") + ".crt"
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	chain, err := pki.ParseCertificates(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, certificate := range chain {
		if pki.Certifies(certificate, f.key) {
			return certificate, nil
		}
	}
	return nil, fmt.Errorf("%s has no certificate for the key in %s", path, f.path)
}

// find returns the key of a CA and the file that it comes from.
func (ring keyring) find(certificate *x509.Certificate, salt []byte) (crypto.Signer, keyFile, bool) {
	for _, file := range ring {
		if key, err := file.derive(salt); err == nil && pki.Certifies(certificate, key) {
			return key, file, true
		}
	}
	return nil, keyFile{}, false
}

// derive returns the file's own key for no salt.
func (f keyFile) derive(salt []byte) (crypto.Signer, error) {
	if len(salt) == 0 {
		return f.key, nil
	}
	der, err := x509.MarshalPKCS8PrivateKey(f.key)
	if err != nil {
		return nil, err
	}
	scalar, err := hkdf.Key(sha256.New, der, salt, "hookfleet CA key", 32)
	if err != nil {
		return nil, err
	}
	// One scalar in 2^32 is out of range. That fails the rotation which drew the salt, before anything is stored.
	return ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
}

// CheckKeyFor returns an error unless dir has the key with which a hub restored from these records would sign.
func CheckKeyFor(dir string, records []store.Raw) error {
	for _, raw := range records {
		change := store.Change{Key: raw.Key, Value: raw.Value}
		if _, found := authorities.Match(change); !found {
			continue
		}
		record, err := authorities.Decode(change)
		if err != nil {
			return err
		}
		view, err := newView(record)
		if err != nil {
			return err
		}
		ring, err := readKeyring(dir)
		if err != nil {
			return err
		}
		signer := view.signer()
		if _, _, found := ring.find(view.cas[signer], record.GetGenerations()[signer].GetSalt()); !found {
			return missingKey(dir, view.cas[signer])
		}
		return nil
	}
	return errors.New("the backup has no CA")
}
