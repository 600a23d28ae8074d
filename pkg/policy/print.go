package policy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/rogpeppe/go-internal/diff"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"hookfleet.dev/hookfleet/pkg/api"
)

// The type of a policy document.
const (
	APIVersion = "hookfleet.dev/v1"
	Kind       = "FleetPolicy"
)

// YAML prints a policy as a file that Load reads back unchanged.
func YAML(p *api.Policy) ([]byte, error) {
	spec, err := protojson.Marshal(p.GetSpec())
	if err != nil {
		return nil, fmt.Errorf("printing policy %q: %w", p.GetName(), err)
	}
	name, _ := json.Marshal(p.GetName())
	head := fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":%s},"spec":%s}`, APIVersion, Kind, name, spec)

	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	for _, document := range append([]string{head}, p.GetDocuments()...) {
		var node yaml.Node
		if err = yaml.Unmarshal([]byte(document), &node); err == nil {
			restyle(&node)
			err = encoder.Encode(&node)
		}
		if err != nil {
			return nil, fmt.Errorf("printing policy %q: %w", p.GetName(), err)
		}
	}
	err = encoder.Close()
	return out.Bytes(), err
}

var oldBoolean = regexp.MustCompile(`^(?i:y|n|yes|no|on|off)$`)

func restyle(n *yaml.Node) {
	if !oldBoolean.MatchString(n.Value) {
		n.Style = 0
	}
	for _, child := range n.Content {
		restyle(child)
	}
}

// Diff returns a unified diff of two policies' YAML, empty when they are equal. A nil policy is an empty file.
func Diff(before, after *api.Policy) string {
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
