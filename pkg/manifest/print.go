package manifest

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

// WriteYAML prints a JSON value as YAML that reads back unchanged, and that a terminal does not act on. It takes the
// outermost lists an item at a time, since the whole of a fleet's status as a tree would fill gigabytes.
func WriteYAML(w io.Writer, text []byte) error {
	if !json.Valid(text) {
		return errors.New("invalid JSON")
	}
	p, out := &jsonParser{parser: &parser{}, rest: string(text)}, bufio.NewWriter(w)
	for piece := range p.pieces {
		printed, err := piece.YAML()
		if err := cmp.Or(p.problems.Err(), err); err != nil {
			return err
		}
		_, _ = out.Write(printed) // Flush reports it.
	}
	return out.Flush()
}

// pieces yields nodes whose YAML, joined, is that of the whole value. A list is not indented under its key.
func (p *jsonParser) pieces(yield func(*Node) bool) {
	if p.next() != '{' {
		p.listPieces(yield)
		return
	}
	if p.rest = p.rest[1:]; !p.more() {
		yield(&Node{Kind: Map})
		return
	}
	for going := true; going; going = going && p.more() {
		key, first := p.quoted(), true
		p.listPieces(func(piece *Node) bool {
			if first {
				piece, first = &Node{Kind: Map, Fields: []Field{{key, key, piece}}}, false
			}
			going = yield(piece)
			return going
		})
	}
}

// listPieces yields a list of one for each item of a list, and any other value whole.
func (p *jsonParser) listPieces(yield func(*Node) bool) {
	if p.next() != '[' {
		yield(p.value())
		return
	}
	if p.rest = p.rest[1:]; !p.more() {
		yield(&Node{Kind: List})
		return
	}
	for going := true; going; {
		going = yield(&Node{Kind: List, Items: []*Node{p.value()}}) && p.more()
	}
}

// YAML prints the value so that it reads back unchanged, and so that a terminal does not act on it.
func (n *Node) YAML() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(yamlNode(n)), encoder.Close())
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
	// A block of text cannot start with white space, and after blank lines at its end the encoder closes the document.
	unfitForBlock := strings.TrimLeft(text, " \n") != text || strings.HasSuffix(text, "\n\n")
	if plain.Kind != String || text == "<<" || unfitForBlock || strings.ContainsFunc(text, unprintable) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}
