// Package generate makes seeded CEL expressions and JSON objects that fit each other, mostly: fields are sometimes
// missing or of another type, so that errors are as well covered as results.
package generate

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
)

// Type is a CEL type that expressions can be asked for.
type Type string

// The types. Maps have string keys, and Any is dyn.
const (
	Bool     Type = "bool"
	Int      Type = "int"
	String   Type = "string"
	List     Type = "list"
	Strings  Type = "strings"
	Items    Type = "items"
	Item     Type = "item"
	Map      Type = "map"
	Optional Type = "optional"
	Quantity Type = "quantity"
	Any      Type = "any"
)

// leaves end an expression. $item is an object with the fields of Generator.item.
var leaves = map[Type][]string{
	Bool:     {"true", "false", "has($item.name)", "has($item.child.on)", "$item.on == true", "oldObject == null", "object != null", "request.operation == 'UPDATE'"},
	Int:      {"0", "1", "2", "-1", "9223372036854775807", "$item.count", "$item.count"},
	String:   {"''", "'a'", "'web'", "'/'", "'é'", "$item.name", "$item.name", "$item.image", "$item.child.name", "request.name"},
	List:     {"[]", "[1, 2]", "$item.numbers", "$item.tags"},
	Strings:  {"['a', 'web']", "['^a', 'b$']", "$item.tags", "$item.tags"},
	Items:    {"$item.items"},
	Item:     {"$item", "$item", "$item.child"},
	Map:      {"{'a': 'web'}", "$item.labels", "$item.labels"},
	Optional: {"optional.none()", "$item.?name", "$item.?child.name", "$item.?child.?count", "$item.?tags[?0]", "$item.labels[?'a']"},
	Quantity: {"quantity('1Gi')", "quantity('500m')", "quantity('0.25Gi')", "quantity(string($item.size))", "quantity($item.size)"},
	Any:      {"dyn(null)", "dyn(1.0)", "dyn(1u)", "$item.mixed", "$item.missing", "$item.name", "$item.count"},
}

