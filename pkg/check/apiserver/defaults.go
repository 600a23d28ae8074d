package apiserver

import (
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// applyDefaults visits every struct of an object from the outside in, as Kubernetes' generated defaulters do.
// The values are those of pkg/apis/GROUP/VERSION/defaults.go in Kubernetes.
func applyDefaults(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		applyDefaults(v.Elem())
	case reflect.Slice:
		for i := 0; v.Type().Elem().Kind() == reflect.Struct && i < v.Len(); i++ {
			applyDefaults(v.Index(i))
		}
	case reflect.Map:
		if list, ok := reflect.TypeAssert[corev1.ResourceList](v); ok {
			roundQuantities(list)
		}
	case reflect.Struct:
		part := v.Addr().Interface()
		defaultPodPart(part)
		defaultVolumePart(part)
		defaultWorkload(part)
		defaultNetworkPart(part)
		defaultOther(part)
		for i := range v.NumField() {
			if f := v.Field(i); f.CanSet() {
				applyDefaults(f)
			}
		}
	}
}

// set gives a field a value if it has none.
func set[T comparable](field *T, value T) {
	var zero T
	if *field == zero {
		*field = value
	}
}

// setPointer is set for an optional field.
func setPointer[T any](field **T, value T) {
	if *field == nil {
		*field = new(value)
	}
}

func roundQuantities(list corev1.ResourceList) {
	for name, quantity := range list {
		quantity.RoundUp(resource.Milli)
		list[name] = quantity
	}
}

func defaultWorkload(part any) {
	switch o := part.(type) {
	case *appsv1.DeploymentSpec:
		setPointer(&o.Replicas, 1)
		setPointer(&o.RevisionHistoryLimit, 10)
		setPointer(&o.ProgressDeadlineSeconds, 600)
	case *appsv1.DeploymentStrategy:
		if set(&o.Type, appsv1.RollingUpdateDeploymentStrategyType); o.Type == appsv1.RollingUpdateDeploymentStrategyType {
			setPointer(&o.RollingUpdate, appsv1.RollingUpdateDeployment{})
			setPointer(&o.RollingUpdate.MaxUnavailable, intstr.FromString("25%"))
			setPointer(&o.RollingUpdate.MaxSurge, intstr.FromString("25%"))
		}
	case *appsv1.DaemonSetSpec:
		setPointer(&o.RevisionHistoryLimit, 10)
	case *appsv1.DaemonSetUpdateStrategy:
		if set(&o.Type, appsv1.RollingUpdateDaemonSetStrategyType); o.Type == appsv1.RollingUpdateDaemonSetStrategyType {
			setPointer(&o.RollingUpdate, appsv1.RollingUpdateDaemonSet{})
			setPointer(&o.RollingUpdate.MaxUnavailable, intstr.FromInt32(1))
			setPointer(&o.RollingUpdate.MaxSurge, intstr.FromInt32(0))
		}
	case *appsv1.StatefulSetSpec:
		defaultStatefulSet(o)
	case *appsv1.ReplicaSetSpec:
		setPointer(&o.Replicas, 1)
	case *corev1.ReplicationController:
		setPointer(&o.Spec.Replicas, 1)
		if o.Spec.Template != nil {
			inherit(&o.Spec.Selector, o.Spec.Template.Labels)
			inherit(&o.Labels, o.Spec.Template.Labels)
		}
	case *batchv1.Job:
		inherit(&o.Labels, o.Spec.Template.Labels)
		defaultJob(&o.Spec)
	case *batchv1.PodFailurePolicyOnPodConditionsPattern:
		set(&o.Status, corev1.ConditionTrue)
	case *batchv1.CronJobSpec:
		set(&o.ConcurrencyPolicy, batchv1.AllowConcurrent)
		setPointer(&o.Suspend, false)
		setPointer(&o.SuccessfulJobsHistoryLimit, 3)
		setPointer(&o.FailedJobsHistoryLimit, 1)
	case *autoscalingv1.HorizontalPodAutoscalerSpec:
		setPointer(&o.MinReplicas, 1)
	case *autoscalingv2.HorizontalPodAutoscalerSpec:
		setPointer(&o.MinReplicas, 1)
		if len(o.Metrics) == 0 {
			target := autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: new(int32(80))}
			o.Metrics = []autoscalingv2.MetricSpec{{
				Type:     autoscalingv2.ResourceMetricSourceType,
				Resource: &autoscalingv2.ResourceMetricSource{Name: corev1.ResourceCPU, Target: target},
			}}
		}
	}
}

func inherit(own *map[string]string, from map[string]string) {
	if len(*own) == 0 {
		*own = from
	}
}

