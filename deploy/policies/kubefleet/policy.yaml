# Does the job of KubeFleet's two webhook configurations, on a KubeFleet hub cluster. Its look-ups need
# ../kubefleet-rbac.yaml applied there first.
apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata:
  name: kubefleet
spec:
  # Never all clusters: this policy refuses every ordinary Pod.
  clusters:
    matchLabels: {kubefleet: hub}
  guardRails:

  # Who may change what. Add the users of --whitelisted-users here, to &controllers and to &trusted.

  - name: fleet-crds
    protect:
      crdGroups:
      - fleet.azure.com
      - cluster.kubernetes-fleet.io
      - placement.kubernetes-fleet.io
      - networking.fleet.azure.com
      - multicluster.x-k8s.io

  - name: kube-namespaces
    protect:
      namespaces: ["kube-*"]
      allow: &controllers
        users: [aks-support]
        serviceAccounts: [fleet-system/hub-agent-sa, fleet-system/hub-net-controller-manager-sa]

  # Listing resources leaves out a namespace's own service accounts: those of member clusters live in fleet-system.
  - name: fleet-namespaces
    protect:
      namespaces: ["fleet-*"]
      namespaceSelector:
        matchLabels: {kubernetes-fleet.io/is-fleet-resource: "true"}
      resources:
      - {apiGroups: ["*"], resources: ["*"]}
      excludeResources:
      - {apiGroups: [fleet.azure.com, cluster.kubernetes-fleet.io], resources: [internalmemberclusters]}
      - {apiGroups: [placement.kubernetes-fleet.io, multicluster.x-k8s.io], resources: [works]}
      - apiGroups: [networking.fleet.azure.com]
        resources: [endpointsliceexports, endpointsliceimports, internalserviceexports, internalserviceimports]
      allow: *controllers

  # What fleet-namespaces leaves out: a member's agent may write these, in its own namespace only.
  - name: member-resources
    lookups:
    - {name: members, apiVersion: cluster.kubernetes-fleet.io/v1beta1, resource: memberclusters}
    validate:
      matchConstraints:
        resourceRules:
        - apiGroups: [fleet.azure.com, cluster.kubernetes-fleet.io]
          apiVersions: ["*"]
          operations: ["*"]
          resources: [internalmemberclusters, internalmemberclusters/status]
        - apiGroups: [placement.kubernetes-fleet.io, multicluster.x-k8s.io]
          apiVersions: ["*"]
          operations: ["*"]
          resources: [works, works/status]
        - apiGroups: [networking.fleet.azure.com]
          apiVersions: ["*"]
          operations: ["*"]
          resources: [endpointsliceexports, endpointsliceimports, internalserviceexports, internalserviceexports/status,
                      internalserviceimports, internalserviceimports/status]
      variables:
      - &trusted
        name: trusted
        expression: >-
          request.userInfo.username in ['aks-support',
            'system:serviceaccount:fleet-system:hub-agent-sa', 'system:serviceaccount:fleet-system:hub-net-controller-manager-sa',
            'system:apiserver', 'system:kube-scheduler', 'system:kube-controller-manager']
          || request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
          || request.userInfo.?groups.orValue([]).exists(g, g in ['system:masters', 'kubeadm:cluster-admins', 'system:nodes'])
      - name: reserved
        expression: >-
          request.namespace.startsWith('fleet-')
          || namespaceObject.metadata.?labels[?'kubernetes-fleet.io/is-fleet-resource'].orValue('') == 'true'
      validations:
      - expression: >-
          variables.trusted || !variables.reserved
          || lookups.members.exists(m, request.namespace == 'fleet-member-' + m.metadata.name
            && request.userInfo.username in [string(m.spec.identity.name), 'system:serviceaccount:fleet-system:' + m.spec.identity.name])
        reason: Forbidden
        messageExpression: >-
          'user "%s" may not change %s in namespace "%s"; only the spec.identity of its MemberCluster and the fleet controllers may'
          .format([request.userInfo.username, request.resource.resource, request.namespace])

  # A MemberCluster is managed if it has an annotation whose key starts with fleet.azure.com.
  - name: managed-member-clusters
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [cluster.kubernetes-fleet.io], apiVersions: ["*"], operations: ["*"], resources: [memberclusters, memberclusters/status]}
      variables:
      - *trusted
      - &update {name: update, expression: request.operation == 'UPDATE'}
      - name: before
        expression: "oldObject == null ? [] : oldObject.metadata.?annotations.orValue({}).filter(key, key.startsWith('fleet.azure.com'))"
      - name: after
        expression: "object == null ? [] : object.metadata.?annotations.orValue({}).filter(key, key.startsWith('fleet.azure.com'))"
      - name: managed
        expression: "size(oldObject == null ? variables.after : variables.before) > 0"
      - &sameStatus {name: sameStatus, expression: object.?status == oldObject.?status}
      - &sameOwners
        name: sameOwners
        expression: >-
          object.metadata.?finalizers == oldObject.metadata.?finalizers
          && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      validations:
      - expression: variables.update || !variables.managed || variables.trusted
        reason: Forbidden
        message: only the fleet controllers and cluster administrators may create or delete a managed MemberCluster
      - expression: "!variables.update || !variables.managed || size(variables.after) > 0"
        reason: Forbidden
        message: "metadata.annotations: a managed MemberCluster must keep at least one fleet.azure.com annotation"
      - expression: "!variables.update || variables.managed || size(variables.after) == 0"
        reason: Forbidden
        message: "metadata.annotations: a fleet.azure.com annotation cannot be added to an unmanaged MemberCluster"
      - expression: >-
          !variables.update || variables.trusted
          || variables.before.all(key, object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])
        reason: Forbidden
        message: "metadata.annotations: only the fleet controllers and cluster administrators may change a fleet.azure.com annotation"
      - expression: >-
          !variables.update || !variables.managed || variables.trusted || variables.sameOwners
          && [object.spec, oldObject.spec].all(spec, spec.all(key, key == 'taints' || object.spec[?key] == oldObject.spec[?key]))
        reason: Forbidden
        message: you may change only the labels, annotations and taints of a managed MemberCluster; ask a cluster administrator
      - expression: "!variables.update || variables.trusted || variables.sameStatus"
        reason: Forbidden
        message: "status: only the fleet controllers and cluster administrators may change it"

  - name: legacy-member-clusters
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [fleet.azure.com], apiVersions: ["*"], operations: ["*"], resources: [memberclusters, memberclusters/status]}
      variables: [*trusted, *update, *sameStatus, *sameOwners]
      validations:
      - expression: variables.trusted || variables.update && variables.sameStatus && variables.sameOwners && object.?spec == oldObject.?spec
        reason: Forbidden
        message: you may change only the labels and annotations of a fleet.azure.com MemberCluster; ask a cluster administrator

  # What may be stored.

  - name: no-workloads
    excludeNamespaces: ["fleet-*", "kube-*", hookfleet-system]
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
        - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [replicasets]}
      validations:
      - expression: "false"
        reason: Forbidden
        messageExpression: >-
          'a fleet hub runs no %s in namespace "%s"; place the workload on member clusters with a ClusterResourcePlacement'
          .format([request.resource.resource, request.namespace])

  - name: member-cluster-taints
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [cluster.kubernetes-fleet.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [memberclusters]}
      variables:
      - {name: taints, expression: "object.spec.?taints.orValue([])"}
      validations:
      - expression: variables.taints.all(t, !format.qualifiedName().validate(t.key).hasValue())
        message: "spec.taints: each key must be a qualified name, such as example.com/gpu"
      - expression: variables.taints.all(t, !format.labelValue().validate(t.?value.orValue('')).hasValue())
        message: "spec.taints: each value must be empty or a label value"
      - expression: variables.taints.map(t, [t.key, t.?value.orValue(''), t.?effect.orValue('')].join(' ')).distinct().size() == variables.taints.size()
        message: "spec.taints: remove the repeated taint"

  # Remove this rule from a hub without fleet networking: there the look-up fails, and no member could be deleted.
  - name: member-cluster-exports
    lookups:
    - {name: exports, apiVersion: networking.fleet.azure.com/v1alpha1, resource: internalserviceexports}
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [cluster.kubernetes-fleet.io], apiVersions: ["*"], operations: [DELETE], resources: [memberclusters]}
      variables:
      - name: exports
        expression: lookups.exports.filter(e, e.metadata.namespace == 'fleet-member-' + oldObject.metadata.name && !has(e.metadata.deletionTimestamp))
      validations:
      - expression: variables.exports.size() == 0
        reason: Forbidden
        messageExpression: >-
          'the member still has the InternalServiceExport "%s"; delete its ServiceExport first'.format([variables.exports[0].metadata.name])

  - name: placement-selectors
    lookups:
    - {name: definitions, apiVersion: apiextensions.k8s.io/v1, resource: customresourcedefinitions}
    validate:
      matchConstraints:
        resourceRules:
        - apiGroups: [fleet.azure.com, placement.kubernetes-fleet.io]
          apiVersions: ["*"]
          operations: [CREATE, UPDATE]
          resources: [clusterresourceplacements]
      variables:
      - {name: selectors, expression: "object.spec.?resourceSelectors.orValue([])"}
      - {name: labelSelectors, expression: "variables.selectors.filter(s, has(s.labelSelector)).map(s, s.labelSelector)"}
      # Kubernetes' own cluster-scoped kinds, by group. Add those of aggregated APIs.
      - name: builtIn
        expression: >-
          {'': ['Namespace', 'Node', 'PersistentVolume'],
           'admissionregistration.k8s.io': ['MutatingAdmissionPolicy', 'MutatingAdmissionPolicyBinding', 'MutatingWebhookConfiguration',
             'ValidatingAdmissionPolicy', 'ValidatingAdmissionPolicyBinding', 'ValidatingWebhookConfiguration'],
           'apiextensions.k8s.io': ['CustomResourceDefinition'],
           'apiregistration.k8s.io': ['APIService'],
           'certificates.k8s.io': ['CertificateSigningRequest', 'ClusterTrustBundle'],
           'flowcontrol.apiserver.k8s.io': ['FlowSchema', 'PriorityLevelConfiguration'],
           'networking.k8s.io': ['IngressClass', 'IPAddress', 'ServiceCIDR'],
           'node.k8s.io': ['RuntimeClass'],
           'rbac.authorization.k8s.io': ['ClusterRole', 'ClusterRoleBinding'],
           'resource.k8s.io': ['DeviceClass', 'ResourceSlice'],
           'scheduling.k8s.io': ['PriorityClass'],
           'storage.k8s.io': ['CSIDriver', 'CSINode', 'StorageClass', 'VolumeAttachment', 'VolumeAttributesClass']}
      - name: unknown
        expression: >-
          variables.selectors.filter(s, !(s.version == 'v1' && s.kind in variables.builtIn[?s.group].orValue([]))
            && !lookups.definitions.exists(d, d.spec.group == s.group && d.spec.names.kind == s.kind
              && d.spec.scope == 'Cluster' && d.spec.versions.exists(v, v.served && v.name == s.version)))
      validations:
      - expression: variables.selectors.all(s, s.?name.orValue('') == '' || !has(s.labelSelector))
        message: "spec.resourceSelectors: give a selector either a name or a labelSelector"
      - expression: variables.unknown.size() == 0
        messageExpression: >-
          'spec.resourceSelectors: group "%s", version "%s" has no cluster-scoped kind "%s"; select a Namespace to place what is in it'
          .format([variables.unknown[0].group, variables.unknown[0].version, variables.unknown[0].kind])
      - &labelSelectorsParse
        expression: >-
          variables.labelSelectors.all(s,
            s.?matchLabels.orValue({}).all(key, value,
              !format.qualifiedName().validate(key).hasValue() && !format.labelValue().validate(value).hasValue())
            && s.?matchExpressions.orValue([]).all(e,
              !format.qualifiedName().validate(e.key).hasValue()
              && e.operator in (e.?values.orValue([]).size() > 0 ? ['In', 'NotIn'] : ['Exists', 'DoesNotExist'])
              && e.?values.orValue([]).all(value, !format.labelValue().validate(value).hasValue())))
        message: a labelSelector needs valid label keys and values, and In or NotIn with values or Exists or DoesNotExist without

  - name: placement-policy
    validate:
      matchConstraints:
        resourceRules:
        - &placements
          {apiGroups: [placement.kubernetes-fleet.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [clusterresourceplacements]}
      variables:
      - {name: policy, expression: "object.spec.?policy.orValue({})"}
      - {name: placementType, expression: "variables.policy.?placementType.orValue('PickAll')"}
      - {name: clusterNames, expression: "variables.policy.?clusterNames.orValue([])"}
      - {name: spread, expression: "variables.policy.?topologySpreadConstraints.orValue([])"}
      - {name: tolerations, expression: "variables.policy.?tolerations.orValue([])"}
      - name: required
        expression: variables.policy.?affinity.?clusterAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?clusterSelectorTerms.orValue([])
      - name: preferred
        expression: variables.policy.?affinity.?clusterAffinity.?preferredDuringSchedulingIgnoredDuringExecution.orValue([]).map(p, p.preference)
      - name: labelSelectors
        expression: (variables.required + variables.preferred).filter(t, has(t.labelSelector)).map(t, t.labelSelector)
      - name: comparisons
        expression: variables.required.map(t, t.?propertySelector.?matchExpressions.orValue([])).flatten()
      - name: sorters
        expression: variables.preferred.filter(t, has(t.propertySorter)).map(t, t.propertySorter)
      validations:
      - expression: object.metadata.name.size() <= 63
        message: "metadata.name: use at most 63 characters"
      - expression: >-
          variables.placementType != 'PickFixed'
          || variables.clusterNames.size() > 0 && variables.clusterNames.distinct().size() == variables.clusterNames.size()
        message: "spec.policy.clusterNames: PickFixed needs one or more names, each once"
      - expression: >-
          variables.placementType != 'PickFixed' || !has(variables.policy.numberOfClusters) && !has(variables.policy.affinity)
          && variables.spread.size() == 0 && variables.tolerations.size() == 0
        message: "spec.policy: PickFixed takes no numberOfClusters, affinity, topologySpreadConstraints or tolerations"
      - expression: >-
          variables.placementType != 'PickAll' || !has(variables.policy.numberOfClusters)
          && variables.clusterNames.size() == 0 && variables.spread.size() == 0 && variables.preferred.size() == 0
        message: "spec.policy: PickAll takes no clusterNames, numberOfClusters, topologySpreadConstraints or preferred affinity"
      - expression: variables.placementType != 'PickN' || variables.policy.?numberOfClusters.orValue(-1) >= 0 && variables.clusterNames.size() == 0
        message: "spec.policy: PickN needs a numberOfClusters of 0 or more, and takes no clusterNames"
      - expression: variables.spread.all(c, c.?whenUnsatisfiable.orValue('') in ['', 'DoNotSchedule', 'ScheduleAnyway'])
        message: "spec.policy.topologySpreadConstraints: whenUnsatisfiable must be DoNotSchedule or ScheduleAnyway"
      - expression: variables.required.all(t, !has(t.propertySorter)) && variables.preferred.all(t, !has(t.propertySelector))
        message: "spec.policy.affinity: a required term takes no propertySorter, and a preferred one no propertySelector"
      - expression: variables.sorters.all(s, s.?sortOrder.orValue('') in ['Ascending', 'Descending'])
        message: "spec.policy.affinity: a propertySorter's sortOrder must be Ascending or Descending"
      - expression: >-
          variables.comparisons.all(e, !(e.operator in ['Gt', 'Ge', 'Lt', 'Le', 'Eq', 'Ne'])
            || e.?values.orValue([]).size() == 1 && isQuantity(e.values[0]))
        message: "spec.policy.affinity: Gt, Ge, Lt, Le, Eq and Ne take exactly one quantity"
      - expression: >-
          (variables.comparisons + variables.sorters).all(p, !format.qualifiedName().validate(p.name).hasValue()
            && (!p.name.startsWith('resources.kubernetes-fleet.io/') || p.name.matches('/(total|allocatable|available)-.')))
        message: >-
          spec.policy.affinity: a property's name must be a qualified name, and under resources.kubernetes-fleet.io/
          start with total-, allocatable- or available-
      - *labelSelectorsParse
      - expression: >-
          variables.tolerations.map(t, ['key', 'operator', 'value', 'effect'].map(f, t[?f].orValue('')).join(' ')).distinct().size()
          == variables.tolerations.size()
        message: "spec.policy.tolerations: remove the repeated toleration"
      - expression: variables.tolerations.all(t, t.?key.orValue('') == '' || !format.qualifiedName().validate(t.key).hasValue())
        message: "spec.policy.tolerations: each key must be a qualified name, such as example.com/gpu"
      - expression: >-
          variables.tolerations.all(t, t.?operator.orValue('Equal') == 'Exists' ? t.?value.orValue('') == ''
            : t.?key.orValue('') != '' && !format.labelValue().validate(t.?value.orValue('')).hasValue())
        message: "spec.policy.tolerations: Exists takes no value, and Equal needs a key and a label value"
      - expression: oldObject == null || oldObject.spec.?policy.?placementType.orValue('PickAll') == variables.placementType
        message: "spec.policy.placementType: cannot be changed; create another placement"
      - expression: oldObject == null || oldObject.spec.?policy.?tolerations.orValue([]).all(t, t in variables.tolerations)
        message: "spec.policy.tolerations: may be added, but not changed or removed"

  - name: placement-strategy
    validate:
      matchConstraints:
        resourceRules: [*placements]
      variables:
      - {name: strategy, expression: "object.spec.?strategy.orValue({})"}
      - {name: rolling, expression: "variables.strategy.?rollingUpdate.orValue({})"}
      validations:
      - expression: variables.strategy.?type.orValue('') in ['', 'RollingUpdate', 'External']
        message: "spec.strategy.type: must be RollingUpdate or External"
      - expression: variables.strategy.?type.orValue('') != 'External' || !has(variables.strategy.rollingUpdate)
        message: "spec.strategy: External takes no rollingUpdate"
      - expression: >-
          ['maxUnavailable', 'maxSurge'].map(f, variables.rolling[?f].orValue(dyn(0))).all(n, type(n) == string ? n.matches('^[0-9]+%$') : n >= 0)
        message: "spec.strategy.rollingUpdate: maxUnavailable and maxSurge must be a number or a percentage, 0 or more"
      - expression: variables.rolling.?unavailablePeriodSeconds.orValue(0) >= 0
        message: "spec.strategy.rollingUpdate.unavailablePeriodSeconds: must be 0 or more"
      - expression: >-
          !variables.strategy.?applyStrategy.?serverSideApplyConfig.hasValue()
          || variables.strategy.applyStrategy.?type.orValue('') == 'ServerSideApply'
        message: "spec.strategy.applyStrategy: serverSideApplyConfig needs the type ServerSideApply"

  - name: cluster-resource-overrides
    lookups:
    - {name: overrides, apiVersion: placement.kubernetes-fleet.io/v1alpha1, resource: clusterresourceoverrides}
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [placement.kubernetes-fleet.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [clusterresourceoverrides]}
      variables:
      - {name: selectors, expression: "object.spec.?clusterResourceSelectors.orValue([])"}
      - {name: others, expression: "lookups.overrides.filter(o, o.metadata.name != object.metadata.name)"}
      - {name: rivals, expression: "variables.others.filter(o, o.spec.?clusterResourceSelectors.orValue([]).exists(s, s in variables.selectors))"}
      validations:
      - expression: variables.selectors.all(s, s.?name.orValue('') != '' && !has(s.labelSelector))
        message: "spec.clusterResourceSelectors: each needs a name, and takes no labelSelector"
      - &selectorsUnique
        expression: variables.selectors.distinct().size() == variables.selectors.size()
        message: a resource is selected twice; remove one of its selectors
      - &atMost100
        expression: request.operation != 'CREATE' || variables.others.size() < 100
        message: there are 100 overrides already, which is the limit; merge or delete some
      - &noRivals
        expression: variables.rivals.size() == 0
        messageExpression: >-
          'the override "%s" already selects one of these resources; add your rules to it'.format([variables.rivals[0].metadata.name])

  - name: resource-overrides
    lookups:
    - {name: overrides, apiVersion: placement.kubernetes-fleet.io/v1alpha1, resource: resourceoverrides}
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [placement.kubernetes-fleet.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [resourceoverrides]}
      variables:
      - {name: selectors, expression: "object.spec.?resourceSelectors.orValue([])"}
      - {name: others, expression: "lookups.overrides.filter(o, o.metadata.namespace == request.namespace && o.metadata.name != object.metadata.name)"}
      - {name: rivals, expression: "variables.others.filter(o, o.spec.?resourceSelectors.orValue([]).exists(s, s in variables.selectors))"}
      validations: [*selectorsUnique, *atMost100, *noRivals]

  - name: override-rules
    validate:
      matchConstraints:
        resourceRules:
        - apiGroups: [placement.kubernetes-fleet.io]
          apiVersions: ["*"]
          operations: [CREATE, UPDATE]
          resources: [clusterresourceoverrides, resourceoverrides]
      variables:
      - {name: rules, expression: "object.spec.?policy.?overrideRules.orValue([])"}
      - {name: terms, expression: "variables.rules.map(r, r.?clusterSelector.?clusterSelectorTerms.orValue([])).flatten()"}
      - {name: labelSelectors, expression: "variables.terms.filter(t, has(t.labelSelector)).map(t, t.labelSelector)"}
      - {name: patches, expression: "variables.rules.map(r, r.?jsonPatchOverrides.orValue([])).flatten()"}
      validations:
      - expression: variables.terms.all(t, has(t.labelSelector) && !has(t.propertySelector) && !has(t.propertySorter))
        message: "spec.policy.overrideRules: each cluster selector term needs a labelSelector, and takes nothing else"
      - *labelSelectorsParse
      - expression: variables.rules.all(r, (r.?overrideType.orValue('JSONPatch') == 'Delete') == (r.?jsonPatchOverrides.orValue([]).size() == 0))
        message: "spec.policy.overrideRules: JSONPatch needs one or more jsonPatchOverrides, and Delete takes none"
      - expression: variables.patches.all(p, p.op != 'remove' || !has(p.value) || p.value == null)
        message: "spec.policy.overrideRules: the operation remove takes no value"
      - expression: variables.patches.all(p, p.path.matches(r'^(/[^/]*[^/\s][^/]*)+$'))
        message: "spec.policy.overrideRules: each path must start with / and have no blank segment"
      - expression: >-
          variables.patches.all(p, !p.path.matches('^/(kind|apiVersion|status|metadata)(/|$)') || p.path.matches('^/metadata/(labels|annotations)(/|$)'))
        message: "spec.policy.overrideRules: no path may change kind, apiVersion, status, or metadata beyond labels and annotations"
