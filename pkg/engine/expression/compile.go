// Package expression compiles and evaluates CEL as a ValidatingAdmissionPolicy does.
//
// cel-go parses and checks an expression in Kubernetes' own environment. The checked tree is then planned into
// closures over indexed JSON, which call cel-go's function bindings. The closures know that an evaluation failed
// but not how to say why: cel-go's interpreter repeats a failed one, and has the last word.
package expression

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"k8s.io/apimachinery/pkg/util/version"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	kubecel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/apiserver/pkg/cel/library"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// Purpose decides what an expression may read and must return.
type Purpose uint8

// The purposes, after the fields of a ValidatingAdmissionPolicy.
const (
	Validation Purpose = iota
	MatchCondition
	Message
	Annotation
	variableValue
)

const (
	variablesType = "kubernetes.variables"
	lookupsType   = "hookfleet.lookups"
	lookupsName   = "lookups"
)

// Declarations are what a policy's expressions may read beside the request.
type Declarations struct {
	Params bool
	// FixedParams, if set, is the only value that params will have, so that it can be folded in.
	FixedParams *document.Value
	Lookups     []string
}

// unit is what the expressions of one policy share.
type unit struct {
	Declarations
	variables []*Program
	// locals counts the slots of the variables' loops. A variable is evaluated inside its reader's loops, so the
	// two cannot share slots.
	locals   int
	patterns patternCache
}

// Compiler compiles the expressions of one policy, its variables first. Programs do not keep it alive.
type Compiler struct {
	unit      *unit
	variables *kubecel.DeclType
	envs      map[visibility]*cel.Env
}

// visibility says which optional names are declared.
type visibility struct{ variables, authorizer bool }

// NewCompiler returns a compiler with no variables yet.
func NewCompiler(declarations Declarations) *Compiler {
	return (&unit{Declarations: declarations}).compiler()
}

func (u *unit) compiler() *Compiler {
	c := &Compiler{
		unit:      u,
		variables: kubecel.NewObjectType(variablesType, map[string]*kubecel.DeclField{}),
		envs:      map[visibility]*cel.Env{},
	}
	for _, variable := range u.variables {
		c.declare(variable)
	}
	return c
}

// Variable compiles variables.NAME for the expressions that follow.
func (c *Compiler) Variable(name, source string) error {
	program, err := c.Compile(source, variableValue)
	if err != nil {
		// Declared all the same, so that its readers are not reported too.
		program = &Program{unit: c.unit, output: cel.DynType, run: func(*Frame) any { return nil }}
	}
	program.name = name
	c.unit.variables = append(c.unit.variables, program)
	c.unit.locals = max(c.unit.locals, program.locals)
	c.declare(program)
	return err
}

func (c *Compiler) declare(variable *Program) {
	c.variables.Fields[variable.name] = kubecel.NewDeclField(variable.name, declaredType(variable.output), true, nil, nil)
}

// declaredType loses as much of a variable's type as k8s.io/apiserver/pkg/admission/plugin/cel/composition.go does.
func declaredType(t *cel.Type) *kubecel.DeclType {
	switch t.Kind() {
	case types.ListKind:
		return kubecel.NewListType(declaredType(t.Parameters()[0]), -1)
	case types.MapKind:
		return kubecel.NewMapType(declaredType(t.Parameters()[0]), declaredType(t.Parameters()[1]), -1)
	}
	for _, simple := range []*kubecel.DeclType{
		kubecel.AnyType, kubecel.BoolType, kubecel.BytesType, kubecel.DoubleType, kubecel.DurationType,
		kubecel.IntType, kubecel.NullType, kubecel.StringType, kubecel.TimestampType, kubecel.UintType,
	} {
		if simple.CelType() == t {
			return simple
		}
	}
	return kubecel.DynType
}

// Compile refuses what the API server refuses, in its words.
func (c *Compiler) Compile(source string, purpose Purpose) (*Program, error) {
	p := &Program{unit: c.unit, source: source, purpose: purpose, firstLocal: c.unit.locals}
	env, checked, err := c.check(p)
	if err != nil {
		return nil, err
	}
	p.output = checked.OutputType()
	if err := purpose.accepts(p.output); err != nil {
		return nil, err
	}
	planner := newPlanner(p, checked, false)
	result := planner.plan(checked.NativeRep().Expr())
	p.locals, p.reads = planner.locals, planner.reads
	if !planner.incomplete {
		p.run, p.constant = result.evaluator(), result.constant
	}
	// Making an interpreter's program is slow, and only fails over a bad constant.
	if planner.badConstant || planner.incomplete {
		if _, err := env.Program(checked); err != nil {
			return nil, fmt.Errorf("program instantiation failed: %w", err)
		}
	}
	return p, nil
}

