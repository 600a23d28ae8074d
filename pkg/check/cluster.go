package check

import (
	"context"
	"encoding/json"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// namespacesOf returns a cluster that has the Namespace manifests among the inputs. As with kubectl apply, the
// last of a name counts.
func namespacesOf(inputs []*input) engine.Offline {
	namespaces := engine.Offline{}
	for _, in := range inputs {
		if in.object != nil && isNamespace(in.object) {
			namespace := &corev1.Namespace{}
			_ = json.Unmarshal(in.object.JSON, namespace) // It was encoded from this type.
			namespaces[namespace.Name] = namespace
		}
	}
	return namespaces
}

// assumingCluster remembers a namespace that a rule asked for and that is not among the inputs.
type assumingCluster struct {
	engine.Offline
	mutex sync.Mutex
	// assumed is the first such name in the alphabet, so that it is the same in every run.
	assumed string
}

// Namespace implements engine.Cluster.
func (c *assumingCluster) Namespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	if c.Offline[name] == nil {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if c.assumed == "" || name < c.assumed {
			c.assumed = strings.Clone(name)
		}
	}
	return c.Offline.Namespace(ctx, name)
}

// statedCluster is a cluster of which a test states every object, so that look-ups have an answer.
type statedCluster struct {
	engine.Offline
	objects []*input
}

// Lookup implements engine.Cluster.
func (c statedCluster) Lookup(_ context.Context, lookup *api.Lookup) (*document.Value, error) {
	list := []json.RawMessage{}
	for _, in := range c.objects {
		if r := in.object.Resource; r.GroupVersion().String() == lookup.GetApiVersion() && r.Resource == lookup.GetResource() {
			list = append(list, in.object.JSON)
		}
	}
	text, err := json.Marshal(list)
	if err != nil {
		return nil, err
	}
	return document.Parse(string(text))
}
