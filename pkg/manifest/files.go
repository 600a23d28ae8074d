package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// StdinName is the file name in problems about standard input.
const StdinName = "<stdin>"

// DescribePaths names a command's inputs in a problem about them all.
func DescribePaths(paths []string) string {
	if slices.Equal(paths, []string{"-"}) {
		return StdinName
	}
	return strings.Join(paths, ", ")
}

var extensions = []string{".yaml", ".yml", ".json", ".jsonl", ".ndjson"}

// collector gathers the sections of files and folders.
type collector struct {
	Options
	sections []section
	problems Problems
	bytes    int64
	// folders holds the real paths of those entered, since symbolic links can form a loop.
	folders map[string]bool
	// others are the files in folders that are not named like manifests.
	others []string
}

func (c *collector) full() bool { return c.bytes > c.MaxBytes }

func (c *collector) fail(name string, err error) {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	c.problems = append(c.problems, Problem{File: name, Message: err.Error()})
}

func (c *collector) addPath(name string) {
	if name == "-" && c.Stdin != nil {
		c.addFile(StdinName, c.Stdin)
		return
	}
	info, err := os.Stat(name)
	switch base := filepath.Base(name); {
	case err != nil:
		c.fail(name, err)
	case info.IsDir():
		c.addFolder(name)
	case base == "kustomization.yaml" || base == "kustomization.yml":
		c.note("skipped %s; to apply it, pipe in the output of `kustomize build`", name)
	default:
		file, err := os.Open(name)
		if err != nil {
			c.fail(name, err)
			return
		}
		defer file.Close()
		c.addFile(name, file)
	}
}

func (c *collector) addFolder(folder string) {
	target, err := filepath.EvalSymlinks(folder)
	if err == nil {
		target, err = filepath.Abs(target)
	}
	if c.folders[target] {
		return
	}
	c.folders[target] = true
	var entries []fs.DirEntry
	if err == nil {
		entries, err = os.ReadDir(folder)
	}
	if err != nil {
		c.fail(folder, err)
	}
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == "Chart.yaml" }) {
		c.fail(folder, errors.New("this is a Helm chart; pipe the output of `helm template` into -f -"))
		return
	}
	for _, entry := range entries {
		name, extension := filepath.Join(folder, entry.Name()), strings.ToLower(filepath.Ext(entry.Name()))
		isManifest := slices.Contains(extensions, extension)
		switch {
		case c.full():
			return
		case strings.HasPrefix(entry.Name(), "."):
			if isManifest {
				c.note("skipped %s, which is hidden", name)
			}
		case isManifest || isFolder(name):
			c.addPath(name)
		case extension != ".md":
			c.others = append(c.others, name)
		}
	}
}

// noteOthers keeps a repository's source code from burying the answer.
func (c *collector) noteOthers() {
	const named = 5
	for _, name := range c.others[:min(len(c.others), named)] {
		c.note("skipped %s, which is not named .yaml, .yml, .json or .jsonl", name)
	}
	if more := len(c.others) - named; more > 0 {
		c.note("skipped %d more for the same reason", more)
	}
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

func (c *collector) addFile(name string, source io.Reader) {
	limit := min(c.MaxFileBytes, c.MaxBytes-c.bytes)
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), limit+1))
	c.bytes += int64(len(text))
	switch {
	case err != nil:
		c.fail(name, err)
	case int64(len(text)) > c.MaxFileBytes:
		c.fail(name, fmt.Errorf("the file is larger than the limit of %d MiB; split it", c.MaxFileBytes>>20))
	case c.full():
		c.fail(name, fmt.Errorf("the files together are larger than the limit of %d MiB; give fewer at once", c.MaxBytes>>20))
	default:
		c.addText(name, text)
	}
}

func (c *collector) addText(name string, text []byte) {
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			c.problems = append(c.problems, Problem{File: name, Line: number, Message: "this is not UTF-8 text; save the file as UTF-8"})
			return
		}
	}
	if !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, '\n') // As kubectl does. It decides how a block of text at the end of a file ends.
	}
	c.sections = append(c.sections, split(name, text)...)
}
