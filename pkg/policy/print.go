package policy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/rogpeppe/go-internal/diff"
	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/encoding/protojson"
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
	head := fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":%s,"spec":%s}`, APIVersion, Kind, metadata, spec)

	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	documents, problems := manifest.Parse(p.GetName(), []byte(strings.Join(append([]string{head}, p.GetDocuments()...), "\n")), manifest.Options{})
	if err := problems.Err(); err != nil {
		return nil, fmt.Errorf("printing policy: %w", err)
	}
	for _, document := range documents {
		if err := encoder.Encode(yamlNode(document.Root)); err != nil {
			return nil, fmt.Errorf("printing policy %q: %w", p.GetName(), err)
		}
	}
	err = encoder.Close()
	return out.Bytes(), err
}

// leadingKeys come first in a mapping, where people look for them.
var leadingKeys = []string{"metadata", "kind", "apiVersion", "name"}

func yamlNode(n *manifest.Node) *yaml.Node {
	switch n.Kind {
	case manifest.String:
		return yamlText(n.Text)
	case manifest.List:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range n.Items {
			list.Content = append(list.Content, yamlNode(item))
		}
		return list
	case manifest.Map:
		slices.SortStableFunc(n.Fields, func(a, b manifest.Field) int {
			return slices.Index(leadingKeys, b.Name) - slices.Index(leadingKeys, a.Name)
		})
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		for _, f := range n.Fields {
			mapping.Content = append(mapping.Content, yamlText(f.Name), yamlNode(f.Value))
		}
		return mapping
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(n.JSON())}
}

// yamlText quotes what a reader could take for another type, and what a terminal would act on.
func yamlText(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	unprintable := strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
	if manifest.NeedsQuotes(text) || unprintable || strings.TrimLeft(text, " \n") != text {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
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
