package main

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/address"
	"hookfleet.dev/hookfleet/pkg/floor"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const (
	roleSync  = "sync"
	roleServe = "serve"
	roleScan  = "scan"

	defaultListen = ":9443"
	// Endpoints and proxies need a few seconds to stop sending to a pod that is being deleted.
	serviceDrainDelay = 10 * time.Second
)

type options struct {
	roles        []string
	kubeconfig   string
	namespace    string
	healthListen string
	logLevel     slog.Level
	tls          tlspolicy.Flags

	listen     string
	drainDelay time.Duration

	hostRoot, nodeScanFile, nodeName string

	hubs                []string
	joinTokenFile       string
	webhookURL          string
	webhookService      string
	criticalNamespaces  []string
	serveServiceAccount string
	ownerClusterRole    string
	servingCertDir      string
	scanInterval        time.Duration

	probeInterval, tlsCheckInterval, settle, leaseDuration time.Duration

	// Set by complete: what the API server dials, and this process's name.
	webhookHost string
	webhookPort int32
	process     state.Process
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringSliceVar(&o.roles, "roles", []string{roleSync, roleServe}, "what this process does: sync, serve or both, or scan")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "how to reach the cluster (default the pod's service account)")
	flags.StringVar(&o.namespace, "namespace", names.DefaultNamespace, "the agent's namespace, which must exist")
	flags.StringVar(&o.healthListen, "health-listen", "", "address for /healthz, /readyz and /metrics, in plain HTTP (default none)")
	flags.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "`level` to log from: debug, info, warn or error")
	o.tls.AddFlags(flags)

	flags.StringSliceVar(&o.hubs, "hub", nil, "sync: HOST:PORT of the hub, or of each of its replicas")
	flags.StringVar(&o.joinTokenFile, "join-token-file", "", "sync: file with the token from \"hubctl token create\"; not needed once joined")
	flags.StringVar(&o.webhookService, "webhook-service", "", "sync: NAME[:PORT] of the Service in front of the webhook pods (default port 443)")
	flags.StringVar(&o.webhookURL, "webhook-url", "", "sync: https://HOST[:PORT] at which the API server reaches the webhook, instead of a Service")
	flags.StringSliceVar(&o.criticalNamespaces, "critical-namespaces", nil, "sync: namespaces beside kube-system that the webhook needs in order to run, such as the network plugin's")
	flags.StringVar(&o.serveServiceAccount, "serve-service-account", "", "sync: the webhook pods' service account, if it is not this process's")
	flags.StringVar(&o.ownerClusterRole, "owner-cluster-role", "", "sync: ClusterRole whose deletion removes the webhook configuration (default the agent's namespace does)")
	flags.StringVar(&o.servingCertDir, "serving-cert-dir", "", "sync: folder with tls.crt, tls.key and ca.crt to serve (default the agent issues its own)")
	flags.DurationVar(&o.scanInterval, "scan-interval", 30*time.Minute, "sync: time between scans of existing objects")

	flags.StringVar(&o.listen, "listen", "", "serve: the webhook's address (default the port of --webhook-url, or "+defaultListen+")")
	flags.DurationVar(&o.drainDelay, "drain-delay", 0, "serve: how long to go on answering after SIGTERM (default 10s, or none with --webhook-url)")

	flags.StringVar(&o.hostRoot, "host-root", "/", "scan: the folder that stands for the node's /")
	flags.StringVar(&o.nodeScanFile, "node-scan-file", "", "scan, serve: the file that scan writes and serve publishes for the node $NODE_NAME")

	timings := pflag.NewFlagSet("timings", pflag.ContinueOnError)
	timings.DurationVar(&o.probeInterval, "probe-interval", 10*time.Second, "time between probes, and before a lasting failure is reported")
	timings.DurationVar(&o.tlsCheckInterval, "tls-check-interval", 5*time.Second, "time between checks of the TLS settings against the API server")
	timings.DurationVar(&o.settle, "rotation-settle", 30*time.Second, "how long each step lasts in replacing the serving CA or the paths' mark")
	timings.DurationVar(&o.leaseDuration, "lease-duration", 15*time.Second, "how long a dead leader keeps the sync role")
	timings.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	flags.AddFlagSet(timings)
}

func (o *options) has(role string) bool { return slices.Contains(o.roles, role) }

// complete checks the flags, all together, and fills in the defaults that depend on others.
func (o *options) complete(flags *pflag.FlagSet) error {
	problems := []error{o.tls.Validate(), checkName("--namespace", o.namespace, validation.IsDNS1123Label), o.parseWebhook()}
	problems = append(problems, o.checkRoles())
	if min(o.scanInterval, o.probeInterval, o.tlsCheckInterval, o.settle) <= 0 || o.leaseDuration < time.Second {
		problems = append(problems, errors.New("--scan-interval and the other intervals must be positive, and a lease at least 1s"))
	}
	if o.has(roleSync) {
		problems = append(problems, o.checkSync()...)
	}
	if o.listen = cmp.Or(o.listen, defaultListen); !flags.Changed("drain-delay") && o.webhookURL == "" {
		o.drainDelay = serviceDrainDelay
	}
	return errors.Join(append(problems, o.nameProcess())...)
}

