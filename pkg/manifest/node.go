package manifest

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// Kind is the type of a value, as kubectl reads it.
type Kind uint8

// The kinds of JSON.
const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Map
)

func (k Kind) String() string {
	return [...]string{"empty", "true or false", "a number", "text", "a list", "a mapping"}[k]
}

// Node is a value with its place in a file. Aliases and merge keys are already expanded.
// The methods that only read accept a nil node, which stands for an absent value.
type Node struct {
	Kind Kind
	// Line is where the value starts or, for the value of a field, where its key is.
	Line int
	// Text is a scalar as it was written, without quotes: "no" or "1.10".
	Text string
	// Literal is the JSON of a Bool or Number: "false" or "1.1".
	Literal string
	Items   []*Node
	Fields  []Field
}

// Field is one entry of a mapping.
type Field struct {
	// Name is the key as kubectl reads it and Text as it was written: "true" and "on".
	Name, Text string
	Value      *Node
}

// IsScalar reports whether the node is text, a number or a boolean.
func (n *Node) IsScalar() bool {
	return n != nil && (n.Kind == Bool || n.Kind == Number || n.Kind == String)
}

// IsEmpty reports whether the node is absent, null, or a list or mapping of nothing.
func (n *Node) IsEmpty() bool {
	return n == nil || !n.IsScalar() && len(n.Items)+len(n.Fields) == 0
}

// Get returns the value under a chain of keys, or nil.
func (n *Node) Get(keys ...string) *Node {
	for _, key := range keys {
		if n == nil {
			break
		}
		i := slices.IndexFunc(n.Fields, func(f Field) bool { return f.Name == key })
		if i < 0 {
			return nil
		}
		n = n.Fields[i].Value
	}
	return n
}

// TextAt returns the scalar under a chain of keys as it was written, or nothing.
func (n *Node) TextAt(keys ...string) string {
	if n = n.Get(keys...); n.IsScalar() {
		return n.Text
	}
	return ""
}

// ItemsAt returns the items of the list under a chain of keys, or nil.
func (n *Node) ItemsAt(keys ...string) []*Node {
	if n = n.Get(keys...); n != nil {
		return n.Items
	}
	return nil
}

// Delete removes fields from a mapping.
func (n *Node) Delete(keys ...string) {
	if n != nil {
		n.Fields = slices.DeleteFunc(n.Fields, func(f Field) bool { return slices.Contains(keys, f.Name) })
	}
}

// SetText makes a field of a mapping hold text.
func (n *Node) SetText(key, text string) {
	n.Delete(key)
	n.Fields = append(n.Fields, Field{key, key, &Node{Kind: String, Line: n.Line, Text: text}})
}

// LineOf returns the line of a field path such as spec.rules[0].labels[a.b/c], or of as much of it as exists.
func (n *Node) LineOf(path string) int {
	var next *Node
	var rest string
	if digits, after, ok := strings.Cut(strings.TrimPrefix(path, "["), "]"); ok {
		if i, err := strconv.Atoi(digits); err == nil && i >= 0 && i < len(n.Items) {
			next, rest = n.Items[i], after
		}
	}
	// Keys may hold dots and brackets, so the path cannot be split beforehand. The longest key that fits wins.
	for _, f := range n.Fields {
		after, ok := strings.CutPrefix(strings.TrimLeft(path, ".["), f.Name)
		if ok && (after == "" || strings.ContainsAny(after[:1], ".[]")) && (next == nil || len(after) < len(rest)) {
			next, rest = f.Value, after
		}
	}
	if next == nil {
		return n.Line
	}
	return next.LineOf(strings.TrimPrefix(rest, "]"))
}

// JSON returns what kubectl would send for the value: compact, and with sorted keys.
func (n *Node) JSON() []byte { return n.appendJSON(nil) }

func (n *Node) appendJSON(out []byte) []byte {
	switch {
	case n == nil || n.Kind == Null:
		return append(out, "null"...)
	case n.Kind == String:
		return appendQuoted(out, n.Text)
	case n.Kind == List:
		out = append(out, '[')
		for i, item := range n.Items {
			if i > 0 {
				out = append(out, ',')
			}
			out = item.appendJSON(out)
		}
		return append(out, ']')
	case n.Kind == Map:
		fields := slices.Clone(n.Fields)
		slices.SortFunc(fields, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
		out = append(out, '{')
		for i, f := range fields {
			if i > 0 {
				out = append(out, ',')
			}
			out = f.Value.appendJSON(append(appendQuoted(out, f.Name), ':'))
		}
		return append(out, '}')
	}
	return append(out, n.Literal...)
}

func appendQuoted(out []byte, text string) []byte {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		quoted, _ := json.Marshal(text)
		return append(out, quoted...)
	}
	return append(append(append(out, '"'), text...), '"')
}

// path is a field path under construction. It is turned into text only for a problem.
type path []step

type step struct {
	key   string
	index int // -1 for a key
}

func (p *path) enterKey(key string) { *p = append(*p, step{key, -1}) }
func (p *path) enterIndex(i int)    { *p = append(*p, step{index: i}) }
func (p *path) leave()              { *p = (*p)[:len(*p)-1] }

func (p path) String() string {
	var out strings.Builder
	for _, s := range p {
		switch {
		case s.index >= 0:
			out.WriteString("[" + strconv.Itoa(s.index) + "]")
		case out.Len() > 0:
			out.WriteString("." + s.key)
		default:
			out.WriteString(s.key)
		}
	}
	return out.String()
}
