// Package hardening checks a live cluster's components against the policies' hardening sections.
//
// The scan role, which has no API token, writes what it reads of a node into a file. The serve role beside it
// publishes that file, and the sync role judges it together with what the API server knows.
package hardening

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/atomicfile"
	"hookfleet.dev/hookfleet/pkg/hardening"
)

const (
	scanInterval = 5 * time.Second
	// A scan that is older was left by a container that no longer runs.
	scanLifetime = time.Minute
	// An unchanged scan is published again only so that a deleted one comes back.
	republishInterval = 10 * time.Minute

	scanLabel  = "hookfleet.dev/node-scan"
	scanPrefix = "hookfleet-node-"
	scanKey    = "scan.json"
	nodeKey    = "node"
)

// Scan keeps file up to date with the node under root, until ctx ends.
func Scan(ctx context.Context, root, file string) {
	var lastProblem string
	wait.UntilWithContext(ctx, func(context.Context) {
		problem := ""
		if err := scanOnce(root, file); err != nil {
			problem = err.Error()
		}
		if problem != "" && problem != lastProblem {
			slog.Warn("cannot scan the node", "error", problem)
		}
		lastProblem = problem
	}, scanInterval)
}

func scanOnce(root, file string) error {
	node, err := hardening.ReadNode(root)
	if err != nil {
		return err
	}
	return atomicfile.WriteFunc(file, func(out *os.File) error {
		// The serve role runs as another user.
		if err := out.Chmod(0o644); err != nil {
			return err
		}
		return json.NewEncoder(out).Encode(node)
	})
}

// Publish copies a node's scan into a ConfigMap whenever it changes, until ctx ends.
func Publish(ctx context.Context, store state.Store, process state.Process, node, file string) {
	var published []byte
	var publishedAt time.Time
	failing := false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		scan := readFresh(file)
		if bytes.Equal(scan, published) && time.Since(publishedAt) < republishInterval {
			return
		}
		object := &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: scanPrefix + process.Name, Labels: map[string]string{scanLabel: "true"}},
			Data:       map[string]string{nodeKey: node, scanKey: string(scan)},
		}
		if process.PodUID != "" {
			object.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: process.Name, UID: process.PodUID}}
		}
		err := store.PutConfigMap(ctx, object)
		if err == nil {
			published, publishedAt = scan, time.Now()
		} else if !failing && ctx.Err() == nil {
			slog.Warn("cannot publish the node's scan; retrying", "error", err)
		}
		failing = err != nil
	}, time.Second)
}

// readFresh returns nothing for a scan that is missing or old, which makes the node's checks UNKNOWN.
func readFresh(file string) []byte {
	if info, err := os.Stat(file); err != nil || time.Since(info.ModTime()) > scanLifetime {
		return nil
	}
	scan, _ := os.ReadFile(file)
	return scan
}

// publishedScan is a node's scan as sync keeps it.
type publishedScan struct {
	metav1.ObjectMeta
	node string
	// facts is nil when the scan is missing or does not parse.
	facts *hardening.Node
}

// decodeScan is the informer's transform, so that a scan is parsed once and not at every examination.
func decodeScan(object any) (any, error) {
	configMap, ok := object.(*corev1.ConfigMap)
	if !ok {
		return object, nil
	}
	scan := &publishedScan{ObjectMeta: configMap.ObjectMeta, node: configMap.Data[nodeKey]}
	scan.ManagedFields = nil
	if text := configMap.Data[scanKey]; text != "" {
		if err := json.Unmarshal([]byte(text), &scan.facts); err != nil {
			scan.facts = nil
			slog.Warn("ignoring a node's scan", "error", fmt.Errorf("ConfigMap %s: %w", configMap.Name, err))
		}
	}
	return scan, nil
}
