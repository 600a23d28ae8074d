package fleet

import (
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

// keptTerms bounds the ledger. A cluster that was last told anything before so many hub restarts is held.
const keptTerms = 1000

// position is a point in a store's history. Each digest carries one and agents hand it back, which shows when a
// cluster has been told more than this store remembers, even if it runs only revisions that the store knows.
type position struct {
	term       string
	generation uint64
}

func positionOf(ledger *api.Ledger) position {
	terms := ledger.GetTerms()
	if len(terms) == 0 {
		return position{}
	}
	return position{terms[len(terms)-1].GetId(), ledger.GetGeneration()}
}

func digestOf(content string, at position) string {
	return content + "." + at.term + "." + strconv.FormatUint(at.generation, 10)
}

// contentOf returns the part of a digest that identifies assignments and break-glass.
func contentOf(digest string) string {
	content, _, _ := strings.Cut(digest, ".")
	return content
}

// positionIn returns the zero position, which every store knows, for a digest that has none.
func positionIn(digest string) position {
	parts := strings.Split(digest, ".")
	if len(parts) != 3 {
		return position{}
	}
	generation, _ := strconv.ParseUint(parts[2], 10, 64) // What is no number is before every term.
	return position{parts[1], generation}
}

// knows reports whether a position is part of the ledger's history.
func knows(ledger *api.Ledger, at position) bool {
	end := ledger.GetGeneration() + 1
	for _, term := range slices.Backward(ledger.GetTerms()) {
		if term.GetId() == at.term {
			return term.GetFirstGeneration() <= at.generation && at.generation < end
		}
		end = term.GetFirstGeneration()
	}
	return at == position{}
}

// advanced returns the ledger one generation on. Unless it has the term ownTerm, a new term begins.
func advanced(ledger *api.Ledger, ownTerm string) (next *api.Ledger, term string) {
	next = &api.Ledger{}
	proto.Merge(next, ledger)
	next.Generation++
	if slices.ContainsFunc(next.Terms, func(t *api.Term) bool { return t.GetId() == ownTerm }) {
		return next, ownTerm
	}
	term = newID()
	next.Terms = append(next.Terms[max(len(next.Terms)+1-keptTerms, 0):], &api.Term{Id: term, FirstGeneration: next.Generation})
	return next, term
}

// Suspend marks a restored store, so that the hub pushes nothing until Resume.
func Suspend(tx *store.Tx) error {
	ledger, err := ledgerTable.Read(tx, only)
	if err != nil {
		return err
	}
	ledger, _ = advanced(ledger, "")
	ledger.Suspended = true
	ledgerTable.Put(tx, only, ledger)
	return nil
}
