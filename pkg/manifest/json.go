package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
)

var looksLikeJSON = regexp.MustCompile(`^[\s\[]*\{\s*"`)

// splitJSON returns the values of a section that is JSON or JSON Lines, and nothing for one that is not.
func (s section) splitJSON() ([]section, *Problem) {
	if !looksLikeJSON.Match(s.text[:min(len(s.text), 1024)]) {
		return nil, nil
	}
	var values []section
	decoder := json.NewDecoder(bytes.NewReader(s.text))
	start, line := 0, s.line
	for {
		err := decoder.Decode(&skipped{})
		if errors.Is(err, io.EOF) {
			return values, nil
		}
		if err != nil {
			return nil, s.jsonProblem(start)
		}
		end := int(decoder.InputOffset())
		values = append(values, section{s.file, line, s.text[start:end], true})
		start, line = end, line+countLines(s.text[start:end])
	}
}

// skipped accepts any valid JSON without copying it.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// jsonProblem locates the error in the value at start. A Decoder's own offsets are not relative to its input.
func (s section) jsonProblem(start int) *Problem {
	syntax := &json.SyntaxError{}
	errors.As(json.Unmarshal(s.text[start:], &skipped{}), &syntax)
	before := s.text[:start+max(int(syntax.Offset)-1, 0)]
	return &Problem{File: s.file, Line: s.line + countLines(before), Message: "invalid JSON: " + syntax.Error()}
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }

// jsonParser builds nodes from JSON that encoding/json has found valid. It exists to give every value its line.
type jsonParser struct {
	*parser
	rest string
	line int
}

// next skips white space and punctuation, and returns the first byte of the next token.
func (p *jsonParser) next() byte {
	for ; ; p.rest = p.rest[1:] {
		switch c := p.rest[0]; c {
		case '\n':
			p.line++
		case ' ', '\t', '\r', ',', ':':
		default:
			return c
		}
	}
}

func (p *jsonParser) value() *Node {
	c := p.next()
	n := &Node{Line: p.line}
	switch c {
	case '{':
		p.mapping(n)
	case '[':
		p.list(n)
	case '"':
		n.Kind, n.Text = String, p.quoted()
	default:
		p.word(n)
	}
	return n
}

// more reports whether the open list or mapping goes on, and otherwise passes its end.
func (p *jsonParser) more() bool {
	if p.tooDeep(len(p.at), p.line) {
		return false
	}
	if c := p.next(); c != '}' && c != ']' {
		return true
	}
	p.rest = p.rest[1:]
	return false
}

func (p *jsonParser) mapping(n *Node) {
	n.Kind = Map
	for p.rest = p.rest[1:]; p.more(); {
		line, key := p.line, p.quoted()
		p.at.enterKey(key)
		value := p.value()
		p.at.leave()
		value.Line = line
		n.Fields = append(n.Fields, Field{key, key, value})
	}
	n.Fields = p.dropDuplicates(n.Fields)
}

func (p *jsonParser) list(n *Node) {
	n.Kind = List
	for p.rest = p.rest[1:]; p.more(); {
		p.at.enterIndex(len(n.Items))
		n.Items = append(n.Items, p.value())
		p.at.leave()
	}
}

func (p *jsonParser) quoted() string {
	end, escaped := 1, false
	for ; p.rest[end] != '"'; end++ {
		if p.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	token := p.rest[:end+1]
	p.rest = p.rest[end+1:]
	if !escaped {
		return token[1:end]
	}
	var text string
	_ = json.Unmarshal([]byte(token), &text)
	return text
}

// word reads null, a boolean or a number.
func (p *jsonParser) word(n *Node) {
	end := strings.IndexAny(p.rest, ",}] \t\r\n")
	if end < 0 {
		end = len(p.rest)
	}
	n.Text, p.rest = p.rest[:end], p.rest[end:]
	if resolve(n); n.Kind == String {
		p.report(n.Line, "the number %.40s is out of range", n.Text)
	}
}