// forms hold $TYPE for an expression, and $ITEM for any that gives an item.
// @TYPE starts a loop variable of that type, which ends with its form.
// Maps have no order, so nothing that loops over one depends on it.
var forms = map[Type][]string{
	Bool: {
		"($bool && $bool)", "($bool || $bool)", "($bool && $bool || $bool)", "!($bool)", "($bool ? $bool : $bool)", "(dyn($any) && $bool)",
		"($int < $int)", "($int == $int)", "(dyn($any) >= $int)", "($string == $string)", "($string != $string)", "($string < $string)",
		"(dyn($any) == $any)", "(dyn($any) != $any)", "(dyn($list) == $list)", "($ITEM == $ITEM)", "($map != $map)", "(dyn($optional) == $optional)",
		"($string in $strings)", "(dyn($any) in $list)", "($string in $map)", "($int in [1, 2])", "(dyn($any) in dyn($any))",
		"$string.startsWith($string)", "$string.endsWith($string)", "$string.contains($string)", "$string.matches('^[a-z]+(:[0-9]{1,3})?$')",
		"$string.matches($string)", "$string.matches('we')", "has($ITEM.name)", "has($ITEM.?child.name)", "has(dyn($any).name)", "has(dyn($optional).name)",
		"$items.all(@item, $bool)", "$items.exists(@item, $bool)", "$items.exists_one(@item, $bool)", "$strings.all(@string, $bool)",
		"$strings.exists(@string, $bool)", "$list.all(@int, @any, $bool)", "$items.exists(@int, @item, $bool)", "$strings.existsOne(@int, @string, $bool)",
		"$map.all(k, k != 'a')", "$map.exists(k, v, k == 'a' && v == 'web')", "$optional.hasValue()", "sets.contains($strings, $strings)",
		"sets.intersects($strings, $strings)", "$quantity.isGreaterThan($quantity)", "($quantity == $quantity)", "(dyn($quantity) != $any)",
		"$quantity.isInteger()", "quantity($string).isLessThan($quantity)", "isQuantity($string)", "isIP($string)", "isURL($string)", "(type($any) == string)", "(type($any) == map)",
		"format.dns1123Label().validate($string).hasValue()", "cidr('10.0.0.0/8').containsIP($string)", "isSemver($string)", "$strings.isSorted()",
	},
	Int: {
		"($int + $int)", "($int - $int)", "($int * $int)", "($int / $int)", "($int % $int)", "-($int)", "size($list)", "$string.size()", "size($map)",
		"size($items)", "size(dyn($any))", "int($any)", "($bool ? $int : $int)", "$string.indexOf($string)", "$quantity.compareTo($quantity)",
		"$quantity.asInteger()", "$ITEM.count", "[$int, $int].max()", "[$int, $int].sum()", "$ITEM.numbers[$int]", "$ITEM.?count.orValue($int)",
	},
	String: {
		"($string + $string)", "$string.lowerAscii()", "$string.upperAscii()", "$string.trim()", "string($any)", "$string.replace($string, $string)",
		"$string.substring($int)", "$strings.join(',')", "$strings[$int]", "$strings[0]", "$map[$string]", "$ITEM.name", "$ITEM[$string]",
		"($bool ? $string : $string)", "$string.find('[a-z]+')", "$string.find($string)", "'%s-%s'.format([$string, $int])", "$ITEM.?name.orValue($string)",
		"$map[?$string].orValue('none')", "$string.charAt($int)",
	},
	List: {
		"[dyn($any), dyn($any)]", "(dyn($list) + dyn($list))", "$list.filter(@any, $bool)", "$items.map(@item, $any)", "$list.map(@any, $bool, $int)",
		"$list.transformList(@int, @any, $int)", "[?$optional]", "$strings", "$items", "dyn($bool ? dyn($list) : dyn($list))",
	},
	Strings: {
		"[$string, $string]", "($strings + $strings)", "$string.split('/')", "$string.split($string)", "$string.findAll('[a-z]')", "$string.findAll('.', $int)",
		"$items.map(@item, $string)", "$strings.filter(@string, $bool)", "$ITEM.?tags.orValue([])", "($bool ? $strings : $strings)",
	},
	Items:    {"($items + $items)", "$items.filter(@item, $bool)", "[$ITEM]", "$ITEM.?items.orValue([])", "(has($item.items) ? $items : [])"},
	Item:     {"$items[0]", "$items[$int]", "($bool ? $ITEM : $ITEM)", "$ITEM.child", "$ITEM.?child.orValue({})"},
	Map:      {"{string($string): $string}", "{?'a': $ITEM.?name}", "$ITEM.labels", "$map.transformMap(k, v, k + 'x')", "$ITEM.?labels.orValue({})"},
	Optional: {"optional.of($any)", "optional.ofNonZeroValue($any)", "dyn($optional).or(dyn($optional))", "$optional.optMap(@any, $any)", "$optional.optFlatMap(@any, $optional)", "$ITEM.?child.?name", "$list[?$int]", "$map[?$string]", "$items[?0].name"},
	Quantity: {"$quantity.add($quantity)", "$quantity.sub($int)", "quantity($string)"},
	Any:      {"dyn($bool)", "dyn($int)", "dyn($string)", "dyn($list)", "dyn($ITEM.mixed)", "dyn($optional.orValue(dyn($any)))", "dyn($optional.value())", "dyn($ITEM[$any])", "dyn($list[$any])", "dyn($optional).name", "dyn([$optional][0]).?name.hasValue()"},
}

var placeholder = regexp.MustCompile(`[$@](bool|int|strings|string|list|items|item|ITEM|map|optional|quantity|any)\b`)

// Generator is not safe for concurrent use.
type Generator struct {
	*rand.Rand
	// Roots are the expressions that give an object made by Object.
	Roots []string
	// Names are further expressions that may be used, such as variables.
	Names []Name
}

// Name is an expression of a known type.
type Name struct {
	Text string
	Type Type
}

// New returns a generator whose expressions read object.spec.
func New(seed uint64) *Generator {
	return &Generator{Rand: rand.New(rand.NewPCG(seed, 0)), Roots: []string{"object.spec"}}
}

// OneOf picks one of the choices.
func OneOf[T any](g *Generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// Expression returns an expression that nests at most depth forms. A few do not compile.
func (g *Generator) Expression(t Type, depth int) string {
	form := OneOf(g, leaves[t]...)
	if depth > 0 && g.IntN(6) > 0 {
		form = OneOf(g, forms[t]...)
	} else if names := g.named(t); len(names) > 0 && g.IntN(3) > 0 {
		return OneOf(g, names...)
	}
	defer func(names []Name) { g.Names = names }(g.Names)
	return placeholder.ReplaceAllStringFunc(form, func(match string) string {
		switch t := Type(match[1:]); {
		case match[0] == '@':
			name := "v" + strconv.Itoa(len(g.Names))
			g.Names = append(slices.Clip(g.Names), Name{name, t})
			return name
		case t == Item:
			if names := g.named(Item); len(names) > 0 && g.IntN(3) > 0 {
				return OneOf(g, names...)
			}
			return OneOf(g, g.Roots...)
		case t == "ITEM":
			return g.Expression(Item, depth-1)
		default:
			return g.Expression(t, depth-1)
		}
	})
}

func (g *Generator) named(t Type) (texts []string) {
	for _, name := range g.Names {
		if name.Type == t {
			texts = append(texts, name.Text)
		}
	}
	return texts
}
