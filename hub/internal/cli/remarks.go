package cli

import (
	"fmt"
	"slices"
	"strings"
)

// clusterRemarks says each remark once, with the clusters it is about, since a fleet tends to repeat itself.
type clusterRemarks struct {
	order    []string
	clusters map[string][]string
}

func (r *clusterRemarks) add(remark, cluster string) {
	if r.clusters == nil {
		r.clusters = map[string][]string{}
	}
	if r.clusters[remark] == nil {
		r.order = append(r.order, remark)
	}
	r.clusters[remark] = append(r.clusters[remark], cluster)
}

func (r *clusterRemarks) sayAll(a *app) {
	for _, remark := range r.order {
		a.say("%s (%s)", remark, someNames(r.clusters[remark]))
	}
}

// someNames joins the first few names and counts the others.
func someNames(names []string) string {
	names = slices.Sorted(slices.Values(names))
	if len(names) <= shownClusters {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shownClusters], ", "), len(names)-shownClusters)
}
