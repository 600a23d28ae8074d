package generate

import "strings"

var (
	texts   = []string{`""`, `"a"`, `"web"`, `"Web"`, `"example.com/app:1"`, `"app:12"`, `"10.1.2.3"`, `"1.2.3"`, `" é\n"`, `"\u0061"`, `"("`, `"1Gi"`, `"2"`, `"name"`}
	numbers = []string{"0", "1", "1", "2", "-1", "300", "9007199254740993", "9223372036854775807"}
	sizes   = []string{`"1Gi"`, `"1024Mi"`, `"500m"`, `"0.5"`, `"2"`, "2", "0.25", `"many"`}
	strays  = []string{"null", "true", "1", "1.5", "1e30", `"a"`, "[]", "{}", `[null]`, `{"name":"a"}`}
)

// Object returns the JSON text of an object for the expressions to read. With repeatKeys some keys occur twice.
func (g *Generator) Object(repeatKeys bool) string { return g.item(2, repeatKeys) }

func (g *Generator) item(depth int, repeatKeys bool) string {
	from := func(choices []string) func() string { return func() string { return OneOf(g, choices...) } }
	var members []string
	add := func(key string, value func() string) {
		for range 2 {
			switch g.IntN(16) {
			case 0:
			case 1:
				members = append(members, `"`+key+`":`+OneOf(g, strays...))
			default:
				members = append(members, `"`+key+`":`+value())
			}
			if !repeatKeys || g.IntN(8) > 0 {
				return
			}
		}
	}
	add("name", from(texts))
	add("image", from(texts))
	add("count", from(numbers))
	add("size", from(sizes))
	add("on", from([]string{"true", "false"}))
	add("mixed", from(strays))
	add("tags", func() string { return g.array(from(texts)) })
	add("numbers", func() string { return g.array(from(numbers)) })
	add("labels", from([]string{`{}`, `{"a":"web"}`, `{"a":"a","web":""}`, `{"web":"2","a":"web"}`}))
	if depth > 0 {
		child := func() string { return g.item(depth-1, repeatKeys) }
		add("child", child)
		add("items", func() string { return g.array(child) })
	}
	g.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	return "{" + strings.Join(members, ",") + "}"
}

func (g *Generator) array(item func() string) string {
	items := make([]string, g.IntN(4))
	for i := range items {
		items[i] = item()
	}
	return "[" + strings.Join(items, ",") + "]"
}
