package kube

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"hookfleet.dev/hookfleet/pkg/names"
)

const (
	// AgentUser is the user of Cluster.Agent.
	AgentUser = "system:serviceaccount:" + names.DefaultNamespace + ":hookfleet-agent"
	// AllRights is a group that RBAC allows everything, and that Hookfleet knows nothing of.
	AllRights = "all-rights"
)

// makeUsers fills in the cluster's users and returns the API server's token file for them.
func (c *Cluster) makeUsers(host, caFile string) []byte {
	var tokens []byte
	user := func(name string, groups ...string) *rest.Config {
		token := rand.Text()
		tokens = fmt.Appendf(tokens, "%s,%s,%s,%q\n", token, name, name, strings.Join(groups, ","))
		return &rest.Config{Host: host, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAFile: caFile}, QPS: -1}
	}
	c.Admin = user("admin", "system:masters")
	c.Dev = user("dev", AllRights)
	c.Agent = user(AgentUser, AllRights, "system:serviceaccounts", "system:serviceaccounts:"+names.DefaultNamespace)
	return tokens
}

// grantUsers binds AllRights, and waits until the authorizer has seen the binding.
func (c *Cluster) grantUsers(ctx context.Context) error {
	_, err := Client(c.Admin).RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: AllRights},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: AllRights}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return c.APIServer.WaitUntil(ctx, func(ctx context.Context) error {
		_, err := Client(c.Dev).CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
		return err
	})
}

// User returns the credentials of any user, by impersonation. Name AllRights among the groups to get past RBAC.
func (c *Cluster) User(name string, groups ...string) *rest.Config {
	config := rest.CopyConfig(c.Admin)
	config.Impersonate = rest.ImpersonationConfig{UserName: name, Groups: groups}
	return config
}

// Client returns a client for one of a cluster's users.
func Client(user *rest.Config) *kubernetes.Clientset { return kubernetes.NewForConfigOrDie(user) }

// WriteKubeconfig saves one of a cluster's users for kubectl.
func WriteKubeconfig(user *rest.Config, path string) error {
	const name = "member"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {Server: user.Host, CertificateAuthority: user.CAFile}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {
			Token: user.BearerToken, Impersonate: user.Impersonate.UserName, ImpersonateGroups: user.Impersonate.Groups,
		}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
