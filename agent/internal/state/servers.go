package state

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/mirror"
)

// A stopped process's report is kept for a while, so that a sync role that starts later still counts its activity.
const abandonedAfter = 10 * time.Minute

// Server is one live serve process, as sync sees it.
type Server struct {
	Name string
	// Ready means that the API server may be sending it requests.
	Ready bool
	// Report is nil until it has written one. Its activity is left out.
	Report *api.PodReport
}

// Servers follows the serve processes: pods by their status, and others by the renewal of their reports.
type Servers struct {
	store    Store
	reported func(*api.PodReport)
	changed  func()

	mu      sync.Mutex
	pods    *mirror.Mirror
	reports map[string]*sighting
}

type sighting struct {
	report          *api.PodReport
	resourceVersion string
	inPod           bool
	renewed         time.Time
	alive           bool
}

// NewServers returns a follower that passes every version of every report to reported, and calls changed when
// List may have changed.
func (s Store) NewServers(reported func(*api.PodReport), changed func()) *Servers {
	return &Servers{store: s, reported: reported, changed: changed, reports: map[string]*sighting{}}
}

// Run follows the processes until ctx ends.
func (s *Servers) Run(ctx context.Context) {
	pods := mirror.New(mirror.Options{Source: s.labelled("pods", ServeLabel), Example: &corev1.Pod{}, Transform: trimPod, Seen: func(any) { s.changed() }})
	var reports *mirror.Mirror
	reports = mirror.New(mirror.Options{Source: s.labelled("configmaps", reportLabel), Example: &corev1.ConfigMap{}, Seen: func(object any) {
		configMap := object.(*corev1.ConfigMap)
		s.see(configMap, reports.Get(configMap.Namespace, configMap.Name) != nil)
	}})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { pods.Run(ctx) })
	running.Go(func() { reports.Run(ctx) })
	if !pods.Await(ctx) || !reports.Await(ctx) {
		return
	}
	s.mu.Lock()
	s.pods = pods
	s.mu.Unlock()
	s.changed()

	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			s.expire(ctx)
		}
	}
}

func (s *Servers) labelled(resource, label string) cache.ListerWatcher {
	return cache.NewFilteredListWatchFromClient(s.store.Client.CoreV1().RESTClient(), resource, s.store.Namespace,
		func(options *metav1.ListOptions) { options.LabelSelector = label + "=true" })
}

// trimPod drops what nobody reads, since a cluster has a pod for every node.
func trimPod(object any) (any, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		pod.Spec, pod.Status = corev1.PodSpec{}, corev1.PodStatus{Phase: pod.Status.Phase, Conditions: pod.Status.Conditions}
	}
	return object, nil
}

func (s *Servers) see(configMap *corev1.ConfigMap, exists bool) {
	report := &api.PodReport{}
	if err := proto.Unmarshal(configMap.BinaryData[reportKey], report); err != nil {
		report = &api.PodReport{Error: "its report is corrupt"}
	}
	s.reported(report)
	if s.record(configMap, report, exists) {
		s.changed()
	}
}

// record reports whether anything but the activity changed.
func (s *Servers) record(configMap *corev1.ConfigMap, report *api.PodReport, exists bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := strings.TrimPrefix(configMap.Name, reportPrefix)
	old := s.reports[name]
	if !exists {
		delete(s.reports, name)
		return true
	}
	if old != nil && old.resourceVersion == configMap.ResourceVersion {
		return false
	}
	renewed, _ := time.Parse(time.RFC3339Nano, configMap.Data[renewedKey]) // Unreadable counts as stopped.
	stopped := renewed.IsZero()
	// The writer's clock is trusted only for a report that was there before this process looked.
	if old != nil || stopped || renewed.After(time.Now()) {
		renewed = time.Now()
	}
	seen := &sighting{
		report: &api.PodReport{
			Digest: report.Digest, Error: report.Error, Instance: report.Instance, Certificate: report.Certificate, LowestTlsVersion: report.LowestTlsVersion,
		},
		resourceVersion: configMap.ResourceVersion,
		inPod:           len(configMap.OwnerReferences) > 0,
		renewed:         renewed,
		alive:           !stopped && time.Since(renewed) < silenceLimit,
	}
	s.reports[name] = seen
	return old == nil || old.alive != seen.alive || !proto.Equal(old.report, seen.report)
}

// expire notices silent processes, and deletes the reports that no pod owns once they are abandoned.
func (s *Servers) expire(ctx context.Context) {
	var abandoned []string
	died := false
	s.mu.Lock()
	for name, seen := range s.reports {
		switch silence := time.Since(seen.renewed); {
		case seen.inPod:
		case seen.alive && silence >= silenceLimit:
			seen.alive, died = false, true
		case silence >= abandonedAfter:
			seen.renewed = time.Now() // Spaces out the attempts.
			abandoned = append(abandoned, name)
		}
	}
	s.mu.Unlock()
	if died {
		s.changed()
	}
	for _, name := range abandoned {
		if err := s.store.Client.CoreV1().ConfigMaps(s.store.Namespace).Delete(ctx, reportPrefix+name, metav1.DeleteOptions{}); err != nil {
			slog.Warn("cannot delete an abandoned report", "process", name, "error", err)
		}
	}
}

// List returns the live processes ordered by name, and false until they are known.
func (s *Servers) List() ([]Server, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pods == nil {
		return nil, false
	}
	var servers []Server
	for _, item := range s.pods.List() {
		pod := item.(*corev1.Pod)
		// A pod that is being deleted has left the Service, and on a lost node it would never report again.
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		server := Server{Name: pod.Name, Ready: slices.ContainsFunc(pod.Status.Conditions, isReady)}
		if seen := s.reports[pod.Name]; seen != nil {
			server.Report = seen.report
		}
		servers = append(servers, server)
	}
	for name, seen := range s.reports {
		if !seen.inPod && seen.alive {
			servers = append(servers, Server{Name: name, Ready: seen.report.Digest != "" && seen.report.Certificate != "", Report: seen.report})
		}
	}
	slices.SortFunc(servers, func(a, b Server) int { return cmp.Compare(a.Name, b.Name) })
	return servers, true
}

// Instances returns the instance of every report that exists, whether or not its process lives.
func (s *Servers) Instances() map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	instances := make(map[string]bool, len(s.reports))
	for _, seen := range s.reports {
		instances[seen.report.Instance] = true
	}
	return instances
}

func isReady(condition corev1.PodCondition) bool {
	return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
}
