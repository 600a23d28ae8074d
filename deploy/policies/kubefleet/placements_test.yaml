apiVersion: hookfleet.dev/v1
kind: PolicyTest
metadata: {name: kubefleet-placements}
policies: [policy.yaml]
cluster:
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: widgets.example.com}
  spec: {group: example.com, scope: Cluster, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true}]}
cases:
- name: a full placement is admitted
  object: &placement
    apiVersion: placement.kubernetes-fleet.io/v1beta1
    kind: ClusterResourcePlacement
    metadata: {name: web}
    spec:
      resourceSelectors:
      - &namespace {group: "", version: v1, kind: Namespace, name: web}
      - {group: example.com, version: v1, kind: Widget, labelSelector: {matchExpressions: [{key: app, operator: Exists}]}}
      policy:
        placementType: PickN
        numberOfClusters: 2
        topologySpreadConstraints: [{topologyKey: region, whenUnsatisfiable: ScheduleAnyway}]
        tolerations: [{key: gpu, operator: Equal, value: large}, {operator: Exists}]
        affinity:
          clusterAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              clusterSelectorTerms:
              - labelSelector: {matchLabels: {env: prod}}
                propertySelector: {matchExpressions: [{name: resources.kubernetes-fleet.io/available-cpu, operator: Ge, values: [500m]}]}
            preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 1, preference: {propertySorter: {name: kubernetes-fleet.io/node-count, sortOrder: Descending}}}
      strategy:
        rollingUpdate: {maxUnavailable: 25%, maxSurge: 1, unavailablePeriodSeconds: 0}
        applyStrategy: {type: ServerSideApply, serverSideApplyConfig: {force: true}}
  expect: {verdict: allow}
- name: its name is short
  object: {<<: *placement, metadata: {name: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa}}
  expect: {verdict: deny, rules: [placement-policy], message: '63 characters'}
- name: the legacy version has only the selector rules
  object: {<<: *placement, apiVersion: fleet.azure.com/v1alpha1, spec: {resourceSelectors: [{<<: *namespace, kind: Pod}], policy: {placementType: PickN}}}
  expect: {verdict: deny, rules: [placement-selectors]}
- name: PickFixed names clusters
  object: {<<: *placement, spec: {policy: {placementType: PickFixed, clusterNames: [a, b]}}}
  expect: {verdict: allow}
- name: a selector has a name or labels
  object: {<<: *placement, spec: {resourceSelectors: [{<<: *namespace, labelSelector: {}}]}}
  expect: {verdict: deny, rules: [placement-selectors], message: 'either a name'}
- name: its labels parse
  object: {<<: *placement, spec: {resourceSelectors: [{<<: *namespace, name: "", labelSelector: {matchExpressions: [{key: a, operator: In}]}}]}}
  expect: {verdict: deny, rules: [placement-selectors], message: 'a labelSelector needs'}
- name: its kind is cluster-scoped
  object: {<<: *placement, spec: {resourceSelectors: [{<<: *namespace, kind: Secret}]}}
  expect: {verdict: deny, rules: [placement-selectors], message: 'no cluster-scoped kind "Secret"'}
- name: its version is served
  object: {<<: *placement, spec: {resourceSelectors: [{group: example.com, version: v2, kind: Widget}]}}
  expect: {verdict: deny, rules: [placement-selectors], message: 'no cluster-scoped kind "Widget"'}
