package status

import (
	"cmp"

	"google.golang.org/protobuf/proto"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	// maxPageBytes ends a page early. With one more item it is within the 4 MiB that gRPC clients accept by default.
	maxPageBytes = 2 << 20
)

// page collects one page of a list. Its token is the key of the last item, so that pages neither repeat nor skip
// items while the list changes.
type page[T proto.Message] struct {
	items []T
	// next is set once an item did not fit.
	next string

	size, bytes int
	lastKey     string
}

func newPage[T proto.Message](size uint32) *page[T] {
	return &page[T]{size: int(min(cmp.Or(size, defaultPageSize), maxPageSize))}
}

// add takes the item that build makes, or reports that the page is full.
func (p *page[T]) add(key string, build func() T) bool {
	if len(p.items) == p.size || p.bytes >= maxPageBytes {
		p.next = p.lastKey
		return false
	}
	item := build()
	p.items, p.bytes, p.lastKey = append(p.items, item), p.bytes+proto.Size(item), key
	return true
}
