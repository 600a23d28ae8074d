package state

import "strings"

// Clip returns at most limit bytes of text, as the valid UTF-8 that protobuf demands, and marks a cut with "...".
func Clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit-len("...")] + "..."
	}
	return strings.ToValidUTF8(text, "")
}
