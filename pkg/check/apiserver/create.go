package apiserver

import (
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// prepareForCreate follows the PrepareForCreate methods in Kubernetes' pkg/registry, and the default admission plugins.
func prepareForCreate(object metav1.Object) {
	// A Node is the one kind that is created with its status.
	if _, isNode := object.(*corev1.Node); !isNode {
		if status := reflect.ValueOf(object).Elem().FieldByName("Status"); status.IsValid() {
			status.SetZero()
		}
	}
	switch object.(type) {
	case *appsv1.DaemonSet, *appsv1.Deployment, *appsv1.ReplicaSet, *appsv1.StatefulSet, *batchv1.CronJob, *batchv1.Job,
		*corev1.Pod, *corev1.PodTemplate, *corev1.ReplicationController, *discoveryv1.EndpointSlice, *networkingv1.Ingress,
		*networkingv1.IngressClass, *networkingv1.NetworkPolicy, *policyv1.PodDisruptionBudget, *schedulingv1.PriorityClass,
		*apiextensionsv1.CustomResourceDefinition:
		object.SetGeneration(1)
	}
	switch o := object.(type) {
	case *corev1.Pod:
		admitPod(o)
		o.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: qosClass(o)}
	case *corev1.Node:
		include(&o.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
	case *corev1.Namespace:
		o.Status.Phase = corev1.NamespaceActive
		include(&o.Spec.Finalizers, corev1.FinalizerKubernetes)
	case *corev1.PersistentVolumeClaim:
		include(&o.Finalizers, "kubernetes.io/pvc-protection")
	case *corev1.PersistentVolume:
		o.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending, LastPhaseTransitionTime: &o.CreationTimestamp}
		include(&o.Finalizers, "kubernetes.io/pv-protection")
	case *corev1.Service:
		if o.Spec.ClusterIP != "" && len(o.Spec.ClusterIPs) == 0 {
			o.Spec.ClusterIPs = []string{o.Spec.ClusterIP}
		}
	case *appsv1.DaemonSet:
		o.Annotations = labels.Merge(labels.Set{appsv1.DeprecatedTemplateGeneration: "1"}, o.Annotations)
	case *batchv1.Job:
		generateSelector(o)
	case *apiextensionsv1.CustomResourceDefinition: // Restores status.storedVersions.
		apiextensionsv1.SetDefaults_CustomResourceDefinition(o)
	}
}

func include[T comparable](list *[]T, item T) {
	if !slices.Contains(*list, item) {
		*list = append(*list, item)
	}
}

func generateSelector(job *batchv1.Job) {
	if *job.Spec.ManualSelector {
		return
	}
	generated := labels.Set{
		batchv1.JobNameLabel: job.Name, "job-name": job.Name,
		batchv1.ControllerUidLabel: generatedUID, "controller-uid": generatedUID,
	}
	// A Job without labels shares its template's map in the API server, and so gets these too.
	if len(job.Labels) > 0 && reflect.ValueOf(job.Labels).Pointer() == reflect.ValueOf(job.Spec.Template.Labels).Pointer() {
		job.Labels = labels.Merge(generated, job.Labels)
	}
	job.Spec.Template.Labels = labels.Merge(generated, job.Spec.Template.Labels)
	setPointer(&job.Spec.Selector, metav1.LabelSelector{MatchLabels: labels.Set{batchv1.ControllerUidLabel: generatedUID}})
}
