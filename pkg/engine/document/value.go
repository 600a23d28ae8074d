// Package document indexes a JSON text in one pass and reads it as Kubernetes does: the last of two equal keys
// wins, integers stay integers, and nesting may go 10,000 deep.
//
// Decoding into maps costs more than evaluating twenty policies. The lazy parsers that exist take the first of two
// equal keys, stop at a depth that custom resources may exceed, or forget where a value's text is.
package document

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// Kind is a JSON type.
type Kind uint8

// The JSON types.
const (
	Null Kind = iota
	Bool
	Number
	String
	Array
	Object
)

// sortedAbove is the number of members above which an object's are sorted, so that finding one is no linear scan.
const sortedAbove = 32

// Value is one JSON value. It is read-only, and a nil *Value reads as null, so calls can be chained.
type Value struct {
	key string
	// text is the decoded content of a string, and the source text of anything else.
	text     string
	children []Value
	kind     Kind
}

// Kind returns the JSON type.
func (v *Value) Kind() Kind {
	if v == nil {
		return Null
	}
	return v.kind
}

// Key returns the name of an object's member.
func (v *Value) Key() string { return v.key }

// Get returns an object's member, or nil.
func (v *Value) Get(key string) *Value {
	if v.Kind() != Object {
		return nil
	}
	if len(v.children) > sortedAbove {
		return v.search(key)
	}
	for i := range v.children {
		if v.children[i].key == key {
			return &v.children[i]
		}
	}
	return nil
}

func (v *Value) search(key string) *Value {
	i, found := slices.BinarySearchFunc(v.children, key, func(member Value, key string) int {
		return strings.Compare(member.key, key)
	})
	if !found {
		return nil
	}
	return &v.children[i]
}

// At follows keys through nested objects, and returns nil if one is missing.
func (v *Value) At(keys ...string) *Value {
	for _, key := range keys {
		v = v.Get(key)
	}
	return v
}

// Children returns an array's items or an object's members, which the caller must not change.
func (v *Value) Children() []Value {
	if v == nil {
		return nil
	}
	return v.children
}

// All ranges over an array's items or an object's members: for i, item := range v.All.
func (v *Value) All(yield func(int, *Value) bool) {
	children := v.Children()
	for i := range children {
		if !yield(i, &children[i]) {
			return
		}
	}
}

// Len counts an array's items or an object's members.
func (v *Value) Len() int { return len(v.Children()) }

// Text returns a string's content, or "" for any other kind. It shares memory with the whole document.
func (v *Value) Text() string {
	if v.Kind() != String {
		return ""
	}
	return v.text
}

// IsTrue reports whether the value is the boolean true.
func (v *Value) IsTrue() bool { return v.Kind() == Bool && v.text[0] == 't' }

// Int returns a number that is written as an integer and fits 64 bits.
func (v *Value) Int() (int64, bool) {
	if v.Kind() != Number {
		return 0, false
	}
	n, err := strconv.ParseInt(v.text, 10, 64)
	return n, err == nil
}

// JSON returns the value as JSON text.
func (v *Value) JSON() string {
	switch v.Kind() {
	case Null:
		return "null"
	case String:
		quoted, _ := json.Marshal(v.text) // A string always marshals.
		return string(quoted)
	}
	return v.text
}

// Interface returns the value in the form of an unstructured Kubernetes object.
func (v *Value) Interface() any {
	switch v.Kind() {
	case Bool:
		return v.IsTrue()
	case Number:
		if n, ok := v.Int(); ok {
			return n
		}
		f, _ := strconv.ParseFloat(v.text, 64) // The parser checked the range.
		return f
	case String:
		return v.text
	case Array:
		items := make([]any, v.Len())
		for i, item := range v.All {
			items[i] = item.Interface()
		}
		return items
	case Object:
		members := make(map[string]any, v.Len())
		for _, member := range v.All {
			members[member.key] = member.Interface()
		}
		return members
	}
	return nil
}

// With returns a copy of an object in which an existing member is a string. The copy has no JSON text of its own.
func (v *Value) With(key, text string) *Value {
	changed := *v
	changed.children = slices.Clone(v.children)
	*changed.Get(key) = Value{key: key, kind: String, text: text}
	return &changed
}

// NewArray joins values, which must outlive it, into an array.
func NewArray(items []*Value) *Value {
	array := &Value{kind: Array, children: make([]Value, len(items))}
	texts := make([]string, len(items))
	for i, item := range items {
		array.children[i], texts[i] = *item, item.JSON()
	}
	array.text = "[" + strings.Join(texts, ",") + "]"
	return array
}
