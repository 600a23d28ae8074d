// Package backup reads and writes backup files.
//
// A file is the line "hookfleet-backup VERSION", a BackupHeader and any number of BackupRecords, each preceded by
// its length, and last "\nsha256 HEX\n" with the checksum of everything before it.
package backup

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"

	"google.golang.org/protobuf/encoding/protodelim"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Mark begins every backup.
const Mark = "hookfleet-backup "

const (
	// Version is that of the file's framing. The header has the version of the records.
	Version = 1

	firstLine   = Mark + "%d\n"
	trailerSize = int64(len("\nsha256 \n") + 2*sha256.Size)
)

func trailer(sum hash.Hash) string { return fmt.Sprintf("\nsha256 %x\n", sum.Sum(nil)) }

// Write writes a backup of the records that dump visits. If dump fails, what was written has no checksum.
func Write(w io.Writer, header *api.BackupHeader, dump func(visit func(*api.BackupRecord) error) error) error {
	sum := sha256.New()
	summed := io.MultiWriter(w, sum)
	if _, err := fmt.Fprintf(summed, firstLine, Version); err != nil {
		return err
	}
	if _, err := protodelim.MarshalTo(summed, header); err != nil {
		return err
	}
	err := dump(func(record *api.BackupRecord) error {
		_, err := protodelim.MarshalTo(summed, record)
		return err
	})
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, trailer(sum))
	return err
}

// Read checks a whole file and only then visits its records.
func Read(file *os.File, visit func(*api.BackupRecord)) (*api.BackupHeader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return read(file, info.Size(), visit)
}

func read(file io.ReaderAt, size int64, visit func(*api.BackupRecord)) (*api.BackupHeader, error) {
	var version int
	if _, err := fmt.Fscanf(io.NewSectionReader(file, 0, 32), firstLine, &version); err != nil || version < 1 {
		return nil, errors.New("it is not a file from `hubctl backup`; if it is compressed or encrypted, undo that first")
	}
	if version > Version {
		return nil, fmt.Errorf("it has backup format %d and this release reads up to %d; use the release that made it", version, Version)
	}
	content := max(0, size-trailerSize)
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, content)); err != nil {
		return nil, err
	}
	found, err := io.ReadAll(io.NewSectionReader(file, content, trailerSize))
	if err != nil {
		return nil, err
	}
	if string(found) != trailer(sum) {
		return nil, errors.New("its checksum is wrong: it is cut short or damaged, perhaps by being copied as text")
	}

	messages, header := bufio.NewReader(io.NewSectionReader(file, 0, content)), &api.BackupHeader{}
	if _, err := messages.ReadSlice('\n'); err != nil {
		return nil, err
	}
	if err := protodelim.UnmarshalFrom(messages, header); err != nil {
		return nil, fmt.Errorf("read its header: %w", err)
	}
	for {
		record := &api.BackupRecord{}
		if err := protodelim.UnmarshalFrom(messages, record); errors.Is(err, io.EOF) {
			return header, nil
		} else if err != nil {
			return nil, fmt.Errorf("read a record: %w", err)
		}
		visit(record)
	}
}