func defaultStatefulSet(o *appsv1.StatefulSetSpec) {
	setPointer(&o.Replicas, 1)
	setPointer(&o.RevisionHistoryLimit, 10)
	set(&o.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	if o.UpdateStrategy.Type == "" {
		o.UpdateStrategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
		setPointer(&o.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
	}
	if o.UpdateStrategy.RollingUpdate != nil {
		setPointer(&o.UpdateStrategy.RollingUpdate.Partition, 0)
	}
	setPointer(&o.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	set(&o.PersistentVolumeClaimRetentionPolicy.WhenDeleted, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	set(&o.PersistentVolumeClaimRetentionPolicy.WhenScaled, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	for i := range o.VolumeClaimTemplates {
		o.VolumeClaimTemplates[i].TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}
	}
}

func defaultJob(o *batchv1.JobSpec) {
	if o.Parallelism == nil {
		setPointer(&o.Completions, 1)
	}
	setPointer(&o.Parallelism, 1)
	if o.BackoffLimitPerIndex != nil {
		setPointer(&o.BackoffLimit, 1<<31-1)
	}
	setPointer(&o.BackoffLimit, 6)
	setPointer(&o.CompletionMode, batchv1.NonIndexedCompletion)
	setPointer(&o.Suspend, false)
	setPointer(&o.ManualSelector, false)
	if o.PodFailurePolicy != nil {
		setPointer(&o.PodReplacementPolicy, batchv1.Failed)
	}
	setPointer(&o.PodReplacementPolicy, batchv1.TerminatingOrFailed)
}

func defaultNetworkPart(part any) {
	switch o := part.(type) {
	case *corev1.ServiceSpec:
		defaultService(o)
	case *corev1.ServicePort:
		set(&o.Protocol, corev1.ProtocolTCP)
		set(&o.TargetPort, intstr.FromInt32(o.Port))
	case *corev1.EndpointPort:
		set(&o.Protocol, corev1.ProtocolTCP)
	case *discoveryv1.EndpointPort:
		setPointer(&o.Name, "")
		setPointer(&o.Protocol, corev1.ProtocolTCP)
	case *networkingv1.NetworkPolicyPort:
		setPointer(&o.Protocol, corev1.ProtocolTCP)
	case *networkingv1.NetworkPolicySpec:
		if len(o.PolicyTypes) == 0 {
			o.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
			if len(o.Egress) > 0 {
				o.PolicyTypes = append(o.PolicyTypes, networkingv1.PolicyTypeEgress)
			}
		}
	case *networkingv1.IngressClassParametersReference:
		setPointer(&o.Scope, networkingv1.IngressClassParametersReferenceScopeCluster)
	}
}

func defaultService(o *corev1.ServiceSpec) {
	set(&o.Type, corev1.ServiceTypeClusterIP)
	if set(&o.SessionAffinity, corev1.ServiceAffinityNone); o.SessionAffinity == corev1.ServiceAffinityClientIP {
		setPointer(&o.SessionAffinityConfig, corev1.SessionAffinityConfig{})
		setPointer(&o.SessionAffinityConfig.ClientIP, corev1.ClientIPConfig{})
		setPointer(&o.SessionAffinityConfig.ClientIP.TimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
	}
	if o.Type == corev1.ServiceTypeExternalName {
		return
	}
	setPointer(&o.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster)
	if o.Type != corev1.ServiceTypeClusterIP || len(o.ExternalIPs) > 0 {
		set(&o.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if o.Type == corev1.ServiceTypeLoadBalancer {
		setPointer(&o.AllocateLoadBalancerNodePorts, true)
	}
}

func defaultOther(part any) {
	switch o := part.(type) {
	case *corev1.Namespace:
		o.Labels = labels.Merge(o.Labels, labels.Set{corev1.LabelMetadataName: o.Name})
	case *corev1.Secret:
		set(&o.Type, corev1.SecretTypeOpaque)
		if o.Data == nil {
			o.Data = map[string][]byte{}
		}
		for key, text := range o.StringData {
			o.Data[key] = []byte(text)
		}
		o.StringData = nil
	case *corev1.LimitRangeItem:
		if o.Type == corev1.LimitTypeContainer {
			fillResources(&o.Default, o.Max)
			fillResources(&o.DefaultRequest, o.Default)
			fillResources(&o.DefaultRequest, o.Min)
		}
	case *rbacv1.RoleRef:
		set(&o.APIGroup, rbacv1.GroupName)
	case *rbacv1.Subject:
		if o.Kind != rbacv1.ServiceAccountKind {
			set(&o.APIGroup, rbacv1.GroupName)
		}
	case *schedulingv1.PriorityClass:
		setPointer(&o.PreemptionPolicy, corev1.PreemptLowerPriority)
	case *storagev1.StorageClass:
		setPointer(&o.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
		setPointer(&o.VolumeBindingMode, storagev1.VolumeBindingImmediate)
	case *apiextensionsv1.CustomResourceDefinition:
		apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(o)
	}
}

// fillResources adds to a list the resources that it lacks.
func fillResources(list *corev1.ResourceList, from corev1.ResourceList) {
	for name, quantity := range from {
		if *list == nil {
			*list = corev1.ResourceList{}
		}
		if _, present := (*list)[name]; !present {
			(*list)[name] = quantity
		}
	}
}
