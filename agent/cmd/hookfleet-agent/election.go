package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"hookfleet.dev/hookfleet/pkg/names"
)

// campaign runs lead whenever this process is the leader, until ctx ends. Losing the election ends only lead's
// context, where controller-runtime's manager would end the process and the webhook with it.
func (a *agent) campaign(ctx context.Context, lead func(context.Context) error) error {
	for ctx.Err() == nil {
		if err := a.standOnce(ctx, lead); err != nil {
			return err
		}
	}
	return nil
}

func (a *agent) standOnce(ctx context.Context, lead func(context.Context) error) error {
	elected := make(chan context.Context, 1)
	ctx, lapse := context.WithCancel(ctx)
	defer lapse()
	// The limit is just beyond the time for which the elector tries to renew.
	lock := &fence{limit: a.leaseDuration * 5 / 6, end: lapse, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: a.namespace, Name: names.LeaderLease},
		Client:     a.store.Client.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: a.process.Name},
	}}
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: names.LeaderLease, Lock: lock,
		LeaseDuration: a.leaseDuration, RenewDeadline: a.leaseDuration * 2 / 3, RetryPeriod: a.leaseDuration * 2 / 15,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return fmt.Errorf("set up the election: %w", err)
	}
	// The lease is given up only after the work has stopped.
	standing, withdraw := context.WithCancel(context.WithoutCancel(ctx))
	withdrawn := make(chan struct{})
	go func() {
		defer close(withdrawn)
		elector.Run(standing)
	}()
	defer func() {
		withdraw()
		<-withdrawn
	}()
	select {
	case <-ctx.Done():
	case term := <-elected:
		term, resign := context.WithCancel(context.WithValue(term, fenceKey{}, lock))
		defer resign()
		defer context.AfterFunc(ctx, resign)()
		serveTerm(term, lead)
	}
	return nil
}

func serveTerm(term context.Context, lead func(context.Context) error) {
	slog.Info("leading the sync role")
	defer slog.Info("no longer leading the sync role")
	for {
		if err := lead(term); term.Err() == nil {
			slog.Error("the sync role failed, and starts again", "error", err)
		}
		select {
		case <-term.Done():
			return
		case <-time.After(2 * time.Second):
		}
	}
}
