// Package manifest reads Kubernetes-style documents from files, folders and standard input. Values mean what they
// mean to kubectl, and each keeps its line and its spelling, for error messages.
package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Options adjust reading.
type Options struct {
	// Stdin is read for the path "-".
	Stdin io.Reader
	// MaxBytes limits all files together, by default to 1 GiB, and MaxFileBytes each of them.
	MaxBytes, MaxFileBytes int64
	// Note is told of the files that were passed over.
	Note func(message string)
}

func (o Options) note(format string, args ...any) {
	if o.Note != nil {
		o.Note(fmt.Sprintf(format, args...))
	}
}

// Document is one object. The items of a List are documents, and the List is not.
type Document struct {
	File             string
	APIVersion, Kind string
	Root             *Node
}

// Name returns metadata.name.
func (d *Document) Name() string { return d.Root.TextAt("metadata", "name") }

// Place returns FILE:LINE.
func (d *Document) Place() string { return fmt.Sprintf("%s:%d", d.File, d.Root.Line) }

// Problem places a problem at a field path, or at the document for an empty one.
func (d *Document) Problem(field, format string, args ...any) Problem {
	return Problem{d.File, d.Root.LineOf(field), field, fmt.Sprintf(format, args...)}
}

// Read returns the documents of files, of folders with their subfolders, and of standard input ("-"), in order.
// Beside any problems it returns the documents that could be read, so that a caller can add its own problems.
func Read(paths []string, opts Options) ([]*Document, Problems) {
	return Convert(paths, opts, keep)
}

// Parse is Read for a text.
func Parse(file string, text []byte, opts Options) ([]*Document, Problems) {
	c := newCollector(opts)
	c.addFile(file, bytes.NewReader(text))
	return parseAll(c, keep)
}

func keep(d *Document) (*Document, Problems) { return d, nil }

// Convert is Read for large inputs: it keeps only what convert makes of each document, and calls it concurrently.
func Convert[T any](paths []string, opts Options, convert func(*Document) (T, Problems)) ([]T, Problems) {
	c := newCollector(opts)
	for _, name := range paths {
		if !c.full() {
			c.addPath(name)
		}
	}
	c.noteOthers()
	return parseAll(c, convert)
}

func newCollector(opts Options) *collector {
	opts.MaxBytes = cmp.Or(opts.MaxBytes, 1<<30)
	opts.MaxFileBytes = cmp.Or(opts.MaxFileBytes, opts.MaxBytes)
	return &collector{Options: opts, folders: map[string]bool{}}
}

func parseAll[T any](c *collector, convert func(*Document) (T, Problems)) ([]T, Problems) {
	if c.full() {
		return nil, c.problems
	}
	var aliasBudget, next atomic.Int64
	aliasBudget.Store(8<<20 + 4*c.bytes)
	results, problems := make([][]T, len(c.sections)), make([]Problems, len(c.sections))

	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(c.sections)); i = next.Add(1) - 1 {
				p := &parser{section: c.sections[i], aliasBudget: &aliasBudget}
				for _, root := range p.parse() {
					p.eachDocument(root, func(d *Document) {
						result, found := convert(d)
						results[i], p.problems = append(results[i], result), append(p.problems, found...)
					})
				}
				problems[i] = p.problems
			}
		})
	}
	workers.Wait()
	return slices.Concat(results...), append(c.problems, slices.Concat(problems...)...)
}

// eachDocument yields a document, or the items of a List or a JSON array.
func (p *parser) eachDocument(n *Node, yield func(*Document)) {
	itemKind, namedList := strings.CutSuffix(n.TextAt("kind"), "List")
	items := n.Get("items")
	switch {
	case n.Kind == Null:
	case n.Kind == List:
		for i, item := range n.Items {
			n.Items[i] = nil // Lets a long list be collected as it goes.
			p.eachDocument(item, yield)
		}
	// A custom kind such as AllowList has a name, and a list of objects has none.
	case namedList && items != nil && (itemKind == "" || n.TextAt("metadata", "name") == ""):
		for _, item := range items.Items {
			if item.Kind == Map && item.Get("kind") == nil && itemKind != "" {
				// The API server leaves the type out of the items of, say, a PodList.
				item.SetText("apiVersion", n.TextAt("apiVersion"))
				item.SetText("kind", itemKind)
			}
		}
		p.eachDocument(items, yield)
	default:
		d, problems := NewDocument(p.file, n)
		if p.problems = append(p.problems, problems...); d != nil {
			yield(d)
		}
	}
}

// NewDocument makes a document of a node, which must be a mapping with an apiVersion and a kind.
func NewDocument(file string, n *Node) (*Document, Problems) {
	d := &Document{File: file, APIVersion: n.TextAt("apiVersion"), Kind: n.TextAt("kind"), Root: n}
	switch {
	case n.Kind != Map:
		return nil, Problems{d.Problem("", "expected a document with apiVersion and kind, but found %s", n.Kind)}
	case d.APIVersion == "":
		return nil, Problems{d.missing("apiVersion")}
	case d.Kind == "":
		return nil, Problems{d.missing("kind")}
	}
	return d, nil
}

func (d *Document) missing(key string) Problem {
	for _, f := range d.Root.Fields {
		if f.Text != key && Suggest(f.Text, []string{key}) != "" {
			return d.Problem(f.Text, "%s", UnknownField(f.Text, []string{key}))
		}
	}
	return d.Problem(key, "is missing; every document needs apiVersion and kind")
}
