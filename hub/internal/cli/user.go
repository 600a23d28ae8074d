package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/atomicfile"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
)

func newUserCommand(a *app) *cobra.Command {
	return commandGroup("user", "Give and take away access to the hub",
		newUserCreateCommand(a), newUserListCommand(a), newUserRevokeCommand(a))
}

func newUserCreateCommand(a *app) *cobra.Command {
	var (
		role, out string
		token     bool
		ttl       time.Duration
	)
	cmd := &cobra.Command{
		Use:   "create NAME --role ROLE",
		Short: "Write a hubctl config for a new user, or print a viewer's token",
		Long: `Write a hubctl config for a new user. The key is made here, and the hub never sees it.

A viewer reads status, policies and reports. A policy-writer also changes policies and steers rollouts.
An admin also manages clusters, users, the CA and backups.

With --token a viewer gets a bearer token for the dashboard and the JSON API instead.`,
		Example: `  hubctl user create ci --role policy-writer --out ci.hubctl.yaml
  hubctl user create wallboard --role viewer --token --ttl 2160h`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			request := &api.CreateUserRequest{Name: args[0]}
			if request.Role, err = hubclient.ParseRole(role); err != nil {
				return fmt.Errorf("--role: %w", err)
			}
			if token {
				request.Credential = &api.CreateUserRequest_TokenTtl{TokenTtl: durationpb.New(ttl)}
				return a.createTokenUser(cmd.Context(), request)
			}
			if cmd.Flags().Changed("ttl") {
				return errors.New("--ttl goes with --token; a key lasts until it is revoked or goes unused")
			}
			if out == "" {
				out = args[0] + ".hubctl.yaml"
			}
			return a.createKeyUser(cmd.Context(), request, out)
		},
	}
	cmd.Flags().StringVar(&role, "role", "", "viewer, policy-writer or admin")
	cmd.Flags().StringVar(&out, "out", "", "where to write the config, or - for standard output (default NAME.hubctl.yaml)")
	cmd.Flags().BoolVar(&token, "token", false, "print a bearer token; for viewers only")
	cmd.Flags().DurationVar(&ttl, "ttl", 30*24*time.Hour, "how long the token lasts")
	_ = cmd.MarkFlagRequired("role")
	cmd.MarkFlagsMutuallyExclusive("token", "out")
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions([]string{"viewer", "policy-writer", "admin"}, cobra.ShellCompDirectiveNoFileComp))
	a.addOutputFlag(cmd)
	return cmd
}

func (a *app) createTokenUser(ctx context.Context, request *api.CreateUserRequest) error {
	access, err := a.access()
	if err != nil {
		return err
	}
	reply, err := access.CreateUser(ctx, request)
	if err != nil {
		return err
	}
	return a.print(reply, func() { a.say("%s", reply.GetToken()) })
}

func (a *app) createKeyUser(ctx context.Context, request *api.CreateUserRequest, out string) error {
	if out == "-" {
		_, err := a.registerKey(ctx, request, a.stdout)
		return err
	}
	if _, err := os.Lstat(out); err == nil {
		return fmt.Errorf("%s exists and may hold someone's only key; choose another file with --out", out)
	}
	// The file is opened first, so that no user is made whose key cannot be kept.
	var user *api.User
	err := atomicfile.WriteFunc(out, func(file *os.File) (err error) {
		user, err = a.registerKey(ctx, request, file)
		return err
	})
	if err != nil {
		return err
	}
	return a.print(user, func() {
		a.say("%s created with the role %s; hand over %s privately, for `hubctl --config %[3]s status`",
			user.GetName(), hubclient.RoleName(user.GetRole()), out)
	})
}

// registerKey makes a key, has the hub certify it, and writes the user's config to w.
func (a *app) registerKey(ctx context.Context, request *api.CreateUserRequest, w io.Writer) (*api.User, error) {
	config, err := a.config()
	if err != nil {
		return nil, err
	}
	access, err := a.access()
	if err != nil {
		return nil, err
	}
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	csr, err := pki.NewRequest(key)
	if err != nil {
		return nil, err
	}
	request.Credential = &api.CreateUserRequest_Csr{Csr: csr}
	reply, err := access.CreateUser(ctx, request)
	if err != nil {
		return nil, err
	}
	credential, err := hubclient.NewCredential(key, reply.GetCertificatePem(), reply.GetTrustBundlePem())
	if err != nil {
		return nil, err
	}
	text, err := hubclient.NewConfig(config.Hubs, credential).Marshal()
	if err != nil {
		return nil, err
	}
	_, err = w.Write(text)
	return reply.GetUser(), err
}

func newUserListCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List users and viewer tokens",
		Example: "  hubctl user list",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			access, err := a.access()
			if err != nil {
				return err
			}
			reply, err := access.ListUsers(cmd.Context(), &api.ListUsersRequest{})
			if err != nil {
				return err
			}
			return a.print(reply, func() {
				t := a.table("NAME", "ROLE", "CREDENTIAL", "CREATED", "STATE")
				for _, user := range reply.GetUsers() {
					credential := "key"
					if user.GetToken() {
						credential = "token"
					}
					t.row(user.GetName(), hubclient.RoleName(user.GetRole()), credential, a.relative(user.GetCreated()), a.userState(user))
				}
				t.flush()
			})
		},
	}
	a.addOutputFlag(cmd)
	return cmd
}

func (a *app) userState(user *api.User) string {
	switch {
	case user.GetRevoked() != nil:
		return "revoked " + a.relative(user.GetRevoked())
	case a.now().After(user.GetExpires().AsTime()):
		return "expired " + a.relative(user.GetExpires())
	case user.GetToken():
		return "expires " + a.relative(user.GetExpires())
	default:
		return "active"
	}
}

func newUserRevokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "revoke NAME",
		Short:   "Refuse a user's key or token from now on, and end their open streams",
		Example: "  hubctl user revoke ci",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			access, err := a.access()
			if err != nil {
				return err
			}
			reply, err := access.RevokeUser(cmd.Context(), &api.RevokeUserRequest{Name: args[0]})
			if err != nil {
				return err
			}
			a.say("%s revoked", args[0])
			var clusters []string
			for _, token := range reply.GetWithdrawnTokens() {
				clusters = append(clusters, token.GetCluster())
			}
			if len(clusters) > 0 {
				a.say("withdrew %s, for %s", count(len(clusters), "unused join token"), someNames(clusters))
			}
			return nil
		},
	}
}
