// Package clip shortens text for messages of bounded size.
package clip

import "strings"

const mark = "…"

// Text returns at most limit bytes of text, as the valid UTF-8 that protobuf demands, and marks a cut.
// The limit must leave room for the mark's three bytes.
func Text(text string, limit int) string {
	if len(text) > limit {
		text = text[:max(limit-len(mark), 0)] + mark
	}
	return strings.ToValidUTF8(text, "")
}
