package state

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	// ServeLabel, set to "true", marks the pods that run the serve role.
	ServeLabel = "hookfleet.dev/serve"

	reportLabel  = "hookfleet.dev/report"
	reportPrefix = "hookfleet-report-"
	reportKey    = "report.pb"
	renewedKey   = "renewed"

	// A report is written within recordInterval of a new denial, and within renewInterval of any other count.
	recordInterval = time.Second
	renewInterval  = 5 * time.Second
	// A process that is no pod has nothing else to show that it lives, so it writes every renewInterval.
	silenceLimit = 3 * renewInterval
	// RepeatInterval is how often a pod repeats an unchanged report, so that a deleted one comes back.
	RepeatInterval = 5 * time.Minute
)

// Process names one serve process.
type Process struct {
	// Name is the pod's. Outside a pod it is the same after a restart, so the new report replaces the old one.
	Name string
	// PodUID is empty outside a pod.
	PodUID types.UID
}

// Reporter keeps one serve process's report in a ConfigMap.
type Reporter struct {
	store    Store
	process  Process
	snapshot func() *api.PodReport
	urgent   Signal

	written   *api.PodReport
	writtenAt time.Time
}

// NewReporter returns a reporter that asks snapshot for a fresh report about once a second.
func (s Store) NewReporter(process Process, snapshot func() *api.PodReport) *Reporter {
	return &Reporter{store: s, process: process, snapshot: snapshot, urgent: NewSignal()}
}

// Flush has the report written at once. Call it when the digest, the error or the certificate has changed.
func (r *Reporter) Flush() { r.urgent.Notify() }

// Run writes reports until ctx ends, and then a last one which says that the process has stopped. End ctx after
// the server has drained, so that the last counts are complete.
func (r *Reporter) Run(ctx context.Context) {
	ticker := time.NewTicker(recordInterval)
	defer ticker.Stop()
	failing := false
	for {
		select {
		case <-ctx.Done():
			r.stop(ctx)
			return
		case <-r.urgent:
		case <-ticker.C:
		}
		report := r.snapshot()
		if !r.due(report) {
			continue
		}
		err := r.write(ctx, report, time.Now())
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("cannot report to the sync role; retrying", "error", err)
		}
		failing = err != nil
	}
}

func (r *Reporter) due(report *api.PodReport) bool {
	last, age := r.written, time.Since(r.writtenAt)
	switch {
	case last == nil, report.Digest != last.Digest, report.Error != last.Error,
		report.Certificate != last.Certificate, report.LastRecord != last.LastRecord:
		return true
	case age < renewInterval:
		return false
	}
	return r.process.PodUID == "" || age >= RepeatInterval || !proto.Equal(report, last)
}

func (r *Reporter) stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if err := r.write(ctx, r.snapshot(), time.Time{}); err != nil {
		slog.Warn("cannot write the last report", "error", err)
	}
}

// write stores the report. A zero renewal time says that the process has stopped.
func (r *Reporter) write(ctx context.Context, report *api.PodReport, renewed time.Time) error {
	data, err := proto.Marshal(report)
	if err != nil {
		return fmt.Errorf("encode the report: %w", err)
	}
	object := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: reportPrefix + r.process.Name, Labels: map[string]string{reportLabel: "true"}},
		Data:       map[string]string{renewedKey: renewed.UTC().Format(time.RFC3339Nano)},
		BinaryData: map[string][]byte{reportKey: data},
	}
	if r.process.PodUID != "" {
		object.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: r.process.Name, UID: r.process.PodUID}}
	}
	if err := r.store.PutConfigMap(ctx, object); err != nil {
		return err
	}
	r.written, r.writtenAt = report, time.Now()
	return nil
}

// PutConfigMap replaces or creates a ConfigMap that has a single writer.
func (s Store) PutConfigMap(ctx context.Context, object *corev1.ConfigMap) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	configMaps := s.Client.CoreV1().ConfigMaps(s.Namespace)
	_, err := configMaps.Update(ctx, object, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = configMaps.Create(ctx, object, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write ConfigMap %s: %w", object.Name, err)
	}
	return nil
}
