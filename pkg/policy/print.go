package policy

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/rogpeppe/go-internal/diff"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/manifest"
)

// The type of a policy document.
const (
	APIVersion = "hookfleet.dev/v1"
	Kind       = "FleetPolicy"
)

// YAML prints a policy as a file that Load reads back unchanged.
func YAML(p *api.Policy) ([]byte, error) { return YAMLAt(p, "") }

// YAMLAt is YAML that also records the revision, so that setting an edited copy cannot overwrite a later one.
func YAMLAt(p *api.Policy, revisionID string) ([]byte, error) {
	spec, err := protojson.Marshal(p.GetSpec())
	if err != nil {
		return nil, fmt.Errorf("printing policy %q: %w", p.GetName(), err)
	}
	metadata, _ := json.Marshal(metav1.ObjectMeta{Name: p.GetName(), ResourceVersion: revisionID})
	documents := [][]byte{fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":%s,"spec":%s}`, APIVersion, Kind, metadata, spec)}
	for _, document := range p.GetDocuments() {
		documents = append(documents, []byte(document))
	}
	for i, document := range documents {
		root, err := manifest.ParseJSON(document)
		if err == nil {
			documents[i], err = root.YAML()
		}
		if err != nil {
			return nil, fmt.Errorf("printing policy %q: %w", p.GetName(), err)
		}
	}
	return bytes.Join(documents, []byte("---\n")), nil
}

// Diff returns a unified diff of two policies' YAML, empty when they are equal. A nil policy is an empty file.
func Diff(before, after *api.Policy) string {
	if proto.Equal(before, after) {
		return ""
	}
	text := func(p *api.Policy) []byte {
		if p == nil {
			return nil
		}
		out, err := YAML(p)
		if err != nil {
			return []byte(err.Error() + "\n")
		}
		return out
	}
	// The first three lines are file names, which a policy does not have.
	lines := bytes.SplitN(diff.Diff("", text(before), "", text(after)), []byte("\n"), 4)
	return string(lines[len(lines)-1])
}
