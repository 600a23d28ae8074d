package engine

import (
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/apiserver/pkg/cel/library"
)

var matchConditionCompiler = sync.OnceValue(func() admissioncel.Compiler {
	return admissioncel.NewCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
})

// protectProgram is a condition, compiled as the API server compiles it.
type protectProgram struct{ cel.Program }

func compileProtectProgram(source string) (*protectProgram, error) {
	result := matchConditionCompiler().CompileCELExpression(&matchconditions.MatchCondition{Expression: source},
		admissioncel.OptionalVariableDeclarations{HasAuthorizer: true}, environment.StoredExpressions)
	if result.Error != nil {
		return nil, result.Error
	}
	return &protectProgram{result.Program}, nil
}

func (p *protectProgram) holds(e *evaluation) (bool, error) {
	value, _, err := p.ContextEval(e.ctx, map[string]any{
		"object": e.request.Object.Interface, "oldObject": e.request.OldObject.Interface, "request": e.request.fields.Interface,
		"authorizer": library.NewAuthorizerVal(&user.DefaultInfo{Name: e.request.Username, Groups: e.request.Groups}, e.options.Cluster),
	})
	return value == types.True, err
}
