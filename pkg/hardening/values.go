package hardening

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// textOf writes a value from YAML as a flag would carry it.
func textOf(value any) string {
	var parts []string
	switch value := value.(type) {
	case nil:
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	case []any:
		for _, item := range value {
			parts = append(parts, textOf(item))
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, key+"="+textOf(value[key]))
		}
	default:
		return fmt.Sprint(value)
	}
	return strings.Join(parts, ",")
}

// items splits a list. Of pairs with the same key the last holds, as in the components' flags.
func (k kind) items(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		// Eviction thresholds are written with < in a flag, and as a map in the file.
		if key, value, ok := strings.Cut(strings.Replace(item, "<", "=", 1), "="); ok && k == kindPairs {
			key, value = strings.TrimSpace(key), strings.TrimSpace(value)
			if strings.ToLower(key) != key { // A feature gate.
				value, _ = kindBool.canonical(value)
			}
			items = slices.DeleteFunc(items, func(earlier string) bool { return strings.HasPrefix(earlier, key+"=") })
			item = key + "=" + value
		}
		items = append(items, item)
	}
	return items
}

// canonical returns one spelling for all that mean the same to a component, or text itself if it is not of the kind.
func (k kind) canonical(text string) (canonical string, ok bool) {
	switch k {
	case kindBool:
		if value, err := strconv.ParseBool(text); err == nil {
			return strconv.FormatBool(value), true
		}
	case kindNumber:
		if value, err := strconv.ParseInt(text, 0, 64); err == nil {
			return strconv.FormatInt(value, 10), true
		}
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			return textOf(value), true
		}
	case kindDuration:
		if value, err := time.ParseDuration(text); err == nil {
			return value.String(), true
		}
	case kindList, kindPairs:
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(k.items(text)))), ","), true
	default:
		return text, true
	}
	return text, false
}

func (k kind) equal(a, b string) bool {
	a, _ = k.canonical(a)
	b, _ = k.canonical(b)
	return a == b
}

// magnitude orders numbers and durations.
func magnitude(text string) (float64, bool) {
	if value, err := time.ParseDuration(text); err == nil {
		return value.Seconds(), true
	}
	text, ok := kindNumber.canonical(text)
	value, _ := strconv.ParseFloat(text, 64)
	return value, ok
}
