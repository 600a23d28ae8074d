package tlspolicy

import (
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Keys of the ConfigMap in which the agent publishes the settings in force.
const (
	formatKey   = "formatVersion"
	settingsKey = "tls.json"

	publishedFormat = "1"
)

// Publish returns settings as the data of that ConfigMap.
func Publish(settings *api.TLS) (map[string]string, error) {
	text, err := protojson.Marshal(settings)
	if err == nil {
		// protojson varies its spacing between builds, which would look like a change.
		text, err = json.MarshalIndent(json.RawMessage(text), "", "  ")
	}
	if err != nil {
		return nil, fmt.Errorf("encode TLS settings: %w", err)
	}
	return map[string]string{formatKey: publishedFormat, settingsKey: string(text)}, nil
}

// ParsePublished is the reverse of Publish. It passes over fields that a newer agent added, so that a follower still
// obeys those that it knows.
func ParsePublished(data map[string]string) (*api.TLS, error) {
	if format := data[formatKey]; format != publishedFormat {
		return nil, fmt.Errorf("%s is %q, and this program reads only %s", formatKey, format, publishedFormat)
	}
	settings := &api.TLS{}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(data[settingsKey]), settings); err != nil {
		return nil, fmt.Errorf("%s: %w", settingsKey, err)
	}
	return settings, nil
}
