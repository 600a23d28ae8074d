package expression

import (
	"reflect"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// Closures pass values as `any`. nil is an error. Any other is one of cel-go's values or one of the forms below,
// which save allocations and which export converts before cel-go sees them.
type (
	// jsonText and jsonList are a string and an array of a document.
	jsonText document.Value
	jsonList document.Value
	// list is a list that an expression made.
	list struct{ items []any }
	// some is an optional that has a value.
	some struct{ value any }
)

func fromJSON(v *document.Value) any {
	switch v.Kind() {
	case document.String:
		return (*jsonText)(v)
	case document.Object:
		return (*jsonMap)(v)
	case document.Array:
		return (*jsonList)(v)
	case document.Bool:
		return types.Bool(v.IsTrue())
	case document.Number:
		if n, ok := v.Int(); ok {
			return types.Int(n)
		}
		return types.Double(v.Interface().(float64))
	}
	return types.NullValue
}

// jsonOf returns the part of a document that a string, list or map is, or nil.
func jsonOf(value any) *document.Value {
	switch v := value.(type) {
	case *jsonText:
		return (*document.Value)(v)
	case *jsonList:
		return (*document.Value)(v)
	case *jsonMap:
		return (*document.Value)(v)
	}
	return nil
}

func fromCEL(value ref.Val) any {
	if value == nil || types.IsError(value) {
		return nil
	}
	return value
}

func export(value any) ref.Val {
	switch v := value.(type) {
	case nil:
		return types.NoSuchOverloadErr()
	case *jsonText:
		return types.String((*document.Value)(v).Text())
	case *jsonList:
		return types.NewDynamicList(exporter{}, itemsOf(v))
	case *list:
		return types.NewDynamicList(exporter{}, v.items)
	case some:
		return types.OptionalOf(export(v.value))
	case ref.Val:
		return v
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

func exportJSON(v *document.Value) ref.Val { return export(fromJSON(v)) }

// exporter converts a list's items as cel-go reads them.
type exporter struct{}

func (exporter) NativeToValue(value any) ref.Val { return export(value) }

func textOf(value any) (string, bool) {
	switch v := value.(type) {
	case *jsonText:
		return (*document.Value)(v).Text(), true
	case types.String:
		return string(v), true
	}
	return "", false
}

// lengthOf returns the length of a list.
func lengthOf(value any) (int, bool) {
	switch v := value.(type) {
	case *jsonList:
		return (*document.Value)(v).Len(), true
	case *list:
		return len(v.items), true
	case traits.Lister:
		return int(v.Size().(types.Int)), true
	}
	return 0, false
}

// itemsOf returns a list's items, which the caller must not change.
func itemsOf(value any) []any {
	if l, ok := value.(*list); ok {
		return l.items
	}
	n, _ := lengthOf(value)
	return appendItems(make([]any, 0, n), value)
}

func appendItems(items []any, value any) []any {
	switch v := value.(type) {
	case *list:
		return append(items, v.items...)
	case *jsonList:
		for _, item := range (*document.Value)(v).All {
			items = append(items, fromJSON(item))
		}
	case traits.Lister:
		for i := range v.Size().(types.Int) {
			items = append(items, fromCEL(v.Get(i)))
		}
	}
	return items
}

// optionalOf returns an optional's value, which is nil if it has none.
func optionalOf(value any) (inner any, isOptional bool) {
	switch v := value.(type) {
	case some:
		return v.value, true
	case *types.Optional:
		if v.HasValue() {
			return v.GetValue(), true
		}
		return nil, true
	}
	return nil, false
}

// jsonMap is an object of a document, as a CEL map that converts only what is read.
type jsonMap document.Value

var (
	_ traits.Mapper = (*jsonMap)(nil)
	_ traits.Zeroer = (*jsonMap)(nil)
)

func (m *jsonMap) json() *document.Value { return (*document.Value)(m) }

func (m *jsonMap) Type() ref.Type    { return types.MapType }
func (m *jsonMap) Value() any        { return m.json().Interface() }
func (m *jsonMap) Size() ref.Val     { return types.Int(m.json().Len()) }
func (m *jsonMap) IsZeroValue() bool { return m.json().Len() == 0 }

func (m *jsonMap) ConvertToNative(t reflect.Type) (any, error) {
	return types.DefaultTypeAdapter.NativeToValue(m.Value()).ConvertToNative(t)
}

func (m *jsonMap) ConvertToType(t ref.Type) ref.Val {
	switch t {
	case types.MapType:
		return m
	case types.TypeType:
		return types.MapType
	}
	return types.NoSuchOverloadErr()
}

func (m *jsonMap) Find(key ref.Val) (ref.Val, bool) {
	if name, ok := key.(types.String); ok {
		if member := m.json().Get(string(name)); member != nil {
			return exportJSON(member), true
		}
	}
	return nil, false
}

func (m *jsonMap) Contains(key ref.Val) ref.Val {
	_, found := m.Find(key)
	return types.Bool(found)
}

func (m *jsonMap) Get(key ref.Val) ref.Val {
	if value, found := m.Find(key); found {
		return value
	}
	return types.NewErr("no such key: %v", key)
}

func (m *jsonMap) Iterator() traits.Iterator {
	keys := make([]string, m.json().Len())
	for i, member := range m.json().All {
		keys[i] = member.Key()
	}
	return types.NewStringList(types.DefaultTypeAdapter, keys).Iterator()
}

func (m *jsonMap) Equal(other ref.Val) ref.Val {
	if o, ok := other.(*jsonMap); ok && m.json().JSON() == o.json().JSON() {
		return types.True
	}
	o, ok := other.(traits.Mapper)
	if !ok || m.Size() != o.Size() {
		return types.False
	}
	for _, member := range m.json().All {
		value, found := o.Find(types.String(member.Key()))
		if !found || types.Equal(exportJSON(member), value) == types.False {
			return types.False
		}
	}
	return types.True
}
