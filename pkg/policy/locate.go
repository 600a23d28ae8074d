package policy

import (
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

var documentPath = regexp.MustCompile(`(?s)^documents\[(\d+)\]\.?(.*)$`)

// locate turns one of Validate's errors into a problem at the line that caused it.
func (s *source) locate(err *field.Error) manifest.Problem {
	if parts := documentPath.FindStringSubmatch(err.Field); parts != nil {
		if i, _ := strconv.Atoi(parts[1]); i < len(s.standard) {
			return s.standard[i].Problem(parts[2], "%s", describe(err))
		}
	}
	if s.head != nil {
		return s.head.Problem(err.Field, "%s", describe(err))
	}
	problem := manifest.Problem{File: s.standard[0].File, Message: describe(err)}
	switch required := err.Type == field.ErrorTypeRequired; {
	case err.Field == "metadata.name" && required:
		problem.Message = "with no FleetPolicy among the documents, give the policy's NAME on the command line"
	case err.Field == "metadata.name":
		problem.File, problem.Field = "", "NAME"
	case err.Field == "spec.clusters" && required:
		problem.Message = "with no FleetPolicy among the documents, choose clusters with --clusters SELECTOR or --all-clusters"
	}
	return problem
}

var quotedValue = regexp.MustCompile(`"([^"]*)"`)

// describe words an error without its field, which the problem carries.
func describe(err *field.Error) string {
	var value string
	if bad := reflect.ValueOf(err.BadValue); bad.Kind() == reflect.String { // It may be of a named type.
		value = bad.String()
	}
	if value != "" && err.Type == field.ErrorTypeNotSupported {
		var supported []string
		for _, match := range quotedValue.FindAllStringSubmatch(err.Detail, -1) {
			supported = append(supported, match[1])
		}
		if meant := manifest.Suggest(value, supported); meant != "" {
			return fmt.Sprintf("unsupported value %q; did you mean %q?", value, meant)
		}
	}
	if err.Type == field.ErrorTypeNotFound && err.Detail != "" {
		return fmt.Sprintf("%q: %s", value, err.Detail)
	}
	// The line shows a long expression better than a quoted copy does.
	if err.Type == field.ErrorTypeForbidden && err.Detail != "" || err.Type == field.ErrorTypeInvalid && len(value) > 60 {
		return err.Detail
	}
	body := err.ErrorBody()
	return strings.ToLower(body[:1]) + body[1:]
}

// explainedFields remembers where reading found problems, so that what follows from them is not reported too.
// A path maps to true where the problem is, and to false at the mapping around it.
type explainedFields map[string]bool

func (e explainedFields) add(prefix string, problems manifest.Problems) {
	for _, p := range problems {
		e[prefix+p.Field] = true
		if parent := parentPath(prefix + p.Field); !e[parent] {
			e[parent] = false
		}
	}
}

func (e explainedFields) covers(err *field.Error) bool {
	for path := err.Field; path != ""; path = parentPath(path) {
		if e[path] {
			return true
		}
	}
	// A misspelt key also leaves the right one missing.
	_, inside := e[err.Field]
	_, beside := e[parentPath(err.Field)]
	return err.Type == field.ErrorTypeRequired && (inside || beside)
}

func parentPath(path string) string { return path[:max(strings.LastIndexAny(path, ".["), 0)] }