- name: PickFixed needs names
  object: {<<: *placement, spec: {policy: {placementType: PickFixed}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'one or more names'}
- name: each once
  object: {<<: *placement, spec: {policy: {placementType: PickFixed, clusterNames: [a, a]}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'each once'}
- name: and nothing else
  object: {<<: *placement, spec: {policy: {placementType: PickFixed, clusterNames: [a], numberOfClusters: 1}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'PickFixed takes no'}
- name: PickAll takes no names
  object: {<<: *placement, spec: {policy: {clusterNames: [a]}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'PickAll takes no'}
- name: nor preferences
  object: {<<: *placement, spec: {policy: {affinity: {clusterAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{preference: {}}]}}}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'PickAll takes no'}
- name: PickN needs a number
  object: {<<: *placement, spec: {policy: {placementType: PickN}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'PickN needs'}
- name: whenUnsatisfiable is known
  object: {<<: *placement, spec: {policy: {placementType: PickN, numberOfClusters: 1, topologySpreadConstraints: [{whenUnsatisfiable: Never}]}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'whenUnsatisfiable'}
- name: a required term does not sort
  object: {<<: *placement, spec: {policy: {affinity: {clusterAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {clusterSelectorTerms: [{propertySorter: {name: a, sortOrder: Ascending}}]}}}}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'no propertySorter'}
- name: a preferred term does not select
  object: {<<: *placement, spec: {policy: {placementType: PickN, numberOfClusters: 1, affinity: {clusterAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{preference: {propertySelector: {}}}]}}}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'no propertySelector'}
- name: the order is known
  object: {<<: *placement, spec: {policy: {placementType: PickN, numberOfClusters: 1, affinity: {clusterAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{preference: {propertySorter: {name: a, sortOrder: Up}}}]}}}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'sortOrder'}
- name: a comparison takes a quantity
  object: {<<: *placement, spec: {policy: {affinity: {clusterAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {clusterSelectorTerms: [{propertySelector: {matchExpressions: [{name: a, operator: Gt, values: [many]}]}}]}}}}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'one quantity'}
- name: a resource property is known
  object: {<<: *placement, spec: {policy: {placementType: PickN, numberOfClusters: 1, affinity: {clusterAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{preference: {propertySorter: {name: resources.kubernetes-fleet.io/cpu, sortOrder: Ascending}}}]}}}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'start with total-'}
- name: a term's labels parse
  object: {<<: *placement, spec: {policy: {affinity: {clusterAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {clusterSelectorTerms: [{labelSelector: {matchLabels: {"a b": c}}}]}}}}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'a labelSelector needs'}
- name: a toleration appears once
  object: {<<: *placement, spec: {policy: {tolerations: [{key: a}, {key: a}]}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'repeated'}
- name: its key is qualified
  object: {<<: *placement, spec: {policy: {tolerations: [{key: "a b"}]}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'each key'}
- name: Exists takes no value
  object: {<<: *placement, spec: {policy: {tolerations: [{operator: Exists, value: a}]}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'Exists takes no value'}
- name: Equal needs a key
  object: {<<: *placement, spec: {policy: {tolerations: [{operator: Equal, value: a}]}}}
  expect: {verdict: deny, rules: [placement-policy], message: 'Equal needs a key'}
- name: the strategy is known
  object: {<<: *placement, spec: {strategy: {type: Recreate}}}
  expect: {verdict: deny, rules: [placement-strategy], message: 'must be RollingUpdate'}
- name: External does not roll
  object: {<<: *placement, spec: {strategy: {type: External, rollingUpdate: {}}}}
  expect: {verdict: deny, rules: [placement-strategy], message: 'External takes no'}
- name: maxSurge is not negative
  object: {<<: *placement, spec: {strategy: {rollingUpdate: {maxSurge: -1}}}}
  expect: {verdict: deny, rules: [placement-strategy], message: 'maxSurge'}
- name: maxUnavailable is a percentage
  object: {<<: *placement, spec: {strategy: {rollingUpdate: {maxUnavailable: half}}}}
  expect: {verdict: deny, rules: [placement-strategy], message: 'maxUnavailable'}
- name: the period is not negative
  object: {<<: *placement, spec: {strategy: {rollingUpdate: {unavailablePeriodSeconds: -1}}}}
  expect: {verdict: deny, rules: [placement-strategy], message: 'unavailablePeriodSeconds'}
- name: server-side settings need server-side apply
  object: {<<: *placement, spec: {strategy: {applyStrategy: {type: ClientSideApply, serverSideApplyConfig: {}}}}}
  expect: {verdict: deny, rules: [placement-strategy], message: 'needs the type'}
- name: the type is fixed
  oldObject: &all {<<: *placement, spec: {}}
  object: *placement
  expect: {verdict: deny, rules: [placement-policy], message: 'cannot be changed'}
- name: a toleration may be added
  oldObject: *all
  object: &tolerant {<<: *placement, spec: {policy: {placementType: PickAll, tolerations: [{key: a}]}}}
  expect: {verdict: allow}
- name: but not removed
  oldObject: *tolerant
  object: *all
  expect: {verdict: deny, rules: [placement-policy], message: 'may be added'}
- name: an invalid placement can lose its finalizer
  oldObject: &invalid {<<: *placement, metadata: {name: web, finalizers: [example.com/hold]}, spec: {policy: {placementType: PickN}}}
  object: {<<: *invalid, metadata: {name: web}}
  expect: {verdict: allow}
- name: so can one whose kind has gone
  oldObject: &orphan {<<: *placement, metadata: {name: web, finalizers: [example.com/hold]}, spec: {resourceSelectors: [{<<: *namespace, kind: Gone}]}}
  object: {<<: *orphan, metadata: {name: web}}
  expect: {verdict: allow}
- name: but it may not add a violation
  oldObject: *orphan
  object: {<<: *orphan, spec: {resourceSelectors: [{<<: *namespace, kind: Gone}, {<<: *namespace, kind: Pod}]}}
  expect: {verdict: deny, rules: [placement-selectors]}
