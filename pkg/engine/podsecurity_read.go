package engine

import (
	"fmt"
	"iter"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// maxPodParts bounds memory, since three bytes of a review can become a container of 400.
const maxPodParts = 100_000

var containerLists = []string{"initContainers", "containers", "ephemeralContainers"}

// readPod decodes only what Pod Security's checks read, since decoding a whole Pod costs several times all the rest
// of a review. Tests hold it to a full decoding. The checks treat init and ephemeral containers like any other, so
// all are put in Containers, in the checks' own order.
func readPod(source *document.Value) (*corev1.PodTemplateSpec, error) {
	spec, containers := source.Get("spec"), 0
	for _, list := range containerLists {
		containers += spec.Get(list).Len()
	}
	if parts := containers + spec.Get("volumes").Len(); parts > maxPodParts {
		return nil, fmt.Errorf("the pod has %d containers and volumes, and the limit is %d", parts, maxPodParts)
	}
	pod := &corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		HostNetwork: spec.Get("hostNetwork").IsTrue(),
		HostPID:     spec.Get("hostPID").IsTrue(),
		HostIPC:     spec.Get("hostIPC").IsTrue(),
		Containers:  make([]corev1.Container, 0, containers),
		Volumes:     readVolumes(spec.Get("volumes")),
	}}
	if annotations := source.At("metadata", "annotations"); annotations.Len() > 0 {
		pod.Annotations = make(map[string]string, annotations.Len())
		for _, annotation := range annotations.All {
			pod.Annotations[annotation.Key()] = annotation.Text()
		}
	}
	if hostUsers := spec.Get("hostUsers"); hostUsers.Kind() == document.Bool {
		pod.Spec.HostUsers = new(hostUsers.IsTrue())
	}
	if os := spec.Get("os"); os.Kind() == document.Object {
		pod.Spec.OS = &corev1.PodOS{Name: corev1.OSName(os.Get("name").Text())}
	}
	if err := readSecurityContext(spec, &pod.Spec.SecurityContext); err != nil {
		return nil, fmt.Errorf("read the pod's securityContext: %w", err)
	}
	for container := range containersOf(spec) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{})
		if err := readContainer(container, &pod.Spec.Containers[len(pod.Spec.Containers)-1]); err != nil {
			return nil, err
		}
	}
	return pod, nil
}

func containersOf(spec *document.Value) iter.Seq[*document.Value] {
	return func(yield func(*document.Value) bool) {
		for _, list := range containerLists {
			for _, container := range spec.Get(list).All {
				if !yield(container) {
					return
				}
			}
		}
	}
}

func readContainer(source *document.Value, container *corev1.Container) error {
	container.Name = source.Get("name").Text()
	for _, port := range source.Get("ports").All {
		if hostPort, ok := port.Get("hostPort").Int(); ok {
			container.Ports = append(container.Ports, corev1.ContainerPort{HostPort: int32(hostPort)})
		}
	}
	container.LivenessProbe = readProbeHosts(source.Get("livenessProbe"))
	container.ReadinessProbe = readProbeHosts(source.Get("readinessProbe"))
	container.StartupProbe = readProbeHosts(source.Get("startupProbe"))
	if lifecycle := source.Get("lifecycle"); lifecycle != nil {
		container.Lifecycle = &corev1.Lifecycle{
			PostStart: readHandlerHosts(lifecycle.Get("postStart")), PreStop: readHandlerHosts(lifecycle.Get("preStop")),
		}
	}
	if err := readSecurityContext(source, &container.SecurityContext); err != nil {
		return fmt.Errorf("read the securityContext of container %q: %w", container.Name, err)
	}
	return nil
}

func readSecurityContext[T any](owner *document.Value, into **T) error {
	source := owner.Get("securityContext")
	if source.Kind() == document.Null {
		return nil
	}
	*into = new(T)
	return json.Unmarshal([]byte(source.JSON()), *into)
}

func readProbeHosts(source *document.Value) *corev1.Probe {
	handler := readHandlerHosts(source)
	if handler == nil {
		return nil
	}
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: handler.HTTPGet, TCPSocket: handler.TCPSocket}}
}

func readHandlerHosts(source *document.Value) *corev1.LifecycleHandler {
	httpHost, tcpHost := source.At("httpGet", "host").Text(), source.At("tcpSocket", "host").Text()
	if httpHost == "" && tcpHost == "" {
		return nil
	}
	return &corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Host: httpHost}, TCPSocket: &corev1.TCPSocketAction{Host: tcpHost}}
}

// volumeSourceFields gives the index in corev1.VolumeSource of each type of volume.
var volumeSourceFields = func() map[string]int {
	indexes := map[string]int{}
	for field := range reflect.TypeFor[corev1.VolumeSource]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		indexes[name] = field.Index[0]
	}
	return indexes
}()

// readVolumes keeps each volume's name and type.
func readVolumes(source *document.Value) []corev1.Volume {
	volumes := make([]corev1.Volume, source.Len())
	for i, volume := range source.All {
		volumes[i].Name = volume.Get("name").Text()
		for _, member := range volume.All {
			if index, ok := volumeSourceFields[member.Key()]; ok && member.Kind() != document.Null {
				field := reflect.ValueOf(&volumes[i].VolumeSource).Elem().Field(index)
				field.Set(reflect.New(field.Type().Elem()))
			}
		}
	}
	return volumes
}
