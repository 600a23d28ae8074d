// Command release builds Hookfleet's container images and release archives. `make image` and `make dist` call it.
package main

import (
	"fmt"
	"os"
	"os/exec"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"
)

// mainPackages maps each released program to its source.
var mainPackages = map[string]string{
	"hubctl":          "hookfleet.dev/hookfleet/hub/cmd/hubctl",
	"hookfleet-hub":   "hookfleet.dev/hookfleet/hub/cmd/hookfleet-hub",
	"hookfleet-agent": "hookfleet.dev/hookfleet/agent/cmd/hookfleet-agent",
}

// release is what both commands are told.
type release struct {
	version, out string
	platforms    []v1.Platform
}

func main() {
	var (
		r         release
		platforms []string
		registry  string
	)
	root := &cobra.Command{
		Use:          "release",
		SilenceUsage: true,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			for _, text := range platforms {
				platform, err := v1.ParsePlatform(text)
				if err != nil || platform.Architecture == "" {
					return fmt.Errorf("platform %q: write OS/ARCH, such as linux/amd64", text)
				}
				r.platforms = append(r.platforms, *platform)
			}
			return os.MkdirAll(r.out, 0o755)
		},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&r.version, "version", "", "the release's version")
	flags.StringVar(&r.out, "out", "dist", "folder for the results")
	flags.StringSliceVar(&platforms, "platforms", nil, "OS/ARCH pairs to build for")
	_ = root.MarkPersistentFlagRequired("version")
	_ = root.MarkPersistentFlagRequired("platforms")

	image := &cobra.Command{
		Use:   "image",
		Short: "Build the hub's and the agent's images",
		RunE:  func(cmd *cobra.Command, _ []string) error { return r.images(cmd.Context(), registry) },
	}
	image.Flags().StringVar(&registry, "registry", "", "push to REGISTRY/PROGRAM:VERSION instead of writing tarballs")
	root.AddCommand(image, &cobra.Command{
		Use:   "dist",
		Short: "Build the archives, and write checksums for everything in the folder",
		RunE:  func(*cobra.Command, []string) error { return r.archives() },
	})
	if root.Execute() != nil {
		os.Exit(1)
	}
}

// build compiles static programs into dir.
func (r release) build(dir string, platform v1.Platform, programs ...string) error {
	args := []string{"build", "-trimpath", "-o", dir + string(os.PathSeparator),
		"-ldflags", "-s -w -X hookfleet.dev/hookfleet/pkg/version.release=" + r.version}
	for _, program := range programs {
		args = append(args, mainPackages[program])
	}
	cmd := exec.Command("go", args...)
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOOS="+platform.OS, "GOARCH="+platform.Architecture)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build for %s: %w\n%s", platform, err, output)
	}
	return nil
}
