package expression

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
)

// Costs are counted in Kubernetes' units and near its figures (k8s.io/apiserver/pkg/cel/library/cost.go). Unlike
// there, a call is charged before it is made and for what it will produce, so no single call can run away.
const (
	bytesPerStep = 10
	itemsPerStep = 10
	// checkEvery is the cost between two looks at the clock.
	checkEvery = 5000
	// maxWeight is the most that one call may read or produce, in bytes.
	maxWeight = celconfig.PerCallLimit * bytesPerStep
	// authorizationCost allows two checks in an expression.
	authorizationCost = 350000
	// maxExponentDigits stops quantities such as 1e999999999, whose arithmetic takes minutes and gigabytes.
	maxExponentDigits = 4
)

var errCostLimit = errors.New("operation cancelled: actual cost limit exceeded")

func (f *Frame) charge(cost int) {
	if f.cost += cost; f.cost > f.checkpoint {
		f.checkLimits()
	}
}

// spend is for work that Kubernetes does not charge for and that keeps no memory. It counts towards the next look at
// the clock, but not towards the limit.
func (f *Frame) spend(steps int) {
	f.checkpoint -= steps
	f.charge(0)
}

// chargeJoin is for the memory of what + makes. Kubernetes charges nothing for it when the types are dynamic.
func (f *Frame) chargeJoin(cost int) {
	f.joined += cost
	f.charge(1 + cost)
}

// decide runs the test of a loop's turn. What that has joined is garbage afterwards, so it counts only as spent.
func (f *Frame) decide(test predicate) truth {
	before := f.joined
	result := test(f)
	if freed := f.joined - before; freed > 0 {
		f.cost, f.checkpoint, f.joined = f.cost-freed, f.checkpoint-freed, before
	}
	return result
}

// stepsFor rounds up, as Kubernetes does.
func stepsFor(amount, perStep int) int { return (amount + perStep - 1) / perStep }

func (f *Frame) checkLimits() {
	if f.cost > celconfig.PerCallLimit || f.cost > f.budget {
		f.cost = min(f.cost, celconfig.PerCallLimit)
		f.Stop(errCostLimit)
	}
	f.checkDeadline()
	f.checkpoint = min(f.cost+checkEvery, celconfig.PerCallLimit)
}

func (f *Frame) checkDeadline() {
	err := f.Context.Err()
	if err == nil && time.Now().After(f.Deadline) {
		err = context.DeadlineExceeded
	}
	if err != nil {
		f.Stop(interrupted(err))
	}
}

func interrupted(cause error) error { return fmt.Errorf("operation interrupted: %w", cause) }

// traverse guards work that goes through all of a value, and returns its weight. Kubernetes charges only for the
// top level.
func (f *Frame) traverse(value any) int {
	weight := weigh(value, maxWeight)
	if weight >= maxWeight {
		f.Stop(errCostLimit)
	}
	f.spend(weight / bytesPerStep)
	return weight
}

// weigh returns about the size of a value as text, but stops counting at limit: lists that hold one list many
// times are small in memory and huge to walk.
func weigh(value any, limit int) int {
	const least = 4
	if text, ok := textOf(value); ok {
		return least + len(text)
	}
	if v := jsonOf(value); v != nil {
		return len(v.JSON())
	}
	weight := least
	switch v := value.(type) {
	case types.Bytes:
		weight += len(v)
	case *list:
		for i := 0; i < len(v.items) && weight < limit; i++ {
			weight += weigh(v.items[i], limit-weight)
		}
	case traits.Iterable:
		m, isMap := v.(traits.Mapper)
		for items := v.Iterator(); items.HasNext() == types.True && weight < limit; {
			item := items.Next()
			if weight += weigh(item, limit-weight); isMap {
				weight += weigh(m.Get(item), limit-weight)
			}
		}
	default:
		if inner, _ := optionalOf(value); inner != nil {
			weight += weigh(inner, limit)
		}
	}
	return weight
}

// length is the bytes of a string or the items of a list, and 0 for any other value.
func length(value ref.Val) int {
	switch v := value.(type) {
	case types.String:
		return len(v)
	case types.Bytes:
		return len(v)
	}
	n, _ := lengthOf(value)
	return n
}

// canRunAway names the functions whose work or result can be far larger than their operands.
func canRunAway(function string) bool {
	switch function {
	case "replace", "join", "format", "flatten", "lists.range", "distinct", "sets.contains", "sets.intersects",
		"sets.equivalent", "indexOf", "lastIndexOf", "quantity", "isQuantity":
		return true
	}
	return false
}

