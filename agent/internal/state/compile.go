package state

import (
	"crypto/sha256"
	"maps"
	"sync"
	"weak"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// Revision is a compiled policy.
type Revision struct {
	Source *api.Policy
	Engine *engine.Policy
}

// Compiler compiles each body once for as long as anyone holds its Revision, so roles in one process share the work.
// The zero value is ready.
type Compiler struct {
	mu       sync.Mutex
	compiled map[[sha256.Size]byte]weak.Pointer[Revision]
}

// Compile returns the assignment's policy, or why this agent cannot enforce it.
func (c *Compiler) Compile(assignment *api.Assignment) (*Revision, error) {
	key := sha256.Sum256(assignment.GetBody())
	c.mu.Lock()
	revision := c.compiled[key].Value()
	c.mu.Unlock()
	if revision != nil {
		return revision, nil
	}
	source, err := policy.Decode(assignment.GetBody())
	if err != nil {
		return nil, err
	}
	compiled, problems := engine.Compile(source)
	if len(problems) > 0 {
		return nil, problems.ToAggregate()
	}
	revision = &Revision{Source: source, Engine: compiled}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.compiled == nil {
		c.compiled = map[[sha256.Size]byte]weak.Pointer[Revision]{}
	}
	maps.DeleteFunc(c.compiled, func(_ [sha256.Size]byte, held weak.Pointer[Revision]) bool { return held.Value() == nil })
	c.compiled[key] = weak.Make(revision)
	return revision, nil
}
