package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/timeout"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
)

// callTimeout ends a call to a hub that accepted it and then hung. Compiling the largest policies fits in it.
const callTimeout = 2 * time.Minute

// config reads the operator's configuration.
func (a *app) config() (*hubclient.Config, error) {
	if path := cmp.Or(a.configPath, os.Getenv("HUBCTL_CONFIG")); path != "" {
		return hubclient.LoadConfig(path)
	}
	const advice = "give --config FILE or set HUBCTL_CONFIG\n" +
		"The hub writes the first administrator's file into its data folder, and `hubctl user create` makes others"
	dir, err := os.UserConfigDir()
	if err != nil {
		return nil, errors.New("no hub: " + advice)
	}
	path := filepath.Join(dir, "hookfleet", "hubctl.yaml")
	config, err := hubclient.LoadConfig(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no hub: save your config as %s, %s", path, advice)
	}
	return config, err
}

// dial returns the connection to the hub, which Run closes.
func (a *app) dial() (*grpc.ClientConn, error) {
	if a.conn != nil {
		return a.conn, nil
	}
	config, err := a.config()
	if err != nil {
		return nil, err
	}
	a.conn, err = config.Dial(hubclient.OnStale(a.markStale), grpc.WithChainUnaryInterceptor(timeout.UnaryClientInterceptor(callTimeout)))
	return a.conn, err
}

// markStale records an answer that the hub gave without its store, and warns of the first.
func (a *app) markStale(reason string) {
	if a.staleAnswers.Add(1) == 1 {
		a.note("warning: what follows may be out of date: %s", reason)
	}
}

// hub holds the clients that the fleet's commands use.
type hub struct {
	api.AdminServiceClient
	api.StatusServiceClient
}

func (a *app) hub() (hub, error) {
	conn, err := a.dial()
	if err != nil {
		return hub{}, err
	}
	return hub{api.NewAdminServiceClient(conn), api.NewStatusServiceClient(conn)}, nil
}

// withHub makes a command's RunE from a function that needs the hub.
func (a *app) withHub(run func(ctx context.Context, h hub, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		h, err := a.hub()
		if err != nil {
			return err
		}
		return run(cmd.Context(), h, args)
	}
}
