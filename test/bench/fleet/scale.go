package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"runtime"
	"time"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/test/process"
)

const (
	// settleTime follows each push before its CPU is read, so that writing the clusters' status is counted too.
	settleTime = 2 * time.Second
	// idleTime covers a heartbeat of every cluster.
	idleTime = 16 * time.Second
)

// measureScale runs the hub and then the peer, one after the other, so that each has the machine to itself.
func measureScale(ctx context.Context, o options, r *results) error {
	ours, err := measureHub(ctx, o, r)
	if err != nil {
		return err
	}
	theirs, err := measurePeer(ctx, o, r)
	if err != nil {
		return err
	}
	if ratio := theirs.bytes / ours.bytes; ratio < 0.99 || ratio > 1.01 {
		return fmt.Errorf("the peer sent %.0f bytes of policy to a cluster and the hub %.0f", theirs.bytes, ours.bytes)
	}
	r.add("push_vs_xds", theirs.cpu/ours.cpu)
	return nil
}

// cost is the median time, server CPU in seconds, and bodies and their bytes for each cluster, of a push.
type cost struct{ seconds, cpu, bodies, bytes float64 }

func measureHub(ctx context.Context, o options, r *results) (whole cost, err error) {
	s, err := simulate(ctx, o)
	if err != nil {
		return whole, err
	}
	defer s.stop()
	if err := s.grow(ctx, o.clusters/10); err != nil {
		return whole, err
	}
	tenth, err := s.measurePushes(ctx, o, bundlePolicies, 0)
	if err != nil {
		return whole, err
	}
	if err := s.grow(ctx, o.clusters); err != nil {
		return whole, err
	}
	if whole, err = s.measurePushes(ctx, o, bundlePolicies, 0); err != nil {
		return whole, err
	}
	r.add("clusters", float64(o.clusters))
	r.add("push_kib", whole.bytes/1024)
	r.add("push_seconds", whole.seconds)
	r.add("push_cpu_seconds", whole.cpu)
	r.add("push_cpu_over_a_tenth_of_the_clusters", whole.cpu/tenth.cpu)
	for _, measure := range []func(context.Context, options, *results) error{
		s.measureOnePolicy, s.measureStalled, s.measureStatus, s.measureDashboard, s.measureIdle, s.measureRestarts,
	} {
		if err := measure(ctx, o, r); err != nil {
			return whole, err
		}
	}
	return whole, nil
}

func (s *simulation) measurePushes(ctx context.Context, o options, policies, stalled int) (cost, error) {
	log.Printf("pushing %d policies to %d clusters", policies, len(s.clusters))
	reached := len(s.clusters) - stalled
	bodies, bytes := s.totals.bodies.Load(), s.totals.bodyBytes.Load()
	c, err := timePushes(ctx, o, s.Hub, func() (time.Duration, error) { return s.push(ctx, policies, reached) })
	c.bodies = float64(s.totals.bodies.Load()-bodies) / float64(o.pushes*reached)
	c.bytes = float64(s.totals.bodyBytes.Load()-bytes) / float64(o.pushes*reached)
	return c, err
}

// timePushes gives the median time, and the mean CPU, since garbage collection falls on some pushes only.
func timePushes(ctx context.Context, o options, server *process.Process, push func() (time.Duration, error)) (cost, error) {
	settle(ctx)
	before, err := server.CPUTime()
	if err != nil {
		return cost{}, err
	}
	var seconds []float64
	for range o.pushes {
		took, err := push()
		if err != nil {
			return cost{}, err
		}
		seconds = append(seconds, took.Seconds())
		settle(ctx)
	}
	after, err := server.CPUTime()
	return cost{seconds: median(seconds), cpu: (after - before).Seconds() / float64(o.pushes)}, err
}

// settle has the simulated clusters collect their garbage between pushes. Real ones would not use the hub's cores for it.
func settle(ctx context.Context) {
	go runtime.GC()
	rest(ctx, settleTime)
}

