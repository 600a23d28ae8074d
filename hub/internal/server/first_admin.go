package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
)

const adminRequestInterval = 500 * time.Millisecond

// AdminConfigPath returns where a hub writes the first administrator's config.
func AdminConfigPath(dataDir string) string { return filepath.Join(dataDir, "hubctl.yaml") }

// adminRequestPath names the file whose presence makes the hub write that config anew. Whoever can create it holds
// the hub's disk. The hub deletes it last, so a crash at any point only repeats the work.
func adminRequestPath(dataDir string) string { return filepath.Join(dataDir, "admin-wanted") }

func requestAdmin(dataDir string) error {
	return os.WriteFile(adminRequestPath(dataDir), nil, 0o600)
}

// RecoverAdmin asks the hub on dataDir for a new administrator's config, and reports whether it was written before
// ctx ended. If not, a hub with an embedded store writes it when it next starts.
func RecoverAdmin(ctx context.Context, dataDir string) (written bool, err error) {
	if _, err := os.Stat(dataDir); err != nil {
		return false, fmt.Errorf("--data-dir: %w", err)
	}
	if err := requestAdmin(dataDir); err != nil {
		return false, err
	}
	err = wait.PollUntilContextCancel(ctx, adminRequestInterval/5, false, func(context.Context) (bool, error) {
		_, err := os.Stat(adminRequestPath(dataDir))
		return errors.Is(err, fs.ErrNotExist), nil
	})
	if err == nil {
		return true, nil
	}
	if _, err := os.Stat(filepath.Join(dataDir, "store")); err != nil {
		// Perhaps a mistyped folder, where the request must not lie in wait.
		return false, errors.Join(fmt.Errorf("no hub is running on %s and it holds no store; check --data-dir, or start the hub first", dataDir),
			os.Remove(adminRequestPath(dataDir)))
	}
	return false, nil
}

// openAuthority loads the CA. The replica that makes it also makes the first administrator.
func (h *Hub) openAuthority(ctx context.Context) (err error) {
	// With an external store nothing has made the folder yet.
	if err := os.MkdirAll(h.config.DataDir, 0o700); err != nil {
		return fmt.Errorf("--data-dir: %w", err)
	}
	requested := false
	h.authority, err = enroll.OpenAuthority(ctx, h.store, enroll.AuthorityConfig{
		Dir: h.config.caDir(), Hosts: certificateHosts(append([]string{h.Address, h.HTTPAddress}, h.config.Advertise...)),
		Now: h.config.Now, Log: h.config.Log,
		Founding: func() error {
			requested = true
			return requestAdmin(h.config.DataDir)
		},
	})
	if requested && h.authority != nil && !h.authority.Founded() {
		return errors.Join(err, os.Remove(adminRequestPath(h.config.DataDir)))
	}
	return err
}

func (h *Hub) startAdminConfig(ctx context.Context) error {
	if err := h.writeAdminConfigIfWanted(ctx); err != nil {
		return err
	}
	h.run(ctx, func(ctx context.Context) {
		for pause := adminRequestInterval; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			pause = adminRequestInterval
			if err := h.writeAdminConfigIfWanted(ctx); err != nil && ctx.Err() == nil {
				h.config.Log.Error("could not replace the administrator's config", "error", err)
				pause = time.Minute // Each attempt may add to the audit log.
			}
		}
	})
	return nil
}

func (h *Hub) writeAdminConfigIfWanted(ctx context.Context) error {
	if _, err := os.Stat(adminRequestPath(h.config.DataDir)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	key, err := pki.NewKey()
	if err != nil {
		return err
	}
	credential, err := h.registry.ResetAdmin(ctx, key)
	if err != nil {
		return fmt.Errorf("create the user %s: %w", enroll.FirstAdmin, err)
	}
	path := AdminConfigPath(h.config.DataDir)
	if err := hubclient.NewConfig(h.config.Advertise, credential).Save(path); err != nil {
		return err
	}
	h.config.Log.Info("wrote the administrator's config; use it with: export HUBCTL_CONFIG="+path, "user", enroll.FirstAdmin)
	return os.Remove(adminRequestPath(h.config.DataDir))
}
