// Package names holds the names that more than one part of Hookfleet must agree on.
package names

// ClusterLabel carries a cluster's name among its labels, so that a selector can choose by name.
const ClusterLabel = "hookfleet.dev/cluster"

// Objects in a member cluster.
const (
	DefaultNamespace     = "hookfleet-system"
	WebhookConfiguration = "hookfleet"

	// StateSecret holds the policies that the webhook enforces.
	StateSecret = "hookfleet-state"
	// IdentitySecret holds the key by which the hub knows the cluster.
	IdentitySecret = "hookfleet-identity"
	// ServingSecret holds the certificate that all webhook pods present.
	ServingSecret = "hookfleet-serving"
	// ServingCASecret holds the key that signs it, which webhook pods may not read.
	ServingCASecret = "hookfleet-serving-ca"

	// TLSConfigMap publishes the TLS settings in force, for other webhooks to follow.
	TLSConfigMap = "hookfleet-tls"
	// LeaderLease elects the one process that runs the sync role.
	LeaderLease = "hookfleet-sync"
)

// ProbeLabel marks the agent's dry run; its value is the probe's nonce.
const ProbeLabel = "hookfleet.dev/probe"

// The webhook's paths. They never change, since an older pod's 404 would fail closed. The registered ones have a
// mark before them.
const (
	// PathAll evaluates every rule.
	PathAll = "/validate"
	// PathClosed evaluates the rules that deny when they cannot be evaluated.
	PathClosed = "/validate/closed"
	// PathOpen evaluates the rules that do not.
	PathOpen = "/validate/open"
	// PathFloor evaluates both, for requests that must pass while the webhook is down.
	PathFloor = "/validate/floor"
	// PathProtect evaluates protect rules.
	PathProtect = "/validate/protect"
	// PathProbe answers the agent's own dry run.
	PathProbe = "/probe"
)
