package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/kube"
)

// largeCluster is one real member in which further webhook pods exist as API objects. They report what its one
// real webhook does.
type largeCluster struct {
	*hub
	core corev1client.CoreV1Interface
	pods []*corev1.Pod
	// original is the name of the real webhook's report, and digest what it last said.
	original, digest string
}

// measureNodes times a change in a cluster with many nodes, and takes the agent's CPU for it.
func measureNodes(ctx context.Context, o options, r *results) error {
	h, err := startHub(ctx, o, 1)
	if err != nil {
		return err
	}
	defer h.stop()
	member := h.Members[0]
	c := &largeCluster{hub: h, core: kube.Client(member.Cluster.Agent).CoreV1()}
	reports, err := c.core.ConfigMaps(names.DefaultNamespace).List(ctx, metav1.ListOptions{LabelSelector: "hookfleet.dev/report"})
	if err != nil || len(reports.Items) != 1 {
		return fmt.Errorf("find the webhook's report: %w", err)
	}
	c.original = reports.Items[0].Name

	version := 0
	for _, nodes := range []int{100, 1000} {
		log.Printf("changing the bundle in a cluster of %d nodes", nodes)
		if err := c.grow(ctx, nodes); err != nil {
			return err
		}
		each, err := timePushes(ctx, o, member.Agent, func() (time.Duration, error) {
			version++
			return c.change(ctx, version)
		})
		if err != nil {
			return err
		}
		r.add(fmt.Sprintf("nodes_%d_enforced_seconds", nodes), each.seconds)
		r.add(fmt.Sprintf("nodes_%d_agent_cpu_seconds", nodes), each.cpu)
	}
	peak, err := member.Agent.MemoryMiB("VmHWM")
	r.add("nodes_1000_agent_rss_mib", peak)
	return err
}

func (c *largeCluster) grow(ctx context.Context, nodes int) error {
	pods := c.core.Pods(names.DefaultNamespace)
	for len(c.pods) < nodes-1 {
		pod, err := pods.Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "serve-", Labels: map[string]string{"hookfleet.dev/serve": "true"}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "agent", Image: "example.com/agent:1"}}},
		}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		if _, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
			return err
		}
		if _, err := c.core.ConfigMaps(pod.Namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: reportOf(pod, nil)}, metav1.CreateOptions{}); err != nil {
			return err
		}
		c.pods = append(c.pods, pod)
	}
	return nil
}

func reportOf(pod *corev1.Pod, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: "hookfleet-report-" + pod.Name, Labels: labels,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
	}
}

// change sets a new bundle, and returns how long it takes until the hub says that every pod enforces it.
func (c *largeCluster) change(ctx context.Context, version int) (time.Duration, error) {
	request, err := bundle(bundlePolicies, version)
	if err != nil {
		return 0, err
	}
	if _, _, err := c.realReport(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	if _, err := c.admin.SetPolicies(ctx, request); err != nil {
		return 0, err
	}
	err = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		report, changed, err := c.realReport(ctx)
		if err == nil && changed {
			err = c.repeat(ctx, report)
		}
		if err != nil {
			return false, err
		}
		got, err := c.status.GetCluster(ctx, &api.GetClusterRequest{Name: c.Members[0].Name})
		cluster := got.GetCluster()
		return cluster.GetState() == api.State_STATE_ENFORCED && int(cluster.GetReport().GetPodsServing()) == len(c.pods)+1, err
	})
	return time.Since(began), err
}

// realReport reads the real webhook's report, and tells whether it serves something else than at the last call.
func (c *largeCluster) realReport(ctx context.Context) (object *corev1.ConfigMap, changed bool, err error) {
	if object, err = c.core.ConfigMaps(names.DefaultNamespace).Get(ctx, c.original, metav1.GetOptions{}); err != nil {
		return nil, false, err
	}
	report := &api.PodReport{}
	err = proto.Unmarshal(object.BinaryData["report.pb"], report)
	changed, c.digest = report.GetDigest() != c.digest, report.GetDigest()
	return object, changed, err
}

func (c *largeCluster) repeat(ctx context.Context, report *corev1.ConfigMap) error {
	var writes errgroup.Group
	writes.SetLimit(16)
	for _, pod := range c.pods {
		writes.Go(func() error {
			copied := &corev1.ConfigMap{ObjectMeta: reportOf(pod, report.Labels), Data: report.Data, BinaryData: report.BinaryData}
			_, err := c.core.ConfigMaps(pod.Namespace).Update(ctx, copied, metav1.UpdateOptions{})
			return err
		})
	}
	return writes.Wait()
}
