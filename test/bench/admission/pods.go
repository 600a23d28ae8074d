package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
)

const creator = "system:serviceaccount:kube-system:replicaset-controller"

var (
	podKind     = metav1.GroupVersionKind{Version: "v1", Kind: "Pod"}
	podResource = metav1.GroupVersionResource{Version: "v1", Resource: "pods"}
	dryRun      = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
)

func podNamespace() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{corev1.LabelMetadataName: "shop"}}}
}

// faults each break the restricted Pod Security Standard, and what most policy libraries ask.
var faults = []func(*corev1.PodSpec){
	func(spec *corev1.PodSpec) { spec.HostPID = true },
	func(spec *corev1.PodSpec) { spec.Containers[1].SecurityContext.AllowPrivilegeEscalation = new(true) },
	func(spec *corev1.PodSpec) { spec.Containers[0].SecurityContext = nil },
	func(spec *corev1.PodSpec) {
		spec.Volumes[0].VolumeSource = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/log"}}
	},
}

// newPod returns the well-kept pod of a number.
func newPod(number, containers int, labels map[string]string) *corev1.Pod {
	random := rand.New(rand.NewPCG(uint64(number), 0))
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("checkout-%x", random.Uint32()), Namespace: podNamespace().Name,
			Labels: map[string]string{"app": "checkout", "app.kubernetes.io/version": fmt.Sprintf("1.%d.0", random.IntN(100))},
		},
		Spec: corev1.PodSpec{
			AutomountServiceAccountToken: new(false),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsUser: new(10000 + random.Int64N(1000)), RunAsNonRoot: new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Volumes: []corev1.Volume{{Name: "cache", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		},
	}
	maps.Copy(pod.Labels, labels)
	for i := range containers {
		pod.Spec.Containers = append(pod.Spec.Containers, newContainer(random, i))
	}
	return pod
}

func newContainer(random *rand.Rand, index int) corev1.Container {
	port := int32(8000 + index)
	amounts := func(cpu, memory int) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse(fmt.Sprintf("%dm", cpu+random.IntN(500))),
			corev1.ResourceMemory: resource.MustParse(fmt.Sprintf("%dMi", memory+random.IntN(256))),
		}
	}
	container := corev1.Container{
		Name:           fmt.Sprintf("part-%d", index),
		Image:          fmt.Sprintf("example.com/shop/part-%d:1.%d.%d", index, random.IntN(100), random.IntN(10)),
		Ports:          []corev1.ContainerPort{{ContainerPort: port}},
		Resources:      corev1.ResourceRequirements{Requests: amounts(100, 128), Limits: amounts(1000, 512)},
		VolumeMounts:   []corev1.VolumeMount{{Name: "cache", MountPath: "/cache"}},
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt32(port)}}},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	for _, name := range []string{"LOG_LEVEL", "REGION", "WORKERS"}[:1+random.IntN(3)] {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: fmt.Sprintf("v%d", random.IntN(1000))})
	}
	return container
}

// review is a request to post, with the verdict that it must get.
type review struct {
	body    []byte
	uid     string
	allowed bool
}

// completed has an API server add the defaults and the managed fields that a webhook would see.
func completed(ctx context.Context, cluster kubernetes.Interface, pod *corev1.Pod) (*corev1.Pod, error) {
	pod, err := cluster.CoreV1().Pods(pod.Namespace).Create(ctx, pod, dryRun)
	if err != nil {
		return nil, fmt.Errorf("make a pod: %w", err)
	}
	pod.APIVersion, pod.Kind = podKind.Version, podKind.Kind
	return pod, nil
}

func newReview(pod *corev1.Pod, allowed bool) (review, error) {
	uid := uuid.NewUUID()
	body, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: uid, Kind: podKind, Resource: podResource, RequestKind: &podKind, RequestResource: &podResource,
			Name: pod.Name, Namespace: pod.Namespace, Operation: admissionv1.Create, DryRun: new(false),
			UserInfo: authenticationv1.UserInfo{
				Username: creator, UID: string(uuid.NewUUID()),
				Groups: []string{"system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"},
			},
			Object:  runtime.RawExtension{Object: pod},
			Options: runtime.RawExtension{Raw: []byte(`{"kind":"CreateOptions","apiVersion":"meta.k8s.io/v1"}`)},
		},
	})
	return review{body: body, uid: string(uid), allowed: allowed}, err
}
