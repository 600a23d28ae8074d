package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
)

// MaxNesting limits how deep lists and mappings go.
const MaxNesting = 100

// section is a part of a file that can be parsed by itself: the text between two separators, or one JSON value.
type section struct {
	file   string
	line   int
	text   []byte
	isJSON bool // text is known to be one valid JSON value
}

// A separator has nothing after it but a comment. The YAML parser deals with the rarer `--- {a: 1}`.
var separator = regexp.MustCompile(`^(---([ \t]+(#[^\r]*)?)?|%YAML 1\.\d[ \t]*)\r?\n$`)

// split cuts a file into sections as kubectl does, so that one syntax error does not hide the next.
// The text ends with a line break.
func split(file string, text []byte) []section {
	var sections []section
	start, startLine, offset, line := 0, 1, 0, 1
	add := func() {
		// Concatenated files carry a byte-order mark each.
		if body := bytes.TrimPrefix(text[start:offset], []byte("\ufeff")); len(bytes.TrimSpace(body)) > 0 {
			s := section{file: file, line: startLine, text: body}
			if values, problem := s.splitJSON(); problem == nil && len(values) > 0 {
				sections = append(sections, values...)
			} else {
				sections = append(sections, s)
			}
		}
	}
	for l := range bytes.Lines(text) {
		if (l[0] == '-' || l[0] == '%') && separator.Match(l) {
			add()
			start, startLine = offset+len(l), line+1
		}
		offset += len(l)
		line++
	}
	add()
	return sections
}

// parser turns one section into nodes.
type parser struct {
	section
	// aliasBudget is how many more bytes aliases may expand to, in all the sections of one reading.
	aliasBudget *atomic.Int64
	at          path
	problems    Problems
	// abandoned is set past a limit. The section then yields no documents.
	abandoned bool
}

func (p *parser) parse() []*Node {
	var roots []*Node
	if p.isJSON {
		roots = []*Node{(&jsonParser{parser: p, rest: string(p.text), line: p.line}).value()}
	} else {
		roots = p.parseYAML()
	}
	if p.abandoned {
		return nil
	}
	return roots
}

func (p *parser) report(line int, format string, args ...any) {
	if !p.abandoned {
		p.problems = append(p.problems, Problem{p.file, line, p.at.String(), fmt.Sprintf(format, args...)})
	}
}

func (p *parser) abandon(line int, format string, args ...any) {
	if !p.abandoned {
		p.problems = append(p.problems, Problem{File: p.file, Line: line, Message: fmt.Sprintf(format, args...)})
	}
	p.abandoned = true
}

// tooDeep abandons the section if a list or mapping at this depth would pass the limit.
func (p *parser) tooDeep(depth, line int) bool {
	if depth >= MaxNesting {
		p.abandon(line, "nesting is deeper than the limit of %d levels", MaxNesting)
	}
	return p.abandoned
}

// dropDuplicates reports and removes the fields whose key came before.
func (p *parser) dropDuplicates(fields []Field) []Field {
	first := make(map[string]int, len(fields))
	kept := fields[:0]
	for _, f := range fields {
		line := cmp.Or(first[f.Name], first[f.Text])
		if line == 0 {
			first[f.Name], first[f.Text] = f.Value.Line, f.Value.Line
			kept = append(kept, f)
			continue
		}
		advice := "remove one"
		if len(p.at) == 0 && (f.Name == "apiVersion" || f.Name == "kind") {
			advice = "is a line with --- missing between two documents?"
		}
		p.at.enterKey(f.Text)
		p.report(f.Value.Line, "duplicate key, first given on line %d; %s", line, advice)
		p.at.leave()
	}
	return kept
}

var decimal = regexp.MustCompile(`^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$`)

// numberLiteral returns the JSON that kubectl makes of a number, and false if text is none.
func numberLiteral(text string) (string, bool) {
	if text == "" || !strings.ContainsAny(text[:1], "0123456789+-.") {
		return "", false
	}
	if text[0] != '.' {
		text = strings.ReplaceAll(text, "_", "")
	}
	if i, err := strconv.ParseInt(text, 0, 64); err == nil {
		return strconv.FormatInt(i, 10), true
	}
	if u, err := strconv.ParseUint(text, 0, 64); err == nil {
		return strconv.FormatUint(u, 10), true
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || !decimal.MatchString(text) {
		return "", false
	}
	if f == 0 {
		return "0", true
	}
	literal, _ := json.Marshal(f)
	return string(literal), true
}
