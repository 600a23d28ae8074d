package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/hub/internal/backup"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/atomicfile"
)

func newBackupCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup [FILE]",
		Short: "Save the hub's store to a file while it runs",
		Long: `Save the hub's store to a file while it runs: policies, revisions, clusters, users and the audit log.

FILE may be an earlier backup, which is replaced only by a whole one. It is hookfleet-TIME.backup by default,
and - means standard output.

A backup holds no key. To restore it you also need the hub's CA folder, DATA-DIR/ca: copy that once to a safe place.`,
		Example: `  hubctl backup fleet.backup
  hookfleet-hub restore fleet.backup --data-dir /var/lib/hookfleet`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := a.now().UTC().Format("hookfleet-20060102-150405.backup")
			if len(args) > 0 {
				path = args[0]
			}
			if path == "-" {
				if terminalWidth(a.stdout) > 0 {
					return errors.New("a backup is binary; name a file or redirect the output")
				}
				return a.downloadBackup(cmd.Context(), a.stdout)
			}
			if holdsSomethingElse(path) {
				return fmt.Errorf("%s exists and is not a backup; name another file", path)
			}
			records := 0
			err := atomicfile.WriteFunc(path, func(file *os.File) error {
				if err := a.downloadBackup(cmd.Context(), file); err != nil {
					return err
				}
				if _, err := backup.Read(file, func(*api.BackupRecord) { records++ }); err != nil {
					return fmt.Errorf("check the backup: %w", err)
				}
				return nil
			})
			if err != nil {
				return err
			}
			a.say("saved %s to %s; restoring also needs the hub's CA folder, which is not in it", count(records, "record"), path)
			return nil
		},
	}
}

// holdsSomethingElse keeps a slip such as `hubctl backup hubctl.yaml` from replacing someone's only key.
func holdsSomethingElse(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(backup.Mark))))
	return string(start) != backup.Mark
}

func (a *app) downloadBackup(ctx context.Context, w io.Writer) error {
	conn, err := a.dial()
	if err != nil {
		return err
	}
	stream, err := api.NewBackupServiceClient(conn).Backup(ctx, &api.BackupRequest{})
	if err != nil {
		return err
	}
	for {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := w.Write(reply.GetChunk()); err != nil {
			return err
		}
	}
}
