package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/google/cel-go/common"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/parser"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

// shapes are the Go types that a value may have. None means that it is not known.
type shapes []reflect.Type

// unknownFields finds the fields that expressions read but that none of the matched kinds has. Reading one denies
// every request, and testing for one with has() quietly passes them all.
func unknownFields(d *manifest.Document, spec *manifest.Node, path string) (problems manifest.Problems) {
	object := matchedShapes(spec.Get("matchConstraints"))
	if object == nil {
		return nil
	}
	// Without macros, has() and the loops stay plain calls.
	syntax, _ := parser.NewParser(parser.EnableOptionalSyntax(true)) // The option is valid.
	names := map[string]shapes{"object": object, "oldObject": object}
	for _, list := range []string{"matchConditions", "variables", "validations"} {
		for i, item := range spec.ItemsAt(list) {
			parsed, errs := syntax.Parse(common.NewTextSource(item.TextAt("expression")))
			if len(errs.GetErrors()) > 0 {
				continue
			}
			var walk fieldWalk
			if found := walk.shapesOf(parsed.Expr(), names); list == "variables" {
				names["variables."+item.TextAt("name")] = found
			}
			for _, message := range walk.mistakes {
				problems = append(problems, d.Problem(fmt.Sprintf("%s.%s[%d].expression", path, list, i), "%s", message))
			}
		}
	}
	return problems
}

// matchedShapes knows the object only if every resource is built in, and every subresource carries the object itself.
func matchedShapes(match *manifest.Node) (all shapes) {
	for _, rule := range resourceRules(match) {
		for _, pattern := range rule.resources {
			name, sub, _ := strings.Cut(pattern, "/")
			served := rule.served(name)
			if rule.mayBeCustom() || len(served) == 0 || !slices.Contains([]string{"", "status", "ephemeralcontainers"}, sub) {
				return nil
			}
			for _, s := range served {
				all = all.with(s.Type)
			}
		}
	}
	return all
}

func (s shapes) with(t reflect.Type) shapes {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if slices.Contains(s, t) {
		return s
	}
	return append(slices.Clip(s), t)
}

// items returns the shapes of a list's items.
func (s shapes) items() (all shapes) {
	for _, t := range s {
		if t.Kind() != reflect.Slice {
			return nil
		}
		all = all.with(t.Elem())
	}
	return all
}

type fieldWalk struct{ mistakes []string }

func (w *fieldWalk) shapesOf(e ast.Expr, names map[string]shapes) shapes {
	switch e.Kind() {
	case ast.IdentKind:
		return names[e.AsIdent()]
	case ast.SelectKind:
		operand, field := e.AsSelect().Operand(), e.AsSelect().FieldName()
		if operand.AsIdent() == "variables" {
			return names["variables."+field]
		}
		return w.field(w.shapesOf(operand, names), field)
	case ast.CallKind:
		return w.call(e.AsCall(), names)
	case ast.ListKind:
		for _, item := range e.AsList().Elements() {
			w.shapesOf(item, names)
		}
	}
	return nil
}

func (w *fieldWalk) call(call ast.CallExpr, names map[string]shapes) shapes {
	var target shapes
	function, args := call.FunctionName(), call.Args()
	if call.IsMemberFunction() {
		target, names = w.shapesOf(call.Target(), names), maps.Clone(names)
		for _, arg := range args[:max(len(args)-1, 0)] {
			delete(names, arg.AsIdent()) // A macro may bind it.
		}
		loops := []string{operators.All, operators.Exists, operators.ExistsOne, operators.Map, operators.Filter}
		if len(args) == 2 && slices.Contains(loops, function) {
			names[args[0].AsIdent()] = target.items()
		}
	}
	found := make([]shapes, len(args))
	for i, arg := range args {
		found[i] = w.shapesOf(arg, names)
	}
	switch function {
	case operators.OptSelect:
		return w.field(found[0], fmt.Sprint(args[1].AsLiteral()))
	case operators.Index, operators.OptIndex:
		return found[0].items()
	case operators.Add:
		if found[0] != nil && found[1] != nil {
			return slices.Concat(found...)
		}
	case "orValue":
		if len(args) == 1 && args[0].Kind() == ast.ListKind && args[0].AsList().Size() == 0 {
			return target
		}
	case operators.Filter:
		return target
	}
	return nil
}

func (w *fieldWalk) field(of shapes, name string) (all shapes) {
	var known []string
	for _, t := range of {
		// A quantity or a raw object, say, is not written as its Go fields.
		if t.Kind() != reflect.Struct || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
			return nil
		}
		fields := manifest.JSONFields(t)
		if known = slices.AppendSeq(known, maps.Keys(fields)); fields[name] != nil {
			all = all.with(fields[name])
		}
	}
	if of == nil || all != nil {
		return all
	}
	message := fmt.Sprintf("%s has no field %q", of[0].Name(), name)
	if slices.Sort(known); manifest.Suggest(name, known) != "" {
		message += fmt.Sprintf("; did you mean %q?", manifest.Suggest(name, known))
	}
	if !slices.Contains(w.mistakes, message) {
		w.mistakes = append(w.mistakes, message)
	}
	return nil
}
