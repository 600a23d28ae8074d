package main

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"hookfleet.dev/hookfleet/deploy/release/scratch"
)

const checksumFile = "SHA256SUMS"

func (r release) archives() error {
	for _, platform := range r.platforms {
		if err := r.archive(platform); err != nil {
			return err
		}
	}
	return r.writeChecksums()
}

// archive packs one platform's programs: all of them for Linux, and hubctl for the others.
func (r release) archive(platform v1.Platform) error {
	dir, err := os.MkdirTemp("", "archive")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	name := fmt.Sprintf("hookfleet_%s_%s_%s", r.version, platform.OS, platform.Architecture)
	programs, extras := []string{"hubctl"}, []string{"LICENSE", "README.md"}
	if platform.OS == "linux" {
		programs, extras = append(programs, "hookfleet-hub", "hookfleet-agent"), append(extras, "deploy/systemd/hookfleet-hub.service")
	}
	if err := r.build(filepath.Join(dir, name), platform, programs...); err != nil {
		return err
	}
	for _, extra := range extras {
		text, err := os.ReadFile(extra)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name, filepath.Base(extra)), text, 0o644); err != nil {
			return err
		}
	}

	pack, extension := writeTarGz, ".tar.gz"
	if platform.OS == "windows" {
		pack, extension = writeZip, ".zip"
	}
	var packed bytes.Buffer
	if err := pack(&packed, os.DirFS(dir)); err != nil {
		return err
	}
	path := filepath.Join(r.out, name+extension)
	fmt.Println(path)
	return os.WriteFile(path, packed.Bytes(), 0o644)
}

func writeTarGz(w io.Writer, files fs.FS) error {
	compressed := gzip.NewWriter(w)
	return errors.Join(scratch.WriteTar(compressed, files), compressed.Close())
}

func writeZip(w io.Writer, files fs.FS) error {
	archive := zip.NewWriter(w)
	return errors.Join(archive.AddFS(files), archive.Close())
}

// writeChecksums lists this version's files as `sha256sum --check` reads them.
func (r release) writeChecksums() error {
	names, err := fs.Glob(os.DirFS(r.out), "hookfleet*"+r.version+"*")
	if err != nil {
		return err
	}
	var sums []byte
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(r.out, name))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), name)
	}
	return os.WriteFile(filepath.Join(r.out, checksumFile), sums, 0o644)
}
