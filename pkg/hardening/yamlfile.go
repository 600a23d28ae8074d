package hardening

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlFile is an installer's configuration, held as nodes so that an edit keeps the comments and the order.
type yamlFile struct{ documents []*yaml.Node }

func parseYAMLFile(text []byte) (*yamlFile, error) {
	f := &yamlFile{}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		document := &yaml.Node{}
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			return f, nil
		} else if err != nil {
			return nil, err
		}
		// Decoding refuses repeated keys, and aliases that would blow up.
		if err := document.Decode(new(map[string]any)); err != nil {
			return nil, err
		}
		f.documents = append(f.documents, withoutAliases(document))
	}
}

// withoutAliases copies a tree with aliases and merges written out, so that an edit changes one place only.
func withoutAliases(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	copied := *node
	copied.Anchor, copied.Content = "", nil
	for _, child := range node.Content {
		copied.Content = append(copied.Content, withoutAliases(child))
	}
	if merged := child(&copied, "<<"); merged != nil {
		removeKey(&copied, "<<")
		sources := []*yaml.Node{merged}
		if merged.Kind == yaml.SequenceNode {
			sources = merged.Content
		}
		for _, source := range sources {
			for pair := range slices.Chunk(source.Content, 2) {
				if child(&copied, pair[0].Value) == nil {
					copied.Content = append(copied.Content, pair...)
				}
			}
		}
	}
	return &copied
}

// ofKind returns the top mapping of each document of one of the kinds.
func (f *yamlFile) ofKind(kinds ...string) (found []*yaml.Node) {
	for _, document := range f.documents {
		if top := document.Content[0]; slices.Contains(kinds, textAt(top, "kind")) {
			found = append(found, top)
		}
	}
	return found
}

// first returns the first document of a kind, or nil.
func (f *yamlFile) first(kind string) *yaml.Node {
	if found := f.ofKind(kind); len(found) > 0 {
		return found[0]
	}
	return nil
}

// ensure returns the first document of a kind, adding it if there is none.
func (f *yamlFile) ensure(apiVersion, kind string) *yaml.Node {
	if found := f.first(kind); found != nil {
		return found
	}
	top := mapping("apiVersion", apiVersion, "kind", kind)
	f.documents = append(f.documents, &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{top}})
	return top
}

