package engine

import (
	"slices"
	"strconv"
	"strings"

	"hookfleet.dev/hookfleet/pkg/engine/document"
	"hookfleet.dev/hookfleet/pkg/engine/expression"
)

const (
	maxShownFacts = 2
	// maxWeighedFacts bounds the search for those to show.
	maxWeighedFacts = 12
	maxShownBytes   = 100
)

// locator walks an object, and says where the wanted values are.
type locator struct {
	wanted func(*document.Value) bool
	// found returns whether to look further.
	found func(value *document.Value, path string) bool
	trail []position
}

// position is a member of an object if index is negative, and otherwise an item of a list.
type position struct {
	value *document.Value
	index int
}

// walk goes backwards, since the spec comes after the managed fields. It returns whether to look further.
func (l *locator) walk(v *document.Value) bool {
	if l.wanted(v) && !l.found(v, l.path()) {
		return false
	}
	children := v.Children()
	for i := len(children) - 1; i >= 0; i-- {
		at := position{&children[i], i}
		if v.Kind() == document.Object {
			at.index = -1
		}
		if l.trail = append(l.trail, at); !l.walk(at.value) {
			return false
		}
		l.trail = l.trail[:len(l.trail)-1]
	}
	return true
}

// path calls a list's item by its name if it has one, which also stays the same when others are added.
func (l *locator) path() string {
	path := make([]byte, 0, 128)
	for _, at := range l.trail {
		switch name := at.value.Get("name").Text(); {
		case at.index < 0:
			path = appendMember(path, at.value.Key())
		case name != "":
			path = append(appendQuoted(append(path, '['), name), ']')
		default:
			path = append(strconv.AppendInt(append(path, '['), int64(at.index), 10), ']')
		}
	}
	return string(path)
}

func appendMember(path []byte, key string) []byte {
	plain := key != "" && len(key) <= maxShownBytes && !strings.ContainsFunc(key, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9')
	})
	if !plain {
		return append(appendQuoted(append(path, '['), key), ']')
	}
	if len(path) > 0 {
		path = append(path, '.')
	}
	return append(path, key...)
}

func appendQuoted(to []byte, text string) []byte {
	// A name is at most 253 bytes, so only other text is cut.
	if limit := 253; len(text) > limit {
		text = text[:limit] + "..."
	}
	return strconv.AppendQuote(to, text)
}

// reason is a fact in a form that two versions of an object can share.
type reason struct {
	observation      expression.Observation
	path, key, value string
}

// identifyFacts returns the facts about an object. Those about other inputs are the same for all its versions.
func identifyFacts(object *document.Value, facts []expression.Fact) map[reason]bool {
	reasons, about := map[reason]bool{}, map[*document.Value][]expression.Fact{}
	for _, fact := range facts {
		if fact.Value == nil {
			reasons[reason{observation: fact.Observation, key: fact.Key}] = true
		} else {
			about[fact.Value] = append(about[fact.Value], fact)
		}
	}
	(&locator{
		wanted: func(v *document.Value) bool { return about[v] != nil },
		found: func(v *document.Value, path string) bool {
			for _, fact := range about[v] {
				r := reason{observation: fact.Observation, path: path, key: fact.Key}
				if fact.Observation == expression.Is {
					r.value = v.JSON()
				}
				reasons[r] = true
			}
			return true
		},
	}).walk(object)
	return reasons
}

// describeFacts names the fields that broke a validation, unless its message does.
func describeFacts(request *Request, facts []expression.Fact, message string) string {
	object := request.Object
	if object == nil {
		object = request.OldObject
	}
	facts = tellingFacts(object, facts)
	if len(facts) == 0 {
		return ""
	}
	type place struct {
		path            string
		located, inList bool
	}
	places, anyInList := make([]place, len(facts)), false
	l := &locator{trail: make([]position, 0, 16)}
	l.wanted = func(v *document.Value) bool {
		for i := range facts {
			if facts[i].Value == v {
				return true
			}
		}
		return false
	}
	l.found = func(v *document.Value, path string) bool {
		inList := slices.ContainsFunc(l.trail, func(at position) bool { return at.index >= 0 })
		for i := range facts {
			if facts[i].Value == v {
				places[i], anyInList = place{path, true, inList}, anyInList || inList
			}
		}
		return slices.ContainsFunc(places, func(at place) bool { return !at.located })
	}
	l.walk(object)

	// What is inside a list names the container, and so says more than what led there.
	var shown []string
	for i, fact := range facts {
		if at := places[i]; at.located && at.inList == anyInList && !mentions(message, fact, at.path) && len(shown) < maxShownFacts {
			shown = append(shown, describeFact(fact, at.path, request.Resource.Resource == "secrets"))
		}
	}
	return strings.Join(shown, "; ")
}

// tellingFacts returns the facts of the best rank, without repeats.
func tellingFacts(object *document.Value, facts []expression.Fact) (telling []expression.Fact) {
	kind, version, best := object.Get("kind"), object.Get("apiVersion"), 0
	for _, fact := range facts {
		if fact.Value == nil || fact.Value == kind || fact.Value == version {
			continue
		}
		if rank := rankOf(fact); rank > best {
			best, telling = rank, append(telling[:0], fact)
		} else if rank == best && len(telling) < maxWeighedFacts && !slices.Contains(telling, fact) {
			telling = append(telling, fact)
		}
	}
	return telling
}

// rankOf puts values and absences before mere presence, and names, which paths show anyway, between.
func rankOf(fact expression.Fact) int {
	switch {
	case fact.Observation == expression.Present && fact.Value.Key() == "":
		return 1
	case fact.Observation == expression.Is && fact.Value.Key() == "name":
		return 2
	case fact.Observation == expression.Present:
		return 3
	}
	return 4
}

// mentions reports whether a message names the field or its value, and the list item that it is in.
func mentions(message string, fact expression.Fact, path string) bool {
	if _, rest, inList := strings.Cut(path, `["`); inList {
		if name, _, _ := strings.Cut(rest, `"]`); !strings.Contains(message, name) {
			return false
		}
	}
	word := fact.Key
	if fact.Observation == expression.Is {
		word = fact.Value.Text()
	}
	return len(word) > 2 && strings.Contains(message, word)
}

func describeFact(fact expression.Fact, path string, secret bool) string {
	switch value := fact.Value; {
	case fact.Observation == expression.Absent:
		return string(appendMember([]byte(path), fact.Key)) + " is not set"
	case fact.Observation == expression.Present:
		return path + " is set"
	case fact.Observation == expression.Length:
		return path + " has length " + fact.Key
	case secret || fact.Observation == expression.Lacks || value.Kind() >= document.Array:
	case value.Kind() != document.String:
		return path + " is " + value.JSON()
	case safeToShow(path) && len(value.Text()) <= 2*maxShownBytes:
		return path + " is " + strconv.Quote(value.Text())
	}
	return "see " + path
}

// safeToShow lists the fields whose text may go into a denial, and so to the hub. Any other may hold a secret.
func safeToShow(path string) bool {
	for _, part := range []string{"metadata.labels", ".resources.", ".capabilities.", ".hostPath."} {
		if strings.Contains(path, part) {
			return true
		}
	}
	last := path[strings.LastIndexByte(path, '.')+1:]
	return slices.Contains([]string{"image", "name", "namespace", "kind", "type", "host", "protocol", "procMount", "mountPath"}, last) ||
		strings.HasSuffix(last, "Policy") || strings.HasSuffix(last, "ClassName") || last == "serviceAccountName"
}
