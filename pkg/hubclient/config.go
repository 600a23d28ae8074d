package hubclient

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"go.yaml.in/yaml/v3"

	"hookfleet.dev/hookfleet/pkg/atomicfile"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// Config is an operator's way to the hub: the file hubctl.yaml.
type Config struct {
	Hubs []string

	credential atomic.Pointer[Credential]
	// path is where renewed credentials are saved, if anywhere.
	path     string
	renewing sync.Mutex
}

type configFile struct {
	Hubs        []string `yaml:"hubs"`
	Trust       string   `yaml:"trust"`
	Certificate string   `yaml:"certificate"`
	Key         string   `yaml:"key"`
}

// NewConfig returns a configuration that belongs to no file.
func NewConfig(hubs []string, credential *Credential) *Config {
	config := &Config{Hubs: hubs}
	config.credential.Store(credential)
	return config
}

// LoadConfig reads a configuration. Its connections write renewed certificates back to the file.
func LoadConfig(path string) (*Config, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the hubctl config: %w", err)
	}
	config, err := parseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable hubctl config: %w", path, err)
	}
	config.path = path
	return config, nil
}

func parseConfig(text []byte) (*Config, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("it is empty")
	}
	var file configFile
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil {
		if bytes.Contains(text, []byte("kind: Config")) {
			return nil, errors.New("it is a kubeconfig; give the hub's hubctl.yaml, or a file from `hubctl user create`")
		}
		return nil, err
	}
	if _, err := (Dialer{Hubs: file.Hubs}).resolver(); err != nil {
		return nil, fmt.Errorf("hubs: %w", err)
	}
	key, err := pki.ParseKey([]byte(file.Key))
	if err != nil {
		return nil, fmt.Errorf("key: %w", err)
	}
	credential, err := NewCredential(key, []byte(file.Certificate), []byte(file.Trust))
	if err != nil {
		return nil, err
	}
	return NewConfig(file.Hubs, credential), nil
}

// Credential returns the newest credential.
func (c *Config) Credential() *Credential { return c.credential.Load() }

// Marshal returns the file's text, private key included.
func (c *Config) Marshal() ([]byte, error) {
	credential := c.Credential()
	key, err := pki.EncodeKey(credential.Key)
	if err != nil {
		return nil, err
	}
	text := bytes.NewBufferString("# For hubctl. It holds a private key: keep it secret.\n")
	encoder := yaml.NewEncoder(text)
	encoder.SetIndent(2)
	err = encoder.Encode(configFile{
		Hubs:        c.Hubs,
		Trust:       string(pki.EncodeCertificates(credential.Trust...)),
		Certificate: string(pki.EncodeCertificates(credential.Certificate)),
		Key:         string(key),
	})
	return text.Bytes(), errors.Join(err, encoder.Close())
}

// Save writes the configuration to a file that only its owner can read.
func (c *Config) Save(path string) error {
	text, err := c.Marshal()
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text)
}

// saveRenewed puts the credential into the file as it is now, unless that has come to hold another key.
func (c *Config) saveRenewed(credential *Credential) error {
	// A pipe, as from --config <(...), cannot be read twice.
	if info, err := os.Stat(c.path); err != nil || !info.Mode().IsRegular() {
		return err
	}
	onDisk, err := LoadConfig(c.path)
	if err != nil || !pki.Certifies(credential.Certificate, onDisk.Credential().Key) {
		return err
	}
	return NewConfig(onDisk.Hubs, credential).Save(c.path)
}
