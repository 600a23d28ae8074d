package main

import (
	"context"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"hookfleet.dev/hookfleet/deploy/release/scratch"
)

// localRegistry names images in tarballs. A kubelet that lacks one cannot be given a stranger's by that name.
const localRegistry = "localhost"

// images writes a tarball for each image and platform, or pushes each image as one multi-platform index.
func (r release) images(ctx context.Context, registry string) error {
	for _, program := range []string{"hookfleet-hub", "hookfleet-agent"} {
		var index v1.ImageIndex = empty.Index
		for _, platform := range r.platforms {
			image, err := r.image(platform, program)
			if err != nil {
				return err
			}
			index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
			if registry == "" {
				if err := r.writeTarball(program, platform, image); err != nil {
					return err
				}
			}
		}
		if registry != "" {
			if err := r.push(ctx, registry+"/"+program, index); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r release) image(platform v1.Platform, program string) (v1.Image, error) {
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := r.build(filepath.Join(dir, "bin"), platform, program); err != nil {
		return nil, err
	}
	if err := writePublicRoots(filepath.Join(dir, "etc/ssl/certs/ca-certificates.crt")); err != nil {
		return nil, err
	}
	return scratch.Image(os.DirFS(dir), platform, program, map[string]string{
		"org.opencontainers.image.title":    program,
		"org.opencontainers.image.version":  r.version,
		"org.opencontainers.image.licenses": "Apache-2.0",
	})
}

// writePublicRoots writes Mozilla's roots, with which the hub reaches an OIDC provider.
func writePublicRoots(path string) error {
	var text []byte
	for root := range bundle.Roots() {
		// A PEM file cannot express the constraints under which some roots are trusted.
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o644)
}

func (r release) writeTarball(program string, platform v1.Platform, image v1.Image) error {
	tag, err := name.NewTag(localRegistry + "/" + program + ":" + r.version)
	if err != nil {
		return err
	}
	path := filepath.Join(r.out, fmt.Sprintf("%s_%s_%s_%s.image.tar", program, r.version, platform.OS, platform.Architecture))
	fmt.Println(path, "holds", tag)
	return tarball.WriteToFile(path, tag, image)
}

func (r release) push(ctx context.Context, repository string, index v1.ImageIndex) error {
	tag, err := name.NewTag(repository+":"+r.version, name.StrictValidation)
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", tag, err)
	}
	digest, err := index.Digest()
	fmt.Printf("pushed %s@%s\n", tag, digest)
	return err
}
