package hardening

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// maxFileBytes is far above any manifest or config file.
const maxFileBytes = 1 << 20

// tree is a node's files under a root folder. Paths are the node's own, and links resolve as they would there.
type tree struct{ root string }

// at calls an os function with the real path of a node's file. Errors leave the root out.
func at[T any](t tree, name string, call func(string) (T, error)) (result T, err error) {
	real, err := securejoin.SecureJoin(t.root, name)
	if err == nil {
		result, err = call(real)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return result, err
}

func (t tree) read(name string) ([]byte, string, error) {
	text, err := at(t, name, func(real string) ([]byte, error) {
		// Opening a pipe would wait for ever.
		if info, err := os.Stat(real); err != nil || !info.Mode().IsRegular() {
			return nil, errors.Join(err, errors.New("not a file"))
		}
		file, err := os.Open(real)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	})
	if len(text) > maxFileBytes {
		return nil, name, fmt.Errorf("larger than %d bytes", maxFileBytes)
	}
	return text, name, err
}

func (t tree) exists(name string) bool {
	_, err := at(t, name, os.Stat)
	return !errors.Is(err, fs.ErrNotExist)
}

// list returns the paths of a folder's entries, in order.
func (t tree) list(dir string) (names []string, err error) {
	entries, err := at(t, dir, os.ReadDir)
	for _, entry := range entries {
		names = append(names, path.Join(dir, entry.Name()))
	}
	return names, err
}

// walk returns the path of a file or folder and of everything in it.
func (t tree) walk(name string) []string {
	found := []string{name}
	entries, _ := at(t, name, os.ReadDir) // stat reports a folder that cannot be listed.
	for _, entry := range entries {
		if child := path.Join(name, entry.Name()); entry.IsDir() {
			found = append(found, t.walk(child)...)
		} else {
			found = append(found, child)
		}
	}
	return found
}

// File is what a check needs to know of a file.
type File struct {
	Path string      `json:"path"`
	Mode fs.FileMode `json:"mode,omitempty"`
	// Owner is USER:GROUP, by the node's own names; empty where the system has no such thing.
	Owner      string `json:"owner,omitempty"`
	Unreadable string `json:"unreadable,omitempty"`
}

func (t tree) stat(names ...string) (files []File) {
	for _, name := range names {
		info, err := at(t, name, os.Stat)
		if err != nil {
			files = append(files, File{Path: name, Unreadable: err.Error()})
			continue
		}
		file := File{Path: name, Mode: info.Mode().Perm()}
		if uid, gid, ok := ownerOf(info); ok {
			file.Owner = t.nameOf("/etc/passwd", uid) + ":" + t.nameOf("/etc/group", gid)
		}
		files = append(files, file)
	}
	return files
}

// statTree is stat for a folder and everything in it.
func (t tree) statTree(dir string) []File {
	names := t.walk(dir)
	files := t.stat(names...)
	for i, name := range names {
		if _, err := at(t, name, os.ReadDir); errors.Is(err, fs.ErrPermission) {
			files[i].Unreadable = err.Error()
		}
	}
	return files
}

// nameOf looks an ID up in the node's list of users or groups, which os/user cannot be pointed at.
func (t tree) nameOf(list string, id uint32) string {
	if id == 0 {
		return "root"
	}
	number := strconv.FormatUint(uint64(id), 10)
	text, _, _ := t.read(list)
	for line := range strings.Lines(string(text)) {
		if cells := strings.Split(line, ":"); len(cells) > 2 && cells[2] == number {
			return cells[0]
		}
	}
	return number
}