func (p Purpose) accepts(output *cel.Type) error {
	want := []*cel.Type{cel.BoolType}
	switch p {
	case variableValue:
		return nil
	case Message:
		want = []*cel.Type{cel.StringType}
	case Annotation:
		want = []*cel.Type{cel.StringType, cel.NullType}
	}
	switch {
	case slices.ContainsFunc(want, output.IsExactType):
		return nil
	case len(want) > 1:
		return fmt.Errorf("must evaluate to one of %v but got %v", want, output)
	case output.Kind() == types.DynKind:
		return fmt.Errorf("must evaluate to %v but got dyn; wrap it in %[1]v()", want[0])
	}
	return fmt.Errorf("must evaluate to %v but got %v", want[0], output)
}

// errChecker stands for a panic in cel-go, which an optional item of type dyn causes, as in [?object.name].
var errChecker = errors.New("compilation failed: the CEL checker cannot handle this expression")

func (c *Compiler) check(p *Program) (_ *cel.Env, _ *cel.Ast, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errChecker, cause)
		}
	}()
	visible := visibility{variables: p.purpose != MatchCondition, authorizer: p.purpose != Message}
	env, ok := c.envs[visible]
	if !ok {
		if env, err = c.newEnv(visible); err != nil {
			return nil, nil, fmt.Errorf("make the CEL environment: %w", err)
		}
		c.envs[visible] = env
	}
	checked, issues := env.Compile(p.source)
	if issues.Err() != nil {
		return nil, nil, errors.New("compilation failed: " + issues.String())
	}
	return env, checked, nil
}

func (c *Compiler) newEnv(visible visibility) (*cel.Env, error) {
	base := kubernetesEnv()
	request, namespace := admissioncel.BuildRequestType(), admissioncel.BuildNamespaceType()
	objects := []*kubecel.DeclType{request, namespace}
	options := []cel.EnvOption{
		cel.Variable(admissioncel.ObjectVarName, cel.DynType),
		cel.Variable(admissioncel.OldObjectVarName, cel.DynType),
		cel.Variable(admissioncel.RequestVarName, request.CelType()),
		cel.Variable(admissioncel.NamespaceVarName, namespace.CelType()),
	}
	if c.unit.Params {
		options = append(options, cel.Variable(admissioncel.ParamsVarName, cel.DynType))
	}
	if visible.authorizer {
		options = append(options,
			cel.Variable(admissioncel.AuthorizerVarName, library.AuthorizerType),
			cel.Variable(admissioncel.RequestResourceAuthorizerVarName, library.ResourceCheckType))
	}
	if visible.variables {
		objects = append(objects, c.variables)
		options = append(options, cel.Variable(admissioncel.VariableVarName, c.variables.CelType()))
	}
	if len(c.unit.Lookups) > 0 {
		lookups := kubecel.NewObjectType(lookupsType, map[string]*kubecel.DeclField{})
		for _, name := range c.unit.Lookups {
			lookups.Fields[name] = kubecel.NewDeclField(name, kubecel.NewListType(kubecel.DynType, -1), true, nil, nil)
		}
		objects = append(objects, lookups)
		options = append(options, cel.Variable(lookupsName, lookups.CelType()))
	}
	provider := kubecel.NewDeclTypeProvider(objects...)
	provider.SetRecognizeKeywordAsFieldName(true)
	providerOptions, err := provider.EnvOptions(base.CELTypeProvider())
	if err != nil {
		return nil, err
	}
	return base.Extend(append(providerOptions, options...)...)
}

// kubernetesEnv has every library of the Kubernetes release that Hookfleet is built with. It is made at first use,
// since most commands compile nothing.
var kubernetesEnv = sync.OnceValue(func() *cel.Env {
	return environment.MustBaseEnvSet(version.MajorMinor(1, 37)).StoredExpressionsEnv()
})

// IsReserved reports whether CEL keeps a word for itself.
func IsReserved(word string) bool {
	escaped, _ := kubecel.Escape(word)
	return escaped == "__"+word+"__"
}
