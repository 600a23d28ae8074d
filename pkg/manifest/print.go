package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v4"
)

// ParseJSON reads one JSON value of any shape.
func ParseJSON(text []byte) (*Node, error) {
	if !json.Valid(text) {
		return nil, errors.New("invalid JSON")
	}
	p := &parser{section: section{file: "JSON", line: 1, text: text, isJSON: true}}
	roots := p.parse()
	if err := p.problems.Err(); err != nil {
		return nil, err
	}
	return roots[0], nil
}

// JSONToYAML prints JSON values as YAML documents that read back unchanged, and that a terminal does not act on.
func JSONToYAML(values ...[]byte) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	for _, value := range values {
		root, err := ParseJSON(value)
		if err != nil {
			return nil, err
		}
		if err := encoder.Encode(yamlNode(root)); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	// The encoder leaves bidi overrides and the like as they are. yamlText has put them within double quotes.
	return escapeUnprintable(out.Bytes(), func(out []byte, r rune) []byte {
		if r > 0xffff {
			return fmt.Appendf(out, `\U%08x`, r)
		}
		return fmt.Appendf(out, `\u%04x`, r)
	}), err
}

// EscapeJSON returns the same JSON with nothing in it that a terminal acts on. Encoders escape only what JSON
// demands, which leaves DEL, the C1 controls and bidi overrides.
func EscapeJSON(text []byte) []byte {
	return escapeUnprintable(text, func(out []byte, r rune) []byte {
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
		return out
	})
}

func unprintable(r rune) bool { return (r < ' ' || r > '~') && r != '\n' && !unicode.IsPrint(r) }

func escapeUnprintable(text []byte, escape func(out []byte, r rune) []byte) []byte {
	var out []byte
	start := 0
	for i, r := range string(text) {
		if unprintable(r) {
			out, start = escape(append(out, text[start:i]...), r), i+len(string(r))
		}
	}
	if out == nil {
		return text
	}
	return append(out, text[start:]...)
}

// leadingKeys come first in a mapping, where people look for them.
var leadingKeys = []string{"metadata", "kind", "apiVersion", "name"}

func yamlNode(n *Node) *yaml.Node {
	switch n.Kind {
	case String:
		return yamlText(n.Text)
	case List:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range n.Items {
			list.Content = append(list.Content, yamlNode(item))
		}
		return list
	case Map:
		slices.SortStableFunc(n.Fields, func(a, b Field) int {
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
	n, plain := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}, Node{Text: text}
	resolve(&plain)
	if plain.Kind != String || text == "<<" || strings.ContainsFunc(text, unprintable) || strings.TrimLeft(text, " \n") != text {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}
