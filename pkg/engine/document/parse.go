package document

import (
	"bytes"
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

	commonEscapes = `"\nrt`

	// keptBytes is the largest document whose index a Parser keeps for the next.
	keptBytes = 64 << 10
	// chunkValues is where a level stops doubling.
	chunkValues = 4096
)

// Parser reuses its memory from one document to the next. The zero value is ready.
type Parser struct {
	text string
	// levels holds the values by depth, so that a container's own lie side by side as they are read.
	levels    []level
	values    int
	unescaped strings.Builder
	err       error
}

// level holds the latest values at one depth. Those from open on belong to the container that is being read.
type level struct {
	values []Value
	open   int
}

// grow takes only the open container along. Closed ones point into the old array, so copying would keep them twice.
func (l *level) grow() {
	open := l.values[l.open:]
	size := max(2*len(open), min(2*len(l.values), chunkValues), 4)
	l.values, l.open = append(make([]Value, 0, size), open...), 0
}

func (l *level) close() []Value { return slices.Clip(l.values[l.open:]) }

// MostValues bounds the values that parsing a text would index, at a small part of the cost.
func MostValues(text []byte) int {
	return min(1+bytes.Count(text, []byte(","))+bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")), MaxValues)
}

// Parse indexes a text for good.
func Parse(text string) (*Value, error) { return new(Parser).Parse(text) }

// Parse indexes a text. The result is valid until the next call of Parse or Reset.
func (p *Parser) Parse(text string) (*Value, error) {
	for depth := range p.levels {
		p.levels[depth].values = p.levels[depth].values[:0]
	}
	p.text, p.values, p.err = text, 0, nil
	p.unescaped.Reset()
	p.enter(0)
	end := p.value("", 0, 0)
	if end >= 0 {
		if end = skipSpace(text, end); end < len(text) {
			p.fail(end, "text after the value")
		}
	}
	if p.err != nil {
		return nil, p.err
	}
	return &p.levels[0].values[0], nil
}

// Reset lets go of a large document.
func (p *Parser) Reset() {
	if p.unescaped.Reset(); len(p.text) > keptBytes {
		*p = Parser{}
	}
}

// enter opens a container whose values are at a depth.
func (p *Parser) enter(depth int) {
	if depth == len(p.levels) {
		p.levels = append(p.levels, level{})
	}
	p.levels[depth].open = len(p.levels[depth].values)
}

// fail records an error, and returns the negative position by which every method reports one.
func (p *Parser) fail(at int, problem string) int {
	if at >= len(p.text) {
		problem = "the text ends early"
	}
	p.err = fmt.Errorf("invalid JSON at byte %d: %s", at, problem)
	return -1
}

// value appends the value at or after position i to its level, and returns the position after it.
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
	l := &p.levels[depth]
	if len(l.values) == cap(l.values) {
		l.grow()
	}
	n := len(l.values)
	l.values = l.values[:n+1]
	v := &l.values[n]
	v.key, v.text, v.children, v.kind = key, text, children, kind
	return end
}

func (p *Parser) array(i, depth int) ([]Value, int) {
	if depth > MaxDepth {
		return nil, p.fail(i, "nested too deeply")
	}
	s := p.text
	p.enter(depth)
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
			return p.levels[depth].close(), i + 1
		default:
			return nil, p.fail(i, "expected , or ]")
		}
	}
}

func (p *Parser) object(i, depth int) ([]Value, int) {
	if depth > MaxDepth {
		return nil, p.fail(i, "nested too deeply")
	}
	s := p.text
	p.enter(depth)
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
			return distinct(p.levels[depth].close()), i + 1
		default:
			return nil, p.fail(i, "expected , or }")
		}
	}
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
	// A bit for each length and last byte spares most comparisons.
	var seen uint64
	for i := range members {
		key := members[i].key
		bit := uint64(1) << ((uint(len(key))*5 + uint(at(key, len(key)-1))) % 64)
		if seen&bit != 0 && slices.ContainsFunc(members[:i], func(earlier Value) bool { return earlier.key == key }) {
			return true
		}
		seen |= bit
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
			escaped, common = true, common && (at(s, end) == '"' || strings.IndexByte(commonEscapes, at(s, end)) >= 0)
		}
	}
	end++
	if common && utf8.ValidString(s[i:end]) {
		if !escaped {
			return s[i+1 : end-1], end
		}
		return p.unescape(s[i+1 : end-1]), end
	}
	var text string
	if err := json.Unmarshal([]byte(s[i:end]), &text); err != nil {
		return "", p.fail(i, err.Error())
	}
	return text, end
}

// unescape decodes the common escapes, of which the keys of managedFields are full, into one shared buffer.
func (p *Parser) unescape(text string) string {
	if p.unescaped.Cap()-p.unescaped.Len() < len(text) {
		p.unescaped.Reset()
		p.unescaped.Grow(max(len(text), 512))
	}
	start := p.unescaped.Len()
	plain := 0
	for i := 0; i < len(text); i++ {
		if text[i] != '\\' {
			continue
		}
		p.unescaped.WriteString(text[plain:i])
		i++
		if plain = i; text[i] != '"' {
			p.unescaped.WriteByte("\"\\\n\r\t"[strings.IndexByte(commonEscapes, text[i])])
			plain++
		}
	}
	p.unescaped.WriteString(text[plain:])
	return p.unescaped.String()[start:]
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
	for at(s, end) != ',' && strings.IndexByte("0123456789+-.eE", at(s, end)) >= 0 {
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