// chargeFor returns how a function is charged. Unless named here, it reads its operands once and makes no more.
func chargeFor(function string) func(*Frame, []ref.Val) {
	switch function {
	case "check":
		return func(f *Frame, _ []ref.Val) { f.charge(authorizationCost) }
	case "type", "hasValue", "value", "first", "last", "optional.of", "optional.ofNonZeroValue":
		return func(f *Frame, _ []ref.Val) { f.cost++ }
	case "size", "string", "charAt":
		return func(f *Frame, args []ref.Val) {
			f.cost++
			f.spend(length(args[0]) / bytesPerStep)
		}
	case "replace":
		return chargeReplace
	case "join":
		return func(f *Frame, args []ref.Val) {
			f.charge(1 + (f.traverse(args[0])+length(args[0])*length(args[len(args)-1])*(len(args)-1))/bytesPerStep)
		}
	case "format":
		return chargeFormat
	case "flatten":
		return func(f *Frame, args []ref.Val) { f.charge(1 + f.traverse(args[0])/bytesPerStep) }
	case "lists.range":
		return func(f *Frame, args []ref.Val) {
			n, _ := args[0].(types.Int)
			f.charge(1 + int(min(max(n, 0), maxWeight)))
		}
	case "distinct", "sets.contains", "sets.intersects", "sets.equivalent":
		return func(f *Frame, args []ref.Val) { chargePairs(f, args[0], args[len(args)-1]) }
	case "indexOf", "lastIndexOf", "includes":
		return chargeSearch
	case operators.In:
		return func(f *Frame, args []ref.Val) {
			f.traverse(args[0])
			if n, isList := lengthOf(args[1]); isList {
				f.traverse(args[1])
				f.spend(n)
			}
		}
	case "quantity", "isQuantity":
		return func(f *Frame, args []ref.Val) {
			text, _ := textOf(args[0])
			f.charge(quantityCost(text))
		}
	case "cel.@mapInsert":
		return func(f *Frame, args []ref.Val) {
			if m, ok := args[1].(traits.Mapper); ok {
				f.charge(int(m.Size().(types.Int)))
			}
		}
	}
	return chargeLinear
}

func chargeLinear(f *Frame, args []ref.Val) {
	total := 0
	for _, arg := range args {
		if n, isList := lengthOf(arg); isList {
			total += n * bytesPerStep
		} else {
			total += length(arg)
		}
	}
	f.charge(1 + total/bytesPerStep)
}

func chargeReplace(f *Frame, args []ref.Val) {
	text, _ := textOf(args[0])
	old, _ := textOf(args[1])
	count := strings.Count(text, old)
	if limit, ok := args[len(args)-1].(types.Int); ok && limit >= 0 {
		count = min(count, int(limit))
	}
	f.charge(1 + (2*len(text)+count*max(length(args[2])-len(old), 0))/bytesPerStep)
}

// chargeFormat allows for precisions, since %.999999f pads.
func chargeFormat(f *Frame, args []ref.Val) {
	format, _ := textOf(args[0])
	size := len(format) + f.traverse(args[1])
	for _, clause := range strings.Split(format, "%.")[1:] {
		precision := 0
		for i := 0; i < len(clause) && clause[i]-'0' <= 9 && precision < maxWeight; i++ {
			precision = precision*10 + int(clause[i]-'0')
		}
		size += precision
	}
	f.charge(1 + size/bytesPerStep)
}

// chargePairs is for comparing each item of one list with each of another.
func chargePairs(f *Frame, first, second ref.Val) {
	f.charge(1 + length(first)*length(second))
	if min(f.traverse(first)*length(second), f.traverse(second)*length(first)) > 10*maxWeight {
		f.Stop(errCostLimit)
	}
}

// chargeSearch allows for the string extension's search, which compares at every position.
func chargeSearch(f *Frame, args []ref.Val) {
	f.charge(1 + f.traverse(args[0])/bytesPerStep)
	if _, isText := args[0].(types.String); isText && length(args[0])*length(args[1]) > 100*maxWeight {
		f.Stop(errCostLimit)
	}
}

func quantityCost(text string) int {
	if len(text) <= maxExponentDigits+2 {
		return 1
	}
	if i := strings.LastIndexAny(text, "eE"); i > 0 && strings.Trim(text[:i], "+-.0123456789") == "" {
		exponent := strings.TrimLeft(text[i+1:], "+-0")
		if len(exponent) > maxExponentDigits && strings.Trim(exponent, "0123456789") == "" {
			return celconfig.PerCallLimit + 1
		}
	}
	return 1 + len(text)/bytesPerStep*(1+len(text)/10000)
}
