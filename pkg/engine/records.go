package engine

import "slices"

// RecordText is the text that may be logged or leave the cluster. A rule's message can quote the object.
func (v *Violation) RecordText(request *Request) string {
	if request.isSecret() {
		return "the message is not recorded, because the object is a Secret"
	}
	return v.Text()
}

// CountedHere follows Review, and takes over its Result.Matched. It leaves out the members for which the request also
// reaches a hook of an earlier class, so that each counts a request once.
func (s *Set) CountedHere(request *Request) []int {
	e := &request.evaluation
	members, earlier := e.result.Matched, (e.hooks&-e.hooks)-1 // The bits below the lowest.
	if earlier == 0 || len(members) == 0 {
		return members
	}
	// What matching reports, such as a namespace that cannot be read, is for those other hooks to say.
	e.result = Result{Matched: members}
	for _, indexes := range [][]int{s.byResource[request.Resource.Resource], s.anyResource} {
		for _, i := range indexes {
			if r := &s.rules[i]; r.hook&earlier != 0 {
				if at, found := slices.BinarySearch(members, r.member); found && e.applies(r) {
					members = slices.Delete(members, at, at+1)
				}
			}
		}
	}
	return members
}
