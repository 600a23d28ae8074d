package manifest

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

func (p *parser) parseYAML() []*Node {
	var roots []*Node
	decoder := yaml.NewDecoder(bytes.NewReader(p.text))
	for !p.abandoned {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			p.syntaxError(err)
		}
		for _, content := range document.Content {
			roots = append(roots, (&yamlConverter{parser: p}).convert(content, 0))
		}
	}
	return roots
}

func (p *parser) syntaxError(err error) {
	if _, problem := p.splitJSON(); problem != nil {
		p.abandon(problem.Line, "%s", problem.Message)
		return
	}
	located := &yaml.LoadError{Message: err.Error()}
	errors.As(err, &located)
	line, message := located.Mark.Line, located.Message
	// These two are noticed only where the thing that was left open should have ended.
	if strings.Contains(message, "expected ':'") || line > countLines(p.text) {
		line = located.ContextMark.Line
	}
	if located.Stage == yaml.ReaderStage {
		line = 1 + countLines(p.text[:min(located.Mark.Index, len(p.text))])
	}
	line = max(min(line, countLines(p.text)), 1)
	p.abandon(p.line+line-1, "invalid YAML: %s%s", message, syntaxAdvice(p.text, line, message))
}

var commentedJSON = regexp.MustCompile(`(?m)^\s*//`)

func syntaxAdvice(text []byte, line int, message string) string {
	lines := bytes.SplitN(text, []byte("\n"), line+1)
	source := string(lines[min(line, len(lines))-1])
	switch {
	case strings.HasPrefix(strings.TrimLeft(source, " "), "\t"):
		return "; indent with spaces, not tabs"
	case strings.HasPrefix(source, "```"):
		return "; remove the Markdown fence"
	case bytes.Contains(bytes.Join(lines[:len(lines)-1], nil), []byte("\u00a0")):
		return "; look for a non-breaking space on or above this line"
	case commentedJSON.Match(text):
		return "; JSON has no comments"
	case strings.Contains(source, "{{"):
		return "; if this is a template, render it first"
	case strings.Contains(source, ": !"):
		return "; quote a value that starts with !"
	case strings.Contains(message, "mapping values"):
		return "; check the indentation, and quote a value that holds ': '"
	case strings.Contains(message, "anchor") || strings.Contains(message, "alphabetic"):
		return "; quote a value that starts with * or &"
	}
	return ""
}

// yamlConverter expands aliases and merge keys, and gives scalars the types that kubectl gives them.
type yamlConverter struct {
	*parser
	// alias is the outermost alias being expanded, or nil.
	alias *yaml.Node
}

// nodeCost stands for the memory of a node beside its text.
const nodeCost = 16

func (c *yamlConverter) convert(y *yaml.Node, depth int) *Node {
	n := &Node{Line: c.line + y.Line - 1}
	if c.alias != nil && c.aliasBudget.Add(-int64(nodeCost+len(y.Value))) < 0 {
		c.abandon(c.line+c.alias.Line-1, "the alias *%s expands past the limit; repeat less through aliases", c.alias.Value)
	}
	if c.abandoned {
		return n
	}
	// YAML would drop the tag, and with it the negation of `! has(object.x)`.
	if strings.HasPrefix(y.Tag, "!") && !strings.HasPrefix(y.Tag, "!!") {
		c.report(n.Line, "%s is read as a YAML tag; quote a value that starts with !", y.Tag)
	}
	switch y.Kind {
	case yaml.AliasNode:
		outer, line := c.alias, n.Line
		if outer == nil {
			c.alias = y
		}
		n = c.convert(y.Alias, depth)
		c.alias, n.Line = outer, line
	case yaml.SequenceNode:
		if n.Kind = List; !c.tooDeep(depth, n.Line) {
			n.Items = c.list(y, depth+1)
		}
	case yaml.MappingNode:
		if n.Kind = Map; !c.tooDeep(depth, n.Line) {
			n.Fields = c.mapping(y, depth+1)
		}
	default:
		c.scalar(y, n)
	}
	return n
}

