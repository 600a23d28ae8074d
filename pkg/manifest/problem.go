package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Problem is something wrong at a place in a file.
type Problem struct {
	File    string
	Line    int    // zero for the file as a whole
	Field   string // empty for the document as a whole
	Message string
}

// String has the form FILE:LINE: FIELD: MESSAGE, which editors and CI systems link to the line.
func (p Problem) String() string {
	place := p.File
	if p.Line > 0 {
		place = fmt.Sprintf("%s:%d", p.File, p.Line)
	}
	return strings.Join(slices.DeleteFunc([]string{place, p.Field, p.Message}, func(s string) bool { return s == "" }), ": ")
}

// Problems is an error that lists everything wrong with some files.
type Problems []Problem

const maxShownProblems = 100

func (ps Problems) Error() string {
	if len(ps) == 1 {
		return ps[0].String()
	}
	lines := []string{fmt.Sprintf("%d problems:", len(ps))}
	for _, p := range ps[:min(len(ps), maxShownProblems)] {
		lines = append(lines, p.String())
	}
	if len(ps) > maxShownProblems {
		lines = append(lines, fmt.Sprintf("and %d more", len(ps)-maxShownProblems))
	}
	return strings.Join(lines, "\n")
}

// Err returns the problems ordered by file and line, or nil for none.
func (ps Problems) Err() error {
	if len(ps) == 0 {
		return nil
	}
	slices.SortStableFunc(ps, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return slices.Compact(ps)
}

// Suggest returns the candidate that word most likely misspells, or nothing when none is near.
func Suggest(word string, candidates []string) string {
	best, bestDistance := "", min(len(word)/4+1, 3)+1
	for _, candidate := range candidates {
		if len(word) > 2*len(candidate) {
			continue
		}
		if d := editDistance(strings.ToLower(word), strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// editDistance counts the insertions, deletions and replacements that turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// UnknownField words the refusal of a field that is not among the known ones.
func UnknownField(name string, known []string) string {
	if meant := Suggest(name, known); meant != "" {
		return fmt.Sprintf("unknown field; did you mean %q?", meant)
	}
	if len(known) > 12 {
		return "unknown field; check its spelling and indentation"
	}
	return "unknown field; the fields here are " + strings.Join(known, ", ")
}

// Mismatch words the refusal of a value of the wrong kind.
func Mismatch(got *Node, want Kind) string {
	switch {
	case want == String && got.IsScalar():
		return fmt.Sprintf("must be text, but unquoted %s is %s; write %q", got.Text, got.Kind, got.Text)
	case want == String && got.Kind == Null:
		return `has no value; give one, or write "" for empty text`
	case want == List && got.IsScalar():
		return fmt.Sprintf("must be a list; write [%.40s]", got.Text)
	case want == List && got.Kind == Map:
		return "must be a list; start each item with a dash"
	case got.IsScalar():
		return fmt.Sprintf("must be %s, not %s (%.40q)", want, got.Kind, got.Text)
	}
	return fmt.Sprintf("must be %s, not %s", want, got.Kind)
}
