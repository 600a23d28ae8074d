package cli

import (
	"os"
	"os/exec"
	"runtime"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/hub/internal/dashboard"
	"hookfleet.dev/hookfleet/pkg/api"
)

func newDashboardCommand(a *app) *cobra.Command {
	var (
		address   string
		noBrowser bool
	)
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Open the dashboard in a browser",
		Long: `Serve the read-only dashboard on loopback with your credential, until interrupted.

It prints a link that lets one browser in, once.`,
		Example: "  hubctl dashboard\n  hubctl dashboard --listen 127.0.0.1:8080 --no-browser",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			conn, err := a.dial()
			if err != nil {
				return err
			}
			client := api.NewStatusServiceClient(conn)
			// A wrong address or credential is better said here than in the browser.
			if _, err := client.GetOverview(cmd.Context(), &api.GetOverviewRequest{}); err != nil {
				return err
			}
			server, err := dashboard.ListenLocal(address, client)
			if err != nil {
				return err
			}
			a.say("%s", server.Link())
			a.note("The link works once. Press Ctrl-C to stop the dashboard.")
			if !noBrowser {
				openInBrowser(server.Link())
			}
			return server.Serve(cmd.Context())
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:0", "loopback address; port 0 picks a free one")
	cmd.Flags().BoolVar(&noBrowser, "no-browser", false, "only print the link")
	return cmd
}

// openInBrowser does its best; the link has been printed in any case.
func openInBrowser(link string) {
	var opener *exec.Cmd
	switch {
	case runtime.GOOS == "darwin":
		opener = exec.Command("open", link)
	case runtime.GOOS == "windows":
		opener = exec.Command("rundll32", "url.dll,FileProtocolHandler", link)
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		opener = exec.Command("xdg-open", link)
	default:
		// Without a display xdg-open would spend the link on a text browser.
		return
	}
	go func() { _ = opener.Run() }()
}
