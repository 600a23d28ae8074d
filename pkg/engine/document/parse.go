package document

import (
	"encoding/json"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// MaxDepth is the nesting that Kubernetes' own decoder accepts.
	MaxDepth = 10000
	// MaxValues bounds the memory of an index, which a dense text could otherwise drive to 32 times its own size.
	MaxValues = 1000000

	// keptValues is the room that a Parser keeps between documents.
	keptValues = 4096
)

// Parser reuses its memory from one document to the next. The zero value is ready.
type Parser struct {
	text string
	// open holds the values of the containers that are still being read; arena those of the finished ones.
	open, arena []Value
	values      int
	err         error
}

// Parse indexes a text for good.
func Parse(text string) (*Value, error) {
	parser := Parser{arena: make([]Value, 0, 1)}
	return parser.parse(text)
}

// Parse indexes a text. The result is valid until the next call of Parse or Reset.
func (p *Parser) Parse(text string) (*Value, error) {
	if want := min(max(len(text)/8, p.values), keptValues); cap(p.arena) < want {
		p.arena = make([]Value, 0, min(2*want, keptValues))
	}
	return p.parse(text)
}

// Reset lets go of a large document.
func (p *Parser) Reset() {
	if len(p.text) > 16*keptValues {
		*p = Parser{}
	}
}

func (p *Parser) parse(text string) (*Value, error) {
	p.text, p.open, p.arena, p.values, p.err = text, p.open[:0], p.arena[:0], 0, nil
	end := p.value("", 0, 0)
	if end >= 0 {
		if end = skipSpace(text, end); end < len(text) {
			p.fail(end, "text after the value")
		}
	}
	if p.err != nil {
		return nil, p.err
	}
	return &p.close(0)[0], nil
}

// fail records an error, and returns the negative position by which every method reports one.
func (p *Parser) fail(at int, problem string) int {
	if at >= len(p.text) {
		problem = "the text ends early"
	}
	p.err = fmt.Errorf("invalid JSON at byte %d: %s", at, problem)
	return -1
}

// value appends the value at or after position i to p.open, and returns the position after it.
func (p *Parser) value(key string, i, depth int) int {
	s := p.text
	if i = skipSpace(s, i); i >= len(s) {
		return p.fail(i, "")
	}
	if p.values++; p.values > MaxValues {
		p.err = fmt.Errorf("the document holds more than %d values", MaxValues)
		return -1
	}
	var (
		text     string
		children []Value
		kind     Kind
		end      int
	)
	switch s[i] {
	case '"':
		kind = String
		text, end = p.string(i)
	case '{':
		kind = Object
		children, end = p.object(i, depth+1)
	case '[':
		kind = Array
		children, end = p.array(i, depth+1)
	case 't':
		kind, end = Bool, p.word(i, "true")
	case 'f':
		kind, end = Bool, p.word(i, "false")
	case 'n':
		kind, end = Null, p.word(i, "null")
	default:
		kind, end = Number, p.number(i)
	}
	if end < 0 {
		return end
	}
	if kind != String {
		text = s[i:end]
	}
	if len(p.open) == cap(p.open) {
		p.open = slices.Grow(p.open, max(len(p.open), 16))
	}
	p.open = p.open[:len(p.open)+1]
	v := &p.open[len(p.open)-1]
	v.key, v.text, v.children, v.kind = key, text, children, kind
	return end
}

func (p *Parser) array(i, depth int) ([]Value, int) {
	if depth > MaxDepth {
		return nil, p.fail(i, "nested too deeply")
	}
	s, first := p.text, len(p.open)
	if i = skipSpace(s, i+1); at(s, i) == ']' {
		return nil, i + 1
	}
	for ; ; i++ {
		if i = p.value("", i, depth); i < 0 {
			return nil, i
		}
		switch i = skipSpace(s, i); at(s, i) {
		case ',':
		case ']':
			return p.close(first), i + 1
		default:
			return nil, p.fail(i, "expected , or ]")
		}
	}
}

