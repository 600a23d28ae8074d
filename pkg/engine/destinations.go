package engine

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/address"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// destinationsCheck refuses unsafe addresses in the fields that destinationFields lists.
type destinationsCheck struct {
	byPurpose [purposes]address.Rules
	covers    []registrationv1.RuleWithOperations
}

func compileDestinations(source *api.Destinations, path *field.Path) (check, field.ErrorList) {
	deny, errs := parseRanges(source.DenyCidrs, path.Child("denyCIDRs"))
	allow, allowErrs := parseRanges(source.AllowCidrs, path.Child("allowCIDRs"))
	c := &destinationsCheck{covers: writesToDestinations()}
	for purpose := range c.byPurpose {
		c.byPurpose[purpose] = address.Rules{Deny: deny, Allow: slices.Concat(allow, legitimateRanges[purpose])}
	}
	return c, append(errs, allowErrs...)
}

func parseRanges(texts []string, path *field.Path) (ranges []netip.Prefix, errs field.ErrorList) {
	errs = validateEach(texts, path, func(text string) []string {
		prefix, err := netip.ParsePrefix(text)
		switch {
		case err != nil:
			return []string{"must be a range such as 10.0.0.0/8, or 10.0.0.1/32 for one address"}
		case prefix.Addr().Is4In6():
			return []string{"must be written as an IPv4 range, which covers its IPv6 spellings too"}
		case prefix != prefix.Masked():
			return []string{fmt.Sprintf("is ambiguous: write %s for the range or %s for one address",
				prefix.Masked(), netip.PrefixFrom(prefix.Addr(), prefix.Addr().BitLen()))}
		}
		ranges = append(ranges, prefix)
		return nil
	})
	return ranges, errs
}

func (c *destinationsCheck) resources() []registrationv1.RuleWithOperations { return c.covers }

// unsafeUse is an unsafe host in a field, wherever in a list that is.
type unsafeUse struct {
	field *destinationField
	host  string
}

func (c *destinationsCheck) evaluate(e *evaluation) {
	resource := e.request.Resource.Resource
	// Counting lets an update keep, reorder or drop what was there, and no more.
	var had map[unsafeUse]int
	c.findUnsafe(resource, e.request.Object, func(use unsafeUse, indexes []int, reason string) {
		if had == nil {
			had = map[unsafeUse]int{}
			c.findUnsafe(resource, e.request.OldObject, func(use unsafeUse, _ []int, _ string) { had[use]++ })
		}
		if had[use]--; had[use] < 0 {
			e.violate(fmt.Sprintf("%s: %.260q is %s; %s", use.field.pathAt(indexes), use.host, reason, use.field.remedy()))
		}
	})
}

func (c *destinationsCheck) findUnsafe(resource string, object *document.Value, found func(use unsafeUse, indexes []int, reason string)) {
	onHostNetwork := object.At(templatePath(resource)...).At("spec", "hostNetwork").IsTrue()
	fields := destinationFields[resource]
	indexes := make([]int, 0, 2)
	for i := range fields {
		f := &fields[i]
		rules := c.byPurpose[f.purpose]
		if f.purpose == probed && !onHostNetwork {
			rules = c.byPurpose[dialled]
		}
		visitStrings(object, f.steps, indexes, func(text string, indexes []int) {
			for _, host := range f.hosts(text) {
				if reason := rules.Refusal(host); reason != "" {
					found(unsafeUse{f, host}, indexes, reason)
				}
			}
		})
	}
}

// visitStrings follows steps, of which eachItem enters a list, and visits the strings that are not empty.
func visitStrings(v *document.Value, steps []string, indexes []int, visit func(text string, indexes []int)) {
	for n, step := range steps {
		if step == eachItem {
			for i, item := range v.All {
				visitStrings(item, steps[n+1:], append(indexes, i), visit)
			}
			return
		}
		if v = v.Get(step); v == nil {
			return
		}
	}
	if text := v.Text(); text != "" {
		visit(text, indexes)
	}
}

func (f *destinationField) pathAt(indexes []int) string {
	path := f.path
	for _, index := range indexes {
		path = strings.Replace(path, eachItem, "["+strconv.Itoa(index)+"]", 1)
	}
	return path
}

func (f *destinationField) remedy() string {
	if f.purpose == probed {
		return "leave host empty to reach the pod itself"
	}
	return "use a routable address or ask for an exception"
}
