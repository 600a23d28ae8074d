package devfleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"

	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/kube"
	"hookfleet.dev/hookfleet/test/process"
)

// MemberOptions vary a member. The zero value is fine.
type MemberOptions struct {
	APIServerFlags []string
	// AgentFlags are added to the agent's, and override them.
	AgentFlags []string
	// NoAgent leaves it to the caller to start Member.Agent.
	NoAgent bool
}

// Member is one cluster of the fleet.
type Member struct {
	Name    string
	Cluster *kube.Cluster
	// Admin is a cluster administrator; Dev has every right by RBAC, but is no administrator.
	Admin, Dev kubernetes.Interface
	Agent      *process.Process
	// WebhookAddress serves reviews over TLS, and HealthAddress serves health and metrics.
	WebhookAddress, HealthAddress string

	fleet  *Fleet
	number int
	agents []*process.Process
}

// AddMember starts one more member and waits until it has joined.
func (f *Fleet) AddMember(ctx context.Context, options MemberOptions) (*Member, error) {
	member := f.newMember()
	return member, member.start(ctx, options)
}

func (f *Fleet) newMember() *Member {
	number := len(f.Members) + 1
	member := &Member{Name: "member-" + strconv.Itoa(number), fleet: f, number: number}
	f.Members = append(f.Members, member)
	return member
}

// Kubeconfig returns the path of the kubeconfig of admin, dev or agent.
func (m *Member) Kubeconfig(user string) string {
	return filepath.Join(m.fleet.Dir, m.Name+"."+user+".kubeconfig")
}

// TokenPath returns the file that holds the member's join token.
func (m *Member) TokenPath() string { return filepath.Join(m.fleet.Dir, m.Name, "join-token") }

func (m *Member) start(ctx context.Context, options MemberOptions) error {
	if err := m.startCluster(ctx, options.APIServerFlags); err != nil {
		return fmt.Errorf("%s: %w", m.Name, err)
	}
	if err := m.createToken(ctx); err != nil {
		return fmt.Errorf("%s: %w", m.Name, err)
	}
	if err := process.Reserve(&m.WebhookAddress, &m.HealthAddress); err != nil {
		return err
	}
	m.Agent = m.NewAgent(options.AgentFlags...)
	if options.NoAgent {
		return nil
	}
	if err := m.StartAgent(ctx); err != nil {
		return err
	}
	return m.Agent.WaitUntil(ctx, m.enforced)
}

func (m *Member) startCluster(ctx context.Context, flags []string) (err error) {
	m.Cluster, err = kube.Start(ctx, filepath.Join(m.fleet.Dir, m.Name), kube.Options{Flags: flags, EtcdURL: m.fleet.etcd.URL})
	if err != nil {
		return err
	}
	m.Admin, m.Dev = kube.Client(m.Cluster.Admin), kube.Client(m.Cluster.Dev)
	for user, config := range map[string]*rest.Config{"admin": m.Cluster.Admin, "dev": m.Cluster.Dev, "agent": m.Cluster.Agent} {
		if err := kube.WriteKubeconfig(config, m.Kubeconfig(user)); err != nil {
			return err
		}
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: names.DefaultNamespace}}
	_, err = m.Admin.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	return err
}

func (m *Member) createToken(ctx context.Context) error {
	args := []string{"token", "create", "--cluster", m.Name, "--label", "env=dev", "-o", "json"}
	if m.number == 1 {
		args = append(args, "--label", "ring=canary")
	}
	result := m.fleet.Hubctl(ctx, "", args...)
	if err := result.Err(); err != nil {
		return err
	}
	var created struct{ Token string }
	if err := json.Unmarshal([]byte(result.Stdout), &created); err != nil {
		return err
	}
	return os.WriteFile(m.TokenPath(), []byte(created.Token), 0o600)
}

// NewAgent prepares an agent process for this member, which ends with the fleet. To run it beside
// Member.Agent, give it a --listen and a --health-listen of its own.
func (m *Member) NewAgent(flags ...string) *process.Process {
	name := "agent-" + strconv.Itoa(m.number)
	if len(m.agents) > 0 {
		name += "." + strconv.Itoa(len(m.agents))
	}
	agent := &process.Process{Name: name, Dir: m.fleet.Dir, Path: filepath.Join(m.fleet.Bin, "hookfleet-agent"), Args: append([]string{
		"--hub", m.fleet.HubAddress, "--join-token-file", m.TokenPath(), "--kubeconfig", m.Kubeconfig("agent"),
		"--webhook-url", "https://" + m.WebhookAddress, "--listen", m.WebhookAddress, "--health-listen", m.HealthAddress,
	}, flags...)}
	m.agents = append(m.agents, agent)
	return agent
}

// StartAgent starts Member.Agent, after it was stopped or killed, and waits until it is ready to serve.
func (m *Member) StartAgent(ctx context.Context) error {
	if err := m.Agent.Start(); err != nil {
		return err
	}
	return m.Agent.WaitUntil(ctx, func(ctx context.Context) error { return AgentReady(ctx, m.HealthAddress) })
}

// AgentReady asks an agent's readiness probe.
func AgentReady(ctx context.Context, healthAddress string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+healthAddress+"/readyz", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New("/readyz: " + response.Status)
	}
	return nil
}

// Status returns what the hub says of the member.
func (m *Member) Status(ctx context.Context) (*api.ClusterStatus, error) {
	result := m.fleet.Hubctl(ctx, "", "get", "clusters", m.Name, "-o", "json")
	if err := result.Err(); err != nil {
		return nil, err
	}
	status := &api.ClusterStatus{}
	return status, protojson.Unmarshal([]byte(result.Stdout), status)
}

func (m *Member) enforced(ctx context.Context) error {
	status, err := m.Status(ctx)
	if err == nil && status.GetState() != api.State_STATE_ENFORCED {
		return fmt.Errorf("%s is %s %s", m.Name, status.GetState(), status.GetProblem().GetMessage())
	}
	return err
}
