package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/breakglass"
	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/policy"
)

const (
	// MaxLabels is the number of labels that a cluster may have.
	MaxLabels = 64
	// MaxBreakGlass is the longest that enforcement can be suspended at a time.
	MaxBreakGlass = 24 * time.Hour
)

// ValidateLabels checks the labels that an operator gives a cluster.
func ValidateLabels(given map[string]string) error {
	if len(given) > MaxLabels {
		return status.Errorf(codes.InvalidArgument, "a cluster may have %d labels, not %d", MaxLabels, len(given))
	}
	if _, reserved := given[names.ClusterLabel]; reserved {
		return status.Errorf(codes.InvalidArgument, "the label %s is always the cluster's name and cannot be set", names.ClusterLabel)
	}
	if errs := metavalidation.ValidateLabels(given, field.NewPath("labels")); len(errs) > 0 {
		return status.Error(codes.InvalidArgument, clip.Text(errs.ToAggregate().Error(), textLimit))
	}
	return nil
}

func checkLabels(policies *catalog, name string, given map[string]string) error {
	if err := ValidateLabels(given); err != nil {
		return err
	}
	if err := newFit(policies).check(policy.ClusterLabels(name, given)); err != nil {
		return status.Errorf(codes.FailedPrecondition, "with these labels, on cluster %s: %v", name, err)
	}
	return nil
}

// Admit belongs in the transaction that writes a joining cluster's record. It refuses labels whose policies would
// not fit together, and lets the transaction commit only while that verdict holds.
func (f *Fleet) Admit(tx *store.Tx, name string, clusterLabels map[string]string) error {
	if err := f.follower.Sync(tx.Context()); err != nil {
		return err
	}
	f.mu.Lock()
	policies, ledgerRevision := f.catalog, f.ledgerRevision
	f.mu.Unlock()
	if err := checkLabels(policies, name, clusterLabels); err != nil {
		return err
	}
	ledgerTable.Expect(tx, only, ledgerRevision)
	joinTable.Put(tx, only, &api.ClusterRecord{Name: name})
	return nil
}

func (s *snapshot) cluster(name string) *Cluster {
	i, found := slices.BinarySearchFunc(s.clusters, name, func(c *Cluster, name string) int { return strings.Compare(c.Name, name) })
	if !found {
		return nil
	}
	return s.clusters[i]
}

func (d *draft) changeCluster(c *Cluster, change func(*api.ClusterRecord)) {
	record := proto.CloneOf(c.record)
	change(record)
	store.Clusters.Expect(d.tx, c.Name, c.recordRevision)
	store.Clusters.Put(d.tx, c.Name, record)
	d.changed = true
}

// LabelCluster changes a cluster's labels, and so its policies, and returns the labels that it then has.
func (f *Fleet) LabelCluster(ctx context.Context, user string, request *api.LabelClusterRequest) (result map[string]string, err error) {
	err = f.edit(ctx, user, "cluster label", func(d *draft) error {
		c := d.base.cluster(request.GetCluster())
		if c == nil {
			return status.Errorf(codes.NotFound, "there is no cluster named %q; `hubctl get clusters` lists them", request.GetCluster())
		}
		result = labels.Merge(c.Labels, request.GetSet())
		for _, key := range request.GetRemove() {
			if _, both := request.GetSet()[key]; both {
				return status.Errorf(codes.InvalidArgument, "the label %q is both set and removed", key)
			}
			delete(result, key)
		}
		if maps.Equal(result, c.Labels) {
			return nil
		}
		d.changeCluster(c, func(record *api.ClusterRecord) { record.Labels = result })
		d.audit(c.Name, "from %q to %q", labels.Set(c.Labels).String(), labels.Set(result).String())
		return checkLabels(d.catalog, c.Name, result)
	})
	return result, err
}

// editClusters calls change for each named cluster that still exists.
// That takes an edit for every hundred or so, each with its own audit entry.
func (f *Fleet) editClusters(ctx context.Context, user, action, detail string, names []string, change func(*draft, *Cluster)) error {
	for len(names) > 0 {
		var taken int
		err := f.edit(ctx, user, action, func(d *draft) error {
			var changed []string
			for taken = 0; taken < len(names) && !d.tx.Full(); taken++ {
				if c := d.base.cluster(names[taken]); c != nil {
					change(d, c)
					changed = append(changed, c.Name)
				}
			}
			if len(changed) > 0 {
				d.audit(strings.Join(changed, ","), "%s", detail)
			}
			return nil
		})
		if err != nil {
			return err
		}
		names = names[taken:]
	}
	return nil
}

// SetBreakGlass suspends enforcement on the chosen clusters for a time or, if that is zero, ends the suspension.
func (f *Fleet) SetBreakGlass(ctx context.Context, user string, request *api.SetBreakGlassRequest) (*api.SetBreakGlassResponse, error) {
	selector, err := policy.Selector(request.GetClusters())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	breakGlass, detail, err := breakGlassOf(request, user)
	if err != nil {
		return nil, err
	}
	if err := f.follower.Sync(ctx); err != nil {
		return nil, err
	}
	s, response, matched := f.snapshot(), &api.SetBreakGlassResponse{}, false
	for c := range s.selectedBy(&revision{selector: selector}) {
		if matched = true; breakGlass == nil && !breakglass.Active(c.record.GetBreakGlass(), time.Now()) {
			continue
		}
		response.Clusters = append(response.Clusters, c.Name)
		if !c.Connected || c.held || s.ledger.GetSuspended() {
			response.Unreached = append(response.Unreached, c.Name)
		}
	}
	if !matched {
		return nil, status.Errorf(codes.NotFound, "no cluster matches %q; `hubctl get clusters` shows their labels",
			policy.FormatSelector(request.GetClusters()))
	}
	return response, f.editClusters(ctx, user, "break-glass", detail, response.Clusters, func(d *draft, c *Cluster) {
		d.changeCluster(c, func(record *api.ClusterRecord) { record.BreakGlass = breakGlass })
	})
}

func breakGlassOf(request *api.SetBreakGlassRequest, user string) (breakGlass *api.BreakGlass, detail string, err error) {
	duration, reason := request.GetDuration().AsDuration(), strings.TrimSpace(request.GetReason())
	switch err := checkMessage("reason", reason); {
	case err != nil:
		return nil, "", err
	case duration == 0:
		return nil, withMessage("ended", reason), nil
	case duration < 0 || duration > MaxBreakGlass:
		return nil, "", status.Errorf(codes.InvalidArgument, "break-glass can last up to %gh, not %gh", MaxBreakGlass.Hours(), duration.Hours())
	case reason == "":
		return nil, "", status.Error(codes.InvalidArgument, "break-glass needs a reason")
	}
	breakGlass = &api.BreakGlass{Until: timestamppb.New(time.Now().Add(duration)), Reason: reason, User: user}
	return breakGlass, fmt.Sprintf("for %v: %s", duration, reason), nil
}