func (o *options) checkRoles() error {
	o.nodeName = os.Getenv("NODE_NAME")
	switch {
	case slices.Equal(o.roles, []string{roleScan}):
		if o.nodeScanFile == "" {
			return errors.New("--node-scan-file is required for the scan role")
		}
	case len(o.roles) == 0 || slices.ContainsFunc(o.roles, func(role string) bool { return role != roleSync && role != roleServe }):
		// scan reads the node as root, so it never shares a process with a listener or a token.
		return fmt.Errorf("--roles: %q is not sync, serve or sync,serve, or scan by itself", strings.Join(o.roles, ","))
	case o.nodeScanFile != "" && o.nodeName == "":
		return errors.New("--node-scan-file needs NODE_NAME from the downward API")
	}
	return nil
}

func (o *options) checkSync() (problems []error) {
	if len(o.hubs) == 0 {
		problems = append(problems, errors.New("--hub is required for the sync role"))
	}
	for _, hub := range o.hubs {
		if _, err := hubclient.Address(hub); err != nil {
			problems = append(problems, fmt.Errorf("--hub: %w", err))
		}
	}
	if (o.webhookURL == "") == (o.webhookService == "") {
		problems = append(problems, errors.New("the sync role needs exactly one of --webhook-service and --webhook-url"))
	}
	for _, namespace := range o.criticalNamespaces {
		problems = append(problems, checkName("--critical-namespaces", namespace, validation.IsDNS1123Label))
	}
	if o.serveServiceAccount != "" {
		problems = append(problems, checkName("--serve-service-account", o.serveServiceAccount, validation.IsDNS1123Subdomain))
	}
	if o.ownerClusterRole != "" && !strings.HasPrefix(o.ownerClusterRole, floor.InstallPrefix) {
		problems = append(problems, fmt.Errorf("--owner-cluster-role: the name must start with %q, or a policy could block its deletion", floor.InstallPrefix))
	}
	return problems
}

func checkName(flag, name string, check func(string) []string) error {
	if problems := check(name); len(problems) > 0 {
		return fmt.Errorf("%s: %q: %s", flag, name, problems[0])
	}
	return nil
}

func (o *options) parseWebhook() error {
	flag, port := "--webhook-service", ""
	switch {
	case o.webhookURL != "":
		parsed, err := url.Parse(o.webhookURL)
		if err != nil || parsed.Hostname() == "" || strings.TrimSuffix(o.webhookURL, "/") != "https://"+parsed.Host {
			return fmt.Errorf("--webhook-url: %q is not of the form https://HOST[:PORT]", o.webhookURL)
		}
		flag, o.webhookHost, port = "--webhook-url", parsed.Hostname(), cmp.Or(parsed.Port(), "443")
		// A webhook that only this machine dials has no reason to listen anywhere else.
		if address.IsLoopback(o.webhookHost) {
			o.listen = cmp.Or(o.listen, net.JoinHostPort(o.webhookHost, port))
		}
		o.listen = cmp.Or(o.listen, ":"+port)
	case o.webhookService != "":
		o.webhookService, port, _ = strings.Cut(o.webhookService, ":")
		if err := checkName(flag, o.webhookService, validation.IsDNS1035Label); err != nil {
			return err
		}
		o.webhookHost = o.webhookService + "." + o.namespace + ".svc"
	}
	number, err := strconv.ParseUint(cmp.Or(port, "443"), 10, 16)
	if err != nil || number == 0 {
		return fmt.Errorf("%s: %q is not a port", flag, port)
	}
	o.webhookPort = int32(number)
	return nil
}

// nameProcess finds a name that is the same after a restart and that no other live process has, so that the new
// process replaces the old one's report and takes over its leadership at once.
func (o *options) nameProcess() error {
	o.process = state.Process{Name: os.Getenv("POD_NAME"), PodUID: types.UID(os.Getenv("POD_UID"))}
	if (o.process.Name == "") != (o.process.PodUID == "") {
		return errors.New("set both POD_NAME and POD_UID from the downward API, or neither")
	}
	if o.process.Name != "" {
		return nil
	}
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("read the host's name: %w", err)
	}
	// No two processes on a host hold the same address.
	held := cmp.Or(o.healthListen, rand.Text())
	if o.has(roleServe) {
		held = o.listen
	}
	sum := sha256.Sum256([]byte(host + " " + held))
	if host, _, _ = strings.Cut(strings.ToLower(host), "."); len(validation.IsDNS1123Label(host)) > 0 {
		host = "host"
	}
	o.process.Name = fmt.Sprintf("%s-%x", host, sum[:4])
	return nil
}
