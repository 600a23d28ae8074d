package backup

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/api"
)

func sample(dumpErr error) ([]byte, error) {
	var file bytes.Buffer
	err := Write(&file, &api.BackupHeader{StoreFormat: 1, HubVersion: "v1"}, func(visit func(*api.BackupRecord) error) error {
		return errors.Join(visit(&api.BackupRecord{Key: "a", Value: []byte("1\n")}), visit(&api.BackupRecord{Key: "b"}), dumpErr)
	})
	return file.Bytes(), err
}

func keysOf(file []byte) (keys []string, err error) {
	_, err = read(bytes.NewReader(file), int64(len(file)), func(record *api.BackupRecord) { keys = append(keys, record.GetKey()) })
	return keys, err
}

func TestEveryCutAndEveryFlippedBitIsRefusedBeforeAnyRecordIsRead(t *testing.T) {
	file, err := sample(nil)
	require.NoError(t, err)
	keys, err := keysOf(file)
	require.NoError(t, err)
	require.Equal(t, []string{"a", "b"}, keys)

	for i := range file {
		damaged := [][]byte{file[:i], append(slices.Clone(file), file[:i+1]...)}
		for bit := range 8 {
			flipped := slices.Clone(file)
			flipped[i] ^= 1 << bit
			damaged = append(damaged, flipped)
		}
		for _, file := range damaged {
			keys, err := keysOf(file)
			require.Error(t, err, "%q", file)
			require.Empty(t, keys)
		}
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	file, err := sample(nil)
	require.NoError(t, err)
	interrupted, err := sample(errors.New("the store is unavailable"))
	require.Error(t, err)
	for text, want := range map[string]string{
		string(interrupted): "cut short",
		string(bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n"))):           "copied as text",
		string(bytes.Replace(file, []byte("backup 1"), []byte("backup 2"), 1)): "backup format 2 and this release reads up to 1",
		"\x1f\x8b\x08": "compressed",
	} {
		_, err := keysOf([]byte(text))
		assert.ErrorContains(t, err, want)
	}
}
