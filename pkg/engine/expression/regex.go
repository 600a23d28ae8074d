package expression

import (
	"regexp"
	"strings"
	"sync"

	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
)

const (
	// Patterns can come from the request, so the cache is bounded.
	maxCachedPatterns     = 128
	maxCachedPatternBytes = 1024

	// longText is where a counted repetition can make matching take seconds.
	longText = 1 << 14
)

// patternCache compiles each of a policy's regular expressions once.
type patternCache struct {
	mutex    sync.Mutex
	compiled map[string]*regexp.Regexp
}

// get returns nil for a pattern that does not compile.
func (c *patternCache) get(pattern string) *regexp.Regexp {
	c.mutex.Lock()
	compiled, found := c.compiled[pattern]
	c.mutex.Unlock()
	if found {
		return compiled
	}
	pattern = strings.Clone(pattern)
	compiled, _ = regexp.Compile(pattern)
	if len(pattern) <= maxCachedPatternBytes {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if c.compiled == nil || len(c.compiled) >= maxCachedPatterns {
			c.compiled = map[string]*regexp.Regexp{}
		}
		c.compiled[pattern] = compiled
	}
	return compiled
}

// planRegex plans matches, find and findAll, whose bindings compile their pattern at every call.
func (p *planner) planRegex(fn *function, args []plan, literal bool) plan {
	patterns := &p.unit.patterns
	var fixed *regexp.Regexp
	if pattern, ok := textOf(args[1].constant); ok {
		fixed = patterns.get(pattern)
		p.badConstant = p.badConstant || fixed == nil
	}
	return remembering(fn, args, func(f *Frame, operands ...any) any {
		text, isText := textOf(operands[0])
		if !isText && literal && operands[0] != nil {
			// cel-go's own shortcut for literal patterns also takes an optional string.
			text, isText = export(operands[0]).Value().(string)
		}
		pattern, isPattern := textOf(operands[1])
		limit, isLimit := types.Int(-1), true
		if len(operands) > 2 {
			limit, isLimit = operands[2].(types.Int)
		}
		if !isText || !isPattern || !isLimit {
			return nil
		}
		f.charge((1 + len(text)/bytesPerStep) * max(1, stepsFor(len(pattern), 4)))
		compiled := fixed
		if compiled == nil {
			if compiled = patterns.get(pattern); compiled == nil {
				return nil
			}
		}
		return f.search(fn.name, compiled, text, int(limit))
	})
}

func (f *Frame) search(function string, pattern *regexp.Regexp, text string, limit int) any {
	if len(text) > longText && strings.Contains(pattern.String(), "{") {
		// Only this form of search can be stopped. It tells whether the one below would end in time.
		pattern.MatchReader(&watchedReader{Reader: strings.NewReader(text), frame: f})
	}
	switch function {
	case overloads.Matches:
		if literal, complete := pattern.LiteralPrefix(); complete && literal == pattern.String() {
			return types.Bool(strings.Contains(text, literal))
		}
		return types.Bool(pattern.MatchString(text))
	case "find":
		return types.String(pattern.FindString(text))
	}
	found := pattern.FindAllString(text, limit)
	items := make([]any, len(found))
	for i, match := range found {
		items[i] = types.String(match)
	}
	return &list{items}
}

// watchedReader stops the evaluation that reads it when the deadline passes.
type watchedReader struct {
	*strings.Reader
	frame *Frame
	runes int
}

func (r *watchedReader) ReadRune() (rune, int, error) {
	if r.runes++; r.runes%1024 == 0 {
		r.frame.checkDeadline()
	}
	return r.Reader.ReadRune()
}
