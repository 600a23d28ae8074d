package apiserver

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

func defaultPodPart(part any) {
	switch o := part.(type) {
	case *corev1.Pod:
		defaultPod(o)
	case *corev1.PodSpec:
		set(&o.DNSPolicy, corev1.DNSClusterFirst)
		set(&o.RestartPolicy, corev1.RestartPolicyAlways)
		set(&o.SchedulerName, corev1.DefaultSchedulerName)
		setPointer(&o.SecurityContext, corev1.PodSecurityContext{})
		setPointer(&o.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
		set(&o.ServiceAccountName, o.DeprecatedServiceAccount)
		o.DeprecatedServiceAccount = o.ServiceAccountName
	case *corev1.EphemeralContainerCommon:
		defaultPodPart((*corev1.Container)(o))
	case *corev1.Container:
		set(&o.ImagePullPolicy, pullPolicy(o.Image))
		set(&o.TerminationMessagePath, corev1.TerminationMessagePathDefault)
		set(&o.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	case *corev1.ContainerPort:
		set(&o.Protocol, corev1.ProtocolTCP)
	case *corev1.Probe:
		set(&o.TimeoutSeconds, 1)
		set(&o.PeriodSeconds, 10)
		set(&o.SuccessThreshold, 1)
		set(&o.FailureThreshold, 3)
	case *corev1.HTTPGetAction:
		set(&o.Path, "/")
		set(&o.Scheme, corev1.URISchemeHTTP)
	case *corev1.GRPCAction:
		setPointer(&o.Service, "")
	case *corev1.ObjectFieldSelector:
		set(&o.APIVersion, "v1")
	}
}

// defaultPod holds the defaults that a Pod gets and a pod template does not.
func defaultPod(pod *corev1.Pod) {
	setPointer(&pod.Spec.EnableServiceLinks, corev1.DefaultEnableServiceLinks)
	for _, c := range containers(pod) {
		fillResources(&c.Resources.Requests, c.Resources.Limits)
		for i := 0; pod.Spec.HostNetwork && i < len(c.Ports); i++ {
			set(&c.Ports[i].HostPort, c.Ports[i].ContainerPort)
		}
	}
}

func containers(pod *corev1.Pod) []*corev1.Container {
	var all []*corev1.Container
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

func pullPolicy(image string) corev1.PullPolicy {
	name, _, hasDigest := strings.Cut(image, "@")
	_, tag, hasTag := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	if tag == "latest" || image != "" && !hasTag && !hasDigest {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func defaultVolumePart(part any) {
	switch o := part.(type) {
	case *corev1.VolumeSource:
		set(o, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	case *corev1.SecretVolumeSource:
		setPointer(&o.DefaultMode, corev1.SecretVolumeSourceDefaultMode)
	case *corev1.ConfigMapVolumeSource:
		setPointer(&o.DefaultMode, corev1.ConfigMapVolumeSourceDefaultMode)
	case *corev1.DownwardAPIVolumeSource:
		setPointer(&o.DefaultMode, corev1.DownwardAPIVolumeSourceDefaultMode)
	case *corev1.ProjectedVolumeSource:
		setPointer(&o.DefaultMode, corev1.ProjectedVolumeSourceDefaultMode)
	case *corev1.ServiceAccountTokenProjection:
		setPointer(&o.ExpirationSeconds, 3600)
	case *corev1.HostPathVolumeSource:
		setPointer(&o.Type, corev1.HostPathUnset)
	case *corev1.ImageVolumeSource:
		set(&o.PullPolicy, pullPolicy(o.Reference))
	case *corev1.PersistentVolumeClaim:
		set(&o.Status.Phase, corev1.ClaimPending)
	case *corev1.PersistentVolumeClaimSpec:
		setPointer(&o.VolumeMode, corev1.PersistentVolumeFilesystem)
	case *corev1.PersistentVolumeSpec:
		set(&o.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
		setPointer(&o.VolumeMode, corev1.PersistentVolumeFilesystem)
	}
}

// admitPod does the work of the default admission plugins, for a service account with no settings of its own.
func admitPod(pod *corev1.Pod) {
	spec := &pod.Spec
	if _, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; !isMirror {
		set(&spec.ServiceAccountName, "default")
		spec.DeprecatedServiceAccount = spec.ServiceAccountName
		if spec.AutomountServiceAccountToken == nil || *spec.AutomountServiceAccountToken {
			mountToken(pod)
		}
	}
	if spec.PriorityClassName == "" {
		setPointer(&spec.Priority, 0)
		setPointer(&spec.PreemptionPolicy, corev1.PreemptLowerPriority)
	}
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Key == taint || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
		}) {
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
				Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300)),
			})
		}
	}
}

func mountToken(pod *corev1.Pod) {
	const name, path = "kube-api-access-" + generatedSuffix, "/var/run/secrets/kubernetes.io/serviceaccount"
	mounted := false
	for _, c := range containers(pod) {
		if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == path }) {
			c.VolumeMounts, mounted = append(c.VolumeMounts, corev1.VolumeMount{Name: name, ReadOnly: true, MountPath: path}), true
		}
	}
	if !mounted {
		return
	}
	token := &corev1.ProjectedVolumeSource{
		DefaultMode: new(corev1.ProjectedVolumeSourceDefaultMode),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"},
				Items:                []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
				{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"}},
			}}},
		},
	}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: token}})
}

func qosClass(pod *corev1.Pod) corev1.PodQOSClass {
	someSet, allEqual := false, true
	for _, c := range containers(pod) {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			request, limit := c.Resources.Requests[name], c.Resources.Limits[name]
			someSet = someSet || !request.IsZero() || !limit.IsZero()
			allEqual = allEqual && !limit.IsZero() && limit.Equal(request)
		}
	}
	switch {
	case !someSet:
		return corev1.PodQOSBestEffort
	case allEqual:
		return corev1.PodQOSGuaranteed
	}
	return corev1.PodQOSBurstable
}
