package expression

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The libraries get lists and maps that are read in place, where the API server gives them decoded ones.
func TestLibrariesAgreeOnValuesOfADocument(t *testing.T) {
	const object = `{"names": ["b", "a", "b"], "nested": [[1], [2, [3]], []], "mixed": [1, 1.5, "a", null], "none": [], "count": 3,
		"labels": {"a": "1", "b": "2"}, "items": [{"name": "z", "ports": [1, 2]}, {"name": "a"}, {"ports": [1, 2], "name": "z"}],
		"address": "10.1.2.3", "link": "https://example.com:8443/a?k=v", "version": "v1.3", "size": "1.5Gi"}`
	p := newPair(t)
	for _, source := range []string{
		`object.names.distinct()`, `object.items.distinct().size()`, `object.mixed.distinct()`,
		`object.nested.flatten()`, `object.nested.flatten(2)`, `object.names.flatten()`,
		`object.items.map(i, i.?ports.orValue([])).flatten()`,
		`object.names.sort()`, `object.mixed.sort()`, `object.none.sort()`, `object.labels.map(k, k).sort()`,
		`object.items.sortBy(i, i.name).map(i, i.name)`, `object.items.sortBy(i, i.ports)`, `object.none.sortBy(i, i)`,
		`object.names.reverse()`, `object.names.slice(0, 2)`, `object.names.slice(2, 9)`, `lists.range(object.count)`,
		`sets.equivalent(object.items, object.items.reverse())`, `sets.contains(object.labels, ['a'])`,
		`object.labels.transformList(k, v, k + v).sort()`, `object.items.transformMapEntry(i, v, {v.name: i})`,
		`'%s %s'.format([object.items, object.mixed])`, `optional.unwrap(object.items.map(i, i.?ports))`,
		`cidr('10.0.0.0/8').containsIP(object.address)`, `url(object.link).getQuery()['k'][0]`,
		`semver(object.version, true).isGreaterThan(semver('1.2.0'))`, `quantity(object.size) == quantity('1536Mi')`,
		`format.dns1123Label().validate(object.link).value()`,
	} {
		outcomes := p.compare(t, source, object)
		assert.NotEmpty(t, outcomes, source)
		assert.NotContains(t, outcomes, refused, source)
	}
}
