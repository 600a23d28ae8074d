// Package atomicfile replaces private files so that a crash or a full disk leaves the old content or the new.
package atomicfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Write replaces the file with data. Only its owner can read it.
func Write(path string, data []byte) error {
	return WriteFunc(path, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

// WriteFunc replaces the file with what fill writes, unless fill fails. A symbolic link is followed, not replaced.
func WriteFunc(path string, fill func(*os.File) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("write %s: not a regular file", path)
	}
	temporary, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(temporary.Name())
	defer temporary.Close()
	if err := fill(temporary); err != nil {
		return err
	}
	if err := errors.Join(temporary.Sync(), temporary.Close()); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if err := os.Rename(temporary.Name(), path); err != nil {
		return err
	}
	// Not every system can sync a folder, and the file is in place either way.
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
	return nil
}
