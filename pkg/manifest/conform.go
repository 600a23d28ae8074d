package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Leniency says what Conform puts right instead of refusing.
type Leniency struct {
	// UnquotedText takes no, on and 1.10 as written where the type wants text. The API server refuses them.
	UnquotedText bool
	// UnknownFields drops them, as the API server does for kubectl --validate=false.
	UnknownFields bool
}

// Conform checks a node of the document, found at the path at, against a Go type with JSON tags. It removes what
// it refuses, so that the rest can still be decoded and examined.
func (d *Document) Conform(n *Node, at string, t reflect.Type, lenient Leniency) Problems {
	c := &conformer{Leniency: lenient, file: d.File}
	if at != "" {
		c.at.enterKey(at)
	}
	c.value(n, t)
	return c.problems
}

type conformer struct {
	Leniency
	file     string
	at       path
	problems Problems
}

func (c *conformer) refuse(n *Node, message string) {
	c.problems = append(c.problems, Problem{c.file, n.Line, c.at.String(), message})
	*n = Node{Line: n.Line}
}

func (c *conformer) value(n *Node, t reflect.Type) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	s := shapeOf(t)
	if c.UnquotedText && s.kind == String && n.IsScalar() {
		n.Kind = String
	}
	switch {
	case n.Kind == Null || t.Kind() == reflect.Interface:
	case s.kind != Null && n.Kind != s.kind:
		c.refuse(n, Mismatch(n, s.kind))
	case s.kind == Null || s.kind == Number:
		if err := json.Unmarshal(n.JSON(), reflect.New(t).Interface()); err != nil {
			c.refuse(n, invalidValue(n, t, err))
		}
	case s.kind == List:
		for i, item := range n.Items {
			c.at.enterIndex(i)
			c.value(item, t.Elem())
			c.at.leave()
		}
	case s.kind == Map:
		c.mapping(n, t, s)
	}
}

func invalidValue(n *Node, t reflect.Type, err error) string {
	switch {
	case t.Kind() == reflect.Slice:
		return "must be base64 text" // The value may be a Secret's.
	case t.Kind() == reflect.Struct:
		return fmt.Sprintf("%.40s is not a valid %s: %v", n.JSON(), t.Name(), err)
	}
	return fmt.Sprintf("must be a whole number that fits %s, not %s", t.Kind(), n.Text)
}

func (c *conformer) mapping(n *Node, t reflect.Type, s *shape) {
	kept := n.Fields[:0]
	for _, f := range n.Fields {
		if c.UnquotedText {
			f.Name = f.Text
		}
		fieldType := s.fields[f.Name]
		if t.Kind() == reflect.Map {
			fieldType = t.Elem()
		}
		c.at.enterKey(f.Text)
		if fieldType != nil {
			c.value(f.Value, fieldType)
			kept = append(kept, f)
		} else if !c.UnknownFields {
			c.refuse(f.Value, UnknownField(f.Text, s.names))
		}
		c.at.leave()
	}
	n.Fields = kept
}

// shape is how a Go type appears in JSON.
type shape struct {
	kind   Kind // Null for a type that decodes itself
	fields map[string]reflect.Type
	names  []string
}

var shapes sync.Map // a cache, from reflect.Type to *shape

func shapeOf(t reflect.Type) *shape {
	if cached, ok := shapes.Load(t); ok {
		return cached.(*shape)
	}
	s := &shape{}
	switch kind := t.Kind(); {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()), t == reflect.TypeFor[[]byte]():
	case kind == reflect.Struct:
		s.kind, s.fields = Map, JSONFields(t)
		s.names = slices.Sorted(maps.Keys(s.fields))
	case kind == reflect.Map:
		s.kind = Map
	case kind == reflect.Slice:
		s.kind = List
	case kind == reflect.String:
		s.kind = String
	case kind == reflect.Bool:
		s.kind = Bool
	default:
		s.kind = Number
	}
	shapes.Store(t, s)
	return s
}

// JSONFields returns the types of a struct's fields by their JSON names, with those of inlined structs.
func JSONFields(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" && f.Anonymous {
			maps.Copy(fields, JSONFields(f.Type))
		} else if name != "" && name != "-" {
			fields[name] = f.Type
		}
	}
	return fields
}
