package main

import (
	"archive/tar"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestImagesArePushedWithNothingButTheirProgram(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	platform, team := v1.Platform{OS: "linux", Architecture: runtime.GOARCH}, server.Listener.Addr().String()+"/team"
	require.NoError(t, release{version: "1.2.3", platforms: []v1.Platform{platform}}.images(t.Context(), team))

	for _, program := range []string{"hookfleet-hub", "hookfleet-agent"} {
		tag, err := name.NewTag(team + "/" + program + ":1.2.3")
		require.NoError(t, err)
		image, err := remote.Image(tag, remote.WithPlatform(platform))
		require.NoError(t, err)
		config, err := image.ConfigFile()
		require.NoError(t, err)
		assert.Equal(t, []string{"/bin/" + program}, config.Config.Entrypoint)
		assert.Equal(t, "65532:65532", config.Config.User)

		modes := map[string]int64{}
		for files := tar.NewReader(mutate.Extract(image)); ; {
			header, err := files.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			require.NoError(t, err)
			if header.Typeflag == tar.TypeReg {
				modes[header.Name] = header.Mode
			}
		}
		assert.Equal(t, map[string]int64{"bin/" + program: 0o755, "etc/ssl/certs/ca-certificates.crt": 0o644}, modes)
	}
}