func (c *yamlConverter) list(y *yaml.Node, depth int) []*Node {
	items := make([]*Node, len(y.Content))
	for i, item := range y.Content {
		c.at.enterIndex(i)
		items[i] = c.convert(item, depth)
		c.at.leave()
	}
	return items
}

func (c *yamlConverter) mapping(y *yaml.Node, depth int) []Field {
	fields := make([]Field, 0, len(y.Content)/2)
	var merges []merge
	for pair := range slices.Chunk(y.Content, 2) {
		if pair[0].Value == "<<" && pair[0].Style == 0 {
			merges = append(merges, merge{c.convert(pair[1], depth), len(fields)})
			continue
		}
		key := c.convert(pair[0], depth)
		if !key.IsScalar() {
			c.report(key.Line, "a key must be text, not %s; if this is a template, render it first", key.Kind)
			continue
		}
		c.at.enterKey(key.Text)
		f := Field{key.Text, key.Text, c.convert(pair[1], depth)}
		c.at.leave()
		if f.Value.Line = key.Line; key.Kind != String {
			f.Name = key.Literal
		}
		fields = append(fields, f)
	}
	fields = c.dropDuplicates(fields)
	if len(merges) > 0 {
		fields = c.applyMerges(fields, merges)
	}
	return fields
}

// merge is the value of a << key, and the number of fields that were written before it.
type merge struct {
	value *Node
	after int
}

// applyMerges adds the merged fields that the mapping lacks. Where a key comes before the << that repeats it,
// YAML keeps the first value and kubectl the second, so that is refused.
func (c *yamlConverter) applyMerges(fields []Field, merges []merge) []Field {
	if len(merges) > 1 {
		c.report(merges[1].value.Line, "duplicate key <<; merge several mappings as <<: [*a, *b]")
	}
	m, index := merges[0], make(map[string]int, len(fields))
	for i, f := range fields {
		index[f.Name] = i
	}
	sources := []*Node{m.value}
	if m.value.Kind == List {
		sources = m.value.Items
	}
	for _, source := range sources {
		if source.Kind != Map {
			c.report(source.Line, "<< merges mappings, not %s", source.Kind)
		}
		for _, f := range source.Fields {
			if i, present := index[f.Name]; !present {
				index[f.Name] = len(fields)
				fields = append(fields, f)
			} else if i < m.after && !bytes.Equal(fields[i].Value.JSON(), f.Value.JSON()) {
				c.report(source.Line, "<< comes after %q and sets it too, which tools read differently; move << above it", f.Text)
			}
		}
	}
	return fields
}

func (c *yamlConverter) scalar(y *yaml.Node, n *Node) {
	n.Kind, n.Text = String, y.Value
	tagged := y.Style&yaml.TaggedStyle != 0
	switch {
	case tagged && y.Tag == "!!binary":
		if err := y.Decode(&n.Text); err != nil {
			c.report(n.Line, "invalid !!binary value")
		}
	case y.Style == 0 || tagged && slices.Contains([]string{"!!null", "!!bool", "!!int", "!!float"}, y.Tag):
		resolve(n)
		if n.Kind == String && y.Tag == "!!float" && strings.ContainsAny(n.Text, "nN") {
			c.report(n.Line, "JSON has no number %s; quote it if it is text", n.Text)
		}
	}
}

// resolve types an unquoted scalar by the rules of YAML 1.1, which kubectl follows (sigs.k8s.io/yaml).
// Dates stay text.
func resolve(n *Node) {
	switch n.Text {
	case "", "~", "null", "Null", "NULL":
		n.Kind = Null
	case "true", "True", "TRUE", "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
		n.Kind, n.Literal = Bool, "true"
	case "false", "False", "FALSE", "n", "N", "no", "No", "NO", "off", "Off", "OFF":
		n.Kind, n.Literal = Bool, "false"
	default:
		n.Kind = String
		if literal, ok := numberLiteral(n.Text); ok {
			n.Kind, n.Literal = Number, literal
		}
	}
}
