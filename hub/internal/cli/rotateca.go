package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

const rotationPoll = 200 * time.Millisecond

func newRotateCACommand(a *app) *cobra.Command {
	var (
		certificateFile string
		abort           bool
		timeout         time.Duration
	)
	cmd := &cobra.Command{
		Use:   "rotate-ca",
		Short: "Replace the hub's CA",
		Long: `Replace the CA that signs the certificates of the hub, its agents and its users.

Nobody is disconnected. Agents and users move to the new CA by themselves, also those who are offline now.
If the command is interrupted, run it again: it continues the rotation that is under way.`,
		Example: `  hubctl tls rotate-ca

  # To your own intermediate CA, once its key is in the CA folder of every replica:
  hubctl tls rotate-ca --certificate intermediate.crt`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			request := &api.RotateCARequest{Begin: !abort, Abort: abort}
			if certificateFile != "" {
				text, err := os.ReadFile(certificateFile)
				if err != nil {
					return err
				}
				// Parsed and written again, so that a key kept in the same file stays here.
				chain, err := pki.ParseCertificates(text)
				if err != nil {
					return fmt.Errorf("%s: %w", certificateFile, err)
				}
				request.CertificatePem = pki.EncodeCertificates(chain[0])
			}
			return a.rotateCA(cmd.Context(), request, timeout)
		},
	}
	cmd.Flags().StringVar(&certificateFile, "certificate", "", "PEM file that starts with your own CA's certificate")
	cmd.Flags().BoolVar(&abort, "abort", false, "give up a rotation that is still waiting for replicas to get the key")
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for replicas")
	cmd.MarkFlagsMutuallyExclusive("certificate", "abort")
	a.addOutputFlag(cmd)
	return cmd
}

func (a *app) rotateCA(ctx context.Context, request *api.RotateCARequest, timeout time.Duration) error {
	access, err := a.access()
	if err != nil {
		return err
	}
	aborting, deadline := request.GetAbort(), a.now().Add(timeout)
	for {
		reply, err := access.RotateCA(ctx, request)
		if err != nil {
			return err
		}
		if reply.GetPhase() == api.RotationPhase_ROTATION_PHASE_AT_REST {
			return a.print(reply, func() {
				a.say("The CA is %s; it expires %s.", reply.GetSigner(), a.relative(reply.GetExpires()))
				if !aborting {
					a.say("Now run `hubctl backup`: agents will not trust a hub restored from an earlier one.")
				}
			})
		}
		if waiting := reply.GetWaitingFor(); len(waiting) > 0 && a.now().After(deadline) {
			a.note("These replicas do not have the new CA's key yet: %s", strings.Join(waiting, ", "))
			a.note("Put it into their CA folder, then run `hubctl tls rotate-ca` again. The fleet works meanwhile.")
			if err := a.print(reply, func() {}); err != nil {
				return err
			}
			return errNegative
		}
		request = &api.RotateCARequest{}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(rotationPoll):
		}
	}
}
