package converge

import (
	"context"
	"fmt"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"hookfleet.dev/hookfleet/agent/internal/registration"
	"hookfleet.dev/hookfleet/agent/internal/state"
)

// Loop runs a Controller for one term of leadership.
type Loop struct {
	Registrar *registration.Registrar

	wake chan event.TypedGenericEvent[struct{}]
}

// NewLoop returns a loop with a registrar that wakes it.
func NewLoop(store state.Store, ownerRole string) *Loop {
	l := &Loop{wake: make(chan event.TypedGenericEvent[struct{}], 1)}
	l.Registrar = registration.NewRegistrar(store.Client, store.Namespace, ownerRole, l.Wake)
	return l
}

// Wake has the controller make a pass at once. It never blocks.
func (l *Loop) Wake() {
	select {
	case l.wake <- event.TypedGenericEvent[struct{}]{}:
	default:
	}
}

// Run runs the controller, its parts and the other tasks until ctx ends.
func (l *Loop) Run(ctx context.Context, c *Controller, tasks ...func(context.Context)) error {
	// Each term has a controller of the same name.
	passes, err := controller.NewUnmanaged("converge", controller.Options{Reconciler: c, Logger: log.Log, SkipNameValidation: new(true)})
	if err == nil {
		onlyKey := func(context.Context, struct{}) []reconcile.Request { return []reconcile.Request{{}} }
		err = passes.Watch(source.Channel(l.wake, handler.TypedEnqueueRequestsFromMapFunc(onlyKey)))
	}
	if err != nil {
		return fmt.Errorf("set up the controller: %w", err)
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, task := range append(tasks,
		c.Servers.Run, c.Registrar.Run, c.watchSecret,
		func(ctx context.Context) { c.Keeper.Run(ctx, l.Wake) },
		func(ctx context.Context) { c.Gate.Run(ctx, l.Wake) },
		func(ctx context.Context) { c.Prover.Run(ctx, l.Wake) },
	) {
		running.Go(func() { task(ctx) })
	}
	return passes.Start(ctx)
}