func (p *Parser) object(i, depth int) ([]Value, int) {
	if depth > MaxDepth {
		return nil, p.fail(i, "nested too deeply")
	}
	s, first := p.text, len(p.open)
	if i = skipSpace(s, i+1); at(s, i) == '}' {
		return nil, i + 1
	}
	for ; ; i = skipSpace(s, i+1) {
		if at(s, i) != '"' {
			return nil, p.fail(i, "expected a key")
		}
		var key string
		if key, i = p.string(i); i < 0 {
			return nil, i
		}
		if i = skipSpace(s, i); at(s, i) != ':' {
			return nil, p.fail(i, "expected :")
		}
		if i = p.value(key, i+1, depth); i < 0 {
			return nil, i
		}
		switch i = skipSpace(s, i); at(s, i) {
		case ',':
		case '}':
			return distinct(p.close(first)), i + 1
		default:
			return nil, p.fail(i, "expected , or }")
		}
	}
}

// close moves a finished container's values to where they stay.
func (p *Parser) close(first int) []Value {
	values, used := p.open[first:], len(p.arena)
	p.open = p.open[:first]
	if len(values) > cap(p.arena)-used {
		return slices.Clone(values)
	}
	p.arena = append(p.arena, values...)
	return p.arena[used:len(p.arena):len(p.arena)]
}

// distinct keeps the last of the members with one key.
func distinct(members []Value) []Value {
	if len(members) <= sortedAbove && !repeatsKey(members) {
		return members
	}
	slices.Reverse(members)
	slices.SortStableFunc(members, func(a, b Value) int { return strings.Compare(a.key, b.key) })
	return slices.CompactFunc(members, func(a, b Value) bool { return a.key == b.key })
}

func repeatsKey(members []Value) bool {
	// Kubernetes writes most keys in order or of different lengths, so few comparisons read the text.
	for i := 1; i < len(members); i++ {
		for j := range i {
			if members[i].key == members[j].key {
				return true
			}
		}
	}
	return false
}

// string reads the string whose opening quote is at position i.
func (p *Parser) string(i int) (string, int) {
	s, end := p.text, i+1
	// Eight bytes at a time, up to the first quote, backslash, control character or byte outside ASCII.
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; end+8 <= len(s); end += 8 {
		b := s[end : end+8]
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		special := (word | (word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)) & highs
		if special != 0 {
			if end += bits.TrailingZeros64(special) / 8; s[end] == '"' {
				return s[i+1 : end], end + 1
			}
			break
		}
	}
	return p.unusualString(i, end)
}

// unusualString reads on from position end, and leaves all but the commonest escapes to encoding/json.
func (p *Parser) unusualString(i, end int) (string, int) {
	s, escaped, common := p.text, false, true
	for ; at(s, end) != '"'; end++ {
		switch c := at(s, end); {
		case c < ' ':
			return "", p.fail(end, "control character in a string")
		case c == '\\':
			end++
			escaped, common = true, common && strings.IndexByte(`"\nrt`, at(s, end)) >= 0
		}
	}
	end++
	if common && utf8.ValidString(s[i:end]) {
		if !escaped {
			return s[i+1 : end-1], end
		}
		// These escapes mean the same in Go, whose decoder is several times faster.
		text, _ := strconv.Unquote(s[i:end])
		return text, end
	}
	var text string
	if err := json.Unmarshal([]byte(s[i:end]), &text); err != nil {
		return "", p.fail(i, err.Error())
	}
	return text, end
}

func (p *Parser) word(i int, word string) int {
	if !strings.HasPrefix(p.text[i:], word) {
		return p.fail(i, "expected "+word)
	}
	return i + len(word)
}

func (p *Parser) number(i int) int {
	s, end := p.text, i
	for at(s, end)-'0' <= 9 {
		end++
	}
	digits := end - i
	for strings.IndexByte("0123456789+-.eE", at(s, end)) >= 0 {
		end++
	}
	if digits == end-i && (digits == 1 || digits > 1 && digits < 19 && s[i] != '0') {
		return end
	}
	if _, err := strconv.ParseFloat(s[i:end], 64); err != nil || !json.Valid([]byte(s[i:end])) {
		return p.fail(i, "expected a value")
	}
	return end
}

// at returns the byte at position i, or 0 past the end.
func at(s string, i int) byte {
	if uint(i) < uint(len(s)) {
		return s[i]
	}
	return 0
}

func skipSpace(s string, i int) int {
	for i < len(s) && s[i] <= ' ' && (s[i] == ' ' || s[i] == '\n' || s[i] == '\t' || s[i] == '\r') {
		i++
	}
	return i
}