func (f *yamlFile) text() ([]byte, error) {
	if len(f.documents) == 0 {
		return nil, nil
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	for _, document := range f.documents {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}

func keyIndex(node *yaml.Node, key string) int {
	for i := 0; node != nil && node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		if node.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// child follows a path of keys joined by dots. It returns nil where that ends early.
func child(node *yaml.Node, path string) *yaml.Node {
	for key := range strings.SplitSeq(path, ".") {
		i := keyIndex(node, key)
		if i < 0 {
			return nil
		}
		node = node.Content[i+1]
	}
	return node
}

func decoded[T any](node *yaml.Node) (value T) {
	if node != nil {
		_ = node.Decode(&value) // What is not of the expected type counts as missing.
	}
	return value
}

func textAt(node *yaml.Node, path string) string { return textOf(decoded[any](child(node, path))) }

// put sets the value at a path, making the mappings on the way. A replaced value's comments stay.
func put(node *yaml.Node, path string, value *yaml.Node) *yaml.Node {
	key, rest, nested := strings.Cut(path, ".")
	if node.Kind != yaml.MappingNode {
		node.Kind, node.Tag, node.Value, node.Content = yaml.MappingNode, "", "", nil
	}
	if len(node.Content) == 0 {
		node.Style = 0 // An empty {} grows as a block.
	}
	i := keyIndex(node, key)
	if i < 0 {
		i, node.Content = len(node.Content), append(node.Content, scalar(key), &yaml.Node{})
	}
	old := node.Content[i+1]
	if nested {
		return put(old, rest, value)
	}
	value.HeadComment, value.LineComment, value.FootComment = old.HeadComment, old.LineComment, old.FootComment
	node.Content[i+1] = value
	return value
}

// appendTo adds an item to the list at a path, making the list if need be.
func appendTo(node *yaml.Node, path string, item *yaml.Node) {
	list := child(node, path)
	if list == nil || list.Kind != yaml.SequenceNode || len(list.Content) == 0 {
		list = put(node, path, &yaml.Node{Kind: yaml.SequenceNode})
	}
	list.Content = append(list.Content, item)
}

func removeKey(node *yaml.Node, path string) {
	if dot := strings.LastIndex(path, "."); dot >= 0 {
		node, path = child(node, path[:dot]), path[dot+1:]
	}
	if i := keyIndex(node, path); i >= 0 {
		node.Content = slices.Delete(node.Content, i, i+2)
	}
}

// scalar is a string, quoted wherever YAML 1.1 or 1.2 would read it as something else.
func scalar(text string) *yaml.Node { return encoded(text) }

func encoded(value any) *yaml.Node {
	node := &yaml.Node{}
	_ = node.Encode(value) // Plain strings, numbers, lists and maps always encode.
	return node
}

func mapping(keysAndValues ...string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for _, text := range keysAndValues {
		node.Content = append(node.Content, scalar(text))
	}
	return node
}

// typed writes a flag's text as the value of a field of some kind. An unknown kind is guessed from the text.
func typed(k, items kind, text string) *yaml.Node {
	switch canonical, ok := k.canonical(text); {
	case k == "":
		_, err := strconv.ParseFloat(text, 64)
		if err == nil || text == "true" || text == "false" {
			return &yaml.Node{Kind: yaml.ScalarNode, Value: text}
		}
	case ok && (k == kindBool || k == kindNumber):
		return &yaml.Node{Kind: yaml.ScalarNode, Value: canonical}
	case k == kindList && items == kindNumber:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range k.items(text) {
			list.Content = append(list.Content, typed(items, "", item))
		}
		return list
	case k == kindList:
		return encoded(k.items(text))
	case k == kindPairs:
		pairs := map[string]any{}
		for _, item := range k.items(text) {
			key, value, _ := strings.Cut(item, "=")
			if pairs[key] = value; items == kindBool {
				pairs[key] = value == "true"
			}
		}
		return encoded(pairs)
	}
	return scalar(text)
}

// namedValues edits a list of {name, value} items or, as kubeadm's v1beta3 has them, a map.
type namedValues struct {
	owner *yaml.Node
	path  string
	isMap bool
}

// all returns the names and values in order.
func (v namedValues) all() (pairs [][2]string) {
	node := child(v.owner, v.path)
	switch {
	case node == nil:
	case node.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			pairs = append(pairs, [2]string{pair[0].Value, pair[1].Value})
		}
	default:
		for _, item := range node.Content {
			pairs = append(pairs, [2]string{textAt(item, "name"), textAt(item, "value")})
		}
	}
	return pairs
}

func (v namedValues) has(name string) bool {
	return slices.ContainsFunc(v.all(), func(pair [2]string) bool { return pair[0] == name })
}

func (v namedValues) set(name, value string) {
	switch {
	case v.isMap:
		put(v.owner, v.path+"."+name, scalar(value))
	case v.has(name):
		list := child(v.owner, v.path)
		first := list.Content[slices.IndexFunc(list.Content, func(item *yaml.Node) bool { return textAt(item, "name") == name })]
		put(first, "value", scalar(value))
		list.Content = slices.DeleteFunc(list.Content, func(item *yaml.Node) bool { return item != first && textAt(item, "name") == name })
	default:
		appendTo(v.owner, v.path, mapping("name", name, "value", value))
	}
}

func (v namedValues) remove(name string) {
	if list := child(v.owner, v.path); list != nil && list.Kind == yaml.SequenceNode {
		list.Content = slices.DeleteFunc(list.Content, func(item *yaml.Node) bool { return textAt(item, "name") == name })
	} else {
		removeKey(list, name)
	}
}
