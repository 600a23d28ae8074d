package hardening

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/hardening"
)

// syncTimeout is how long an examination waits for a list that RBAC may never allow.
const syncTimeout = 5 * time.Second

// sources are the watched objects that tell how the components run.
type sources struct {
	store       state.Store
	pods, scans cache.SharedInformer
}

// watchSources follows them until ctx ends, and notifies changed of what matters.
func watchSources(ctx context.Context, store state.Store, changed state.Signal) *sources {
	watch := func(resource, namespace, selector string, example runtime.Object, transform cache.TransformFunc) cache.SharedInformer {
		informer := cache.NewSharedInformer(cache.NewFilteredListWatchFromClient(store.Client.CoreV1().RESTClient(), resource, namespace,
			func(options *metav1.ListOptions) { options.LabelSelector = selector }), example, 0)
		// Neither call fails before the informer runs.
		_ = informer.SetTransform(transform)
		_, _ = informer.AddEventHandler(cache.FilteringResourceEventHandler{
			FilterFunc: func(object any) bool {
				pod, isPod := object.(*corev1.Pod)
				return !isPod || len(pod.Spec.Containers) > 0
			},
			Handler: cache.ResourceEventHandlerFuncs{
				AddFunc: func(any) { changed.Notify() }, UpdateFunc: func(_, _ any) { changed.Notify() }, DeleteFunc: func(any) { changed.Notify() },
			},
		})
		go informer.RunWithContext(ctx)
		return informer
	}
	return &sources{
		store: store,
		pods:  watch("pods", metav1.NamespaceSystem, "", &corev1.Pod{}, keepComponents),
		scans: watch("configmaps", store.Namespace, scanLabel+"=true", &corev1.ConfigMap{}, decodeScan),
	}
}

// keepComponents empties every pod but the control plane's mirror pods and kube-proxy's.
func keepComponents(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	kept := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion}}
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	if (mirror || pod.Labels["k8s-app"] == string(hardening.Proxy)) && pod.DeletionTimestamp == nil && hardening.RunsComponent(pod) {
		kept.Spec = corev1.PodSpec{NodeName: pod.Spec.NodeName, Containers: pod.Spec.Containers, Volumes: pod.Spec.Volumes}
		if mirror {
			kept.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
		}
	}
	return kept, nil
}

// cluster holds each component's processes by node.
type cluster map[hardening.Component]map[string]*hardening.Process

func (c cluster) add(component hardening.Component, node string, process *hardening.Process) {
	if c[component] == nil {
		c[component] = map[string]*hardening.Process{}
	}
	c[component][node] = process
}

// read returns what the pods and the scans show. A scan sees more, so it wins. The error says what is missing.
func (s *sources) read(ctx context.Context) (cluster, error) {
	waiting, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	var missing error
	if !cache.WaitFor(waiting, "", s.pods.HasSyncedChecker(), s.scans.HasSyncedChecker()) {
		missing = errors.New("the agent cannot list and watch the pods of kube-system, or the nodes' scans")
	}

	found, volumes := cluster{}, s.configMapVolumes(ctx)
	for _, item := range s.pods.GetStore().List() {
		pod := item.(*corev1.Pod)
		origin := "its pod"
		if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
			origin = "its mirror pod"
		}
		if component, process := hardening.FromPod(pod, origin, volumes); process != nil && pod.Spec.NodeName != "" {
			found.add(component, pod.Spec.NodeName, process)
		}
	}
	for node, scan := range s.newestScans() {
		for component, process := range scan.facts.Processes {
			if process != nil && (process.Unreadable == "" || process.Origin != "" || found[component][node] == nil) {
				found.add(component, node, process)
			}
		}
	}
	return found, missing
}

// newestScans returns one scan for each node, which has two pods during an upgrade.
func (s *sources) newestScans() map[string]*publishedScan {
	newest := map[string]*publishedScan{}
	for _, item := range s.scans.GetStore().List() {
		scan := item.(*publishedScan)
		if other := newest[scan.node]; scan.facts != nil && (other == nil || other.CreationTimestamp.Before(&scan.CreationTimestamp)) {
			newest[scan.node] = scan
		}
	}
	return newest
}

// configMapVolumes reads the files that pods get from ConfigMaps, fetching each ConfigMap once.
func (s *sources) configMapVolumes(ctx context.Context) hardening.VolumeReader {
	fetches := map[string]func() (*corev1.ConfigMap, error){}
	return func(volume corev1.VolumeSource, key string) ([]byte, string, error) {
		if volume.ConfigMap == nil {
			return hardening.NoVolumes(volume, key)
		}
		name := volume.ConfigMap.Name
		for _, item := range volume.ConfigMap.Items {
			if item.Path == key {
				key = item.Key
				break
			}
		}
		if fetches[name] == nil {
			fetches[name] = sync.OnceValues(func() (*corev1.ConfigMap, error) {
				return s.store.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
			})
		}
		place := fmt.Sprintf("%s in ConfigMap kube-system/%s", key, name)
		configMap, err := fetches[name]()
		if err != nil {
			return nil, place, err
		}
		text, ok := configMap.Data[key]
		if !ok {
			return nil, place, errors.New("no such key")
		}
		return []byte(text), place, nil
	}
}

func (c cluster) has(node string) bool {
	for _, processes := range c {
		if processes[node] != nil {
			return true
		}
	}
	return false
}
