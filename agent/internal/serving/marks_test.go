package serving

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/names"
)

// markAfter lets time pass, and returns the mark to register then.
func (m *member) markAfter(passed time.Duration, exposed time.Time) string {
	m.now = m.now.Add(passed)
	m.reconcile()
	require.NoError(m, m.keeper.RenewMark(m.Context(), exposed))
	return m.reconcile().Mark
}

func (m *member) accepts(mark string) bool { return new(m.saved().marks).Accept(mark) }

func marksAreRenewed(m *member) {
	first, pod, outage := m.reconcile().Mark, m.saved().marks, m.now.Add(time.Second)
	assert.False(m, m.accepts(""))
	assert.Equal(m, first, m.markAfter(time.Minute, outage), "a young mark stays")

	m.restart()
	second := m.markAfter(markSettles*defaultSettle, outage)
	assert.NotEqual(m, first, second)
	assert.True(m, pod.Accept(second), "a pod that lags knows it already")
	assert.True(m, m.accepts(first), "calls are under way")
	assert.Equal(m, second, m.markAfter(defaultSettle, outage))
	assert.False(m, m.accepts(first))

	assert.Equal(m, second, m.markAfter(time.Hour, outage))
	assert.NotEqual(m, second, m.markAfter(markLifetime, outage))
}

func damagedMarksAreReplaced(m *member) {
	before := m.reconcile()
	for _, text := range []string{"", "{", `{"current": "Not/a/name", "next": "` + newMark() + `"}`} {
		secret, err := m.keeper.read(m.Context(), names.ServingSecret)
		require.NoError(m, err)
		secret.Data[marksKey] = []byte(text)
		_, err = m.keeper.write(m.Context(), secret, secret.Data)
		require.NoError(m, err)
		assert.True(m, m.accepts(""), "meanwhile no denial goes unrecorded")

		m.restart()
		after := m.reconcile()
		assert.Regexp(m, markPattern, after.Mark)
		assert.True(m, m.accepts(after.Mark))
		assert.Equal(m, before.Certificate, after.Certificate)
	}
}