func rest(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (s *simulation) measureOnePolicy(ctx context.Context, o options, r *results) error {
	one, err := s.measurePushes(ctx, o, 1, 0)
	if err != nil {
		return err
	}
	r.add("push_one_policy_seconds", one.seconds)
	r.add("push_one_policy_cpu_seconds", one.cpu)
	r.add("push_one_policy_bodies", one.bodies)
	return nil
}

// measureStalled has a tenth of the clusters stop reading.
func (s *simulation) measureStalled(ctx context.Context, o options, r *results) error {
	stalled := s.clusters[:len(s.clusters)/10]
	for _, c := range stalled {
		c.stalled.Lock()
	}
	others, err := s.measurePushes(ctx, o, bundlePolicies, len(stalled))
	for _, c := range stalled {
		c.stalled.Unlock()
	}
	if err != nil {
		return err
	}
	r.add("push_past_stalled_seconds", others.seconds)
	return s.awaitFleet(ctx)
}

// measureStatus times answers just after a change, when the hub has none ready.
func (s *simulation) measureStatus(ctx context.Context, o options, r *results) error {
	var overviews, pages []float64
	timed := func(times *[]float64, call func() error) error {
		_, err := s.admin.LabelCluster(ctx, &api.LabelClusterRequest{
			Cluster: s.clusters[0].name, Set: map[string]string{"round": fmt.Sprint(len(overviews) + len(pages))},
		})
		if began := time.Now(); err == nil {
			err = call()
			*times = append(*times, time.Since(began).Seconds()*1000)
		}
		return err
	}
	for range 3 * o.pushes {
		if err := timed(&overviews, func() error { return s.checkOverview(ctx) }); err != nil {
			return err
		}
		if err := timed(&pages, func() error { return s.checkPage(ctx) }); err != nil {
			return err
		}
	}
	r.add("overview_ms", median(overviews))
	r.add("filtered_page_ms", median(pages))
	return nil
}

func (s *simulation) checkOverview(ctx context.Context) error {
	overview, err := s.status.GetOverview(ctx, &api.GetOverviewRequest{})
	if got := enforced(overview.GetStates()); err == nil && got != len(s.clusters) {
		return fmt.Errorf("the overview shows %d of %d clusters enforced", got, len(s.clusters))
	}
	return err
}

func (s *simulation) checkPage(ctx context.Context) error {
	page, err := s.status.ListClusters(ctx, &api.ListClustersRequest{
		PageSize: 100, Selector: "env=prod", Policy: "policy-07", States: []api.State{api.State_STATE_ENFORCED}, Search: "cluster",
	})
	if want := (len(s.clusters) + 2) / 3; err == nil && int(page.GetTotal()) != want {
		return fmt.Errorf("the filter finds %d clusters, not %d", page.GetTotal(), want)
	}
	return err
}

func (s *simulation) measureIdle(ctx context.Context, _ options, r *results) error {
	log.Print("idling")
	rest(ctx, settleTime)
	cpuBefore, err := s.Hub.CPUTime()
	if err != nil {
		return err
	}
	revisionBefore, err := s.storeRevision(ctx)
	if err != nil {
		return err
	}
	rest(ctx, idleTime)
	cpuAfter, err := s.Hub.CPUTime()
	if err != nil {
		return err
	}
	revisionAfter, err := s.storeRevision(ctx)
	r.add("idle_cpu_percent", 100*(cpuAfter-cpuBefore).Seconds()/idleTime.Seconds())
	r.add("idle_store_writes", revisionAfter-revisionBefore)
	return err
}

// measureRestarts kills the hub twice. The second time every certificate is due, and a policy changes at once.
func (s *simulation) measureRestarts(ctx context.Context, _ options, r *results) error {
	log.Print("killing and restarting the hub")
	peak, began, err := s.restart()
	if err != nil {
		return err
	}
	if err := s.awaitFleet(ctx); err != nil {
		return err
	}
	r.add("reconnect_seconds", time.Since(began).Seconds())
	if _, err := s.push(ctx, bundlePolicies, len(s.clusters)); err != nil {
		return err
	}
	if err := s.ageCertificates(); err != nil {
		return err
	}
	secondPeak, began, err := s.restart()
	if err != nil {
		return err
	}
	stopAsking := s.askForStatus(ctx)
	_, err = s.push(ctx, bundlePolicies, len(s.clusters))
	took := time.Since(began)
	slowest, askErr := stopAsking()
	if err := errors.Join(err, askErr); err != nil {
		return err
	}
	r.add("renewal_storm_seconds", took.Seconds())
	r.add("renewal_storm_slowest_status_seconds", slowest.Seconds())
	if renewals := s.totals.renewals.Load(); int(renewals) != len(s.clusters) {
		return fmt.Errorf("%d of %d clusters renewed their certificate", renewals, len(s.clusters))
	}
	rest(ctx, 5*settleTime) // The hub notes the renewals afterwards.
	lastPeak, err := s.Hub.MemoryMiB("VmHWM")
	r.add("renewal_storm_rss_mib", lastPeak)
	r.add("hub_rss_mib", max(peak, secondPeak, lastPeak))
	return err
}

// restart returns the peak memory of the process that it killed, and when it did so.
func (s *simulation) restart() (peak float64, killed time.Time, err error) {
	if peak, err = s.Hub.MemoryMiB("VmHWM"); err != nil {
		return 0, killed, err
	}
	killed = time.Now()
	s.Hub.Kill()
	if err := s.Hub.Start(); err != nil {
		return 0, killed, err
	}
	err = s.Hub.WaitUntil(s.lifetime, func(context.Context) error {
		conn, err := net.Dial("tcp", s.HubAddress)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return peak, killed, errors.Join(err, s.dial())
}

// askForStatus runs hubctl again and again, as an operator would, until the returned function asks for the longest
// run. A call from this process would wait behind the simulated clusters' own work.
func (s *simulation) askForStatus(ctx context.Context) func() (time.Duration, error) {
	asking, stop := context.WithCancel(ctx)
	done := make(chan error, 1)
	var slowest time.Duration
	go func() {
		var err error
		for ; err == nil && asking.Err() == nil; rest(asking, time.Second) {
			began := time.Now()
			err = s.Hubctl(ctx, "", "get", "policies").Err()
			slowest = max(slowest, time.Since(began))
		}
		done <- err
	}()
	return func() (time.Duration, error) {
		stop()
		err := <-done
		return slowest, err
	}
}
