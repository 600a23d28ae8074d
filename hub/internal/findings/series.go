package findings

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	// SeriesHours is how far back the time series goes.
	SeriesHours   = 24
	seriesPeriods = 60
)

// Series returns the fleet's counts in the last hours, in sixty periods, oldest first.
func (r *Recorder) Series(hours int) []*api.DenialPeriod {
	width := time.Duration(hours) * time.Hour / seriesPeriods
	start := r.now().Truncate(width).Add(-(seriesPeriods - 1) * width)
	periods := make([]*api.DenialPeriod, seriesPeriods)
	for i := range periods {
		periods[i] = &api.DenialPeriod{Start: timestamppb.New(start.Add(time.Duration(i) * width))}
	}
	r.lock.RLock()
	defer r.lock.RUnlock()
	for _, hour := range r.hours {
		for _, minute := range hour.GetMinutes() {
			// Another replica's clock may be a little ahead.
			if age := minute.GetStart().AsTime().Sub(start); age >= 0 {
				addToPeriod(periods[min(int(age/width), seriesPeriods-1)], minute)
			}
		}
	}
	return periods
}

// stageSeries adds to the current minute and deletes hours that are too old. The caller holds the lock.
func (v *view) stageSeries(tx *store.Tx, added *api.DenialPeriod, now time.Time) {
	if nothing(added) {
		return
	}
	added.Start = timestamppb.New(now.Truncate(time.Minute))
	minutes := slices.DeleteFunc(slices.Clone(v.hours[hourKey(now)].GetMinutes()), func(minute *api.DenialPeriod) bool {
		same := minute.GetStart().GetSeconds() == added.GetStart().GetSeconds()
		if same {
			addToPeriod(added, minute)
		}
		return same
	})
	hourTable.Put(tx, hourKey(now), &api.DenialHour{Minutes: append(minutes, added)})
	hourTable.DeleteRange(tx, "", hourKey(now.Add(-SeriesHours*time.Hour)))
}

func hourKey(t time.Time) string { return t.UTC().Format("2006-01-02T15") }

func addToPeriod(period *api.DenialPeriod, counts counted) {
	period.Denied += counts.GetDenied()
	period.Warned += counts.GetWarned()
	period.Audited += counts.GetAudited()
}
