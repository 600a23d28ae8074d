package breakglass_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/timestamppb"
	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/breakglass"
)

func TestTheLongestSuspensionCountsUntilItEnds(t *testing.T) {
	now := time.Now()
	short, long := &api.BreakGlass{Until: timestamppb.New(now.Add(time.Minute))}, &api.BreakGlass{Until: timestamppb.New(now.Add(time.Hour))}
	assert.Same(t, long, breakglass.InForce(now, nil, long, short))
	assert.Same(t, long, breakglass.InForce(now, short, long))
	assert.Nil(t, breakglass.InForce(now.Add(time.Hour), short, long))
}

func TestOnlyAnAnnotationWithAnEndSuspends(t *testing.T) {
	for text, active := range map[string]bool{
		`{"until": "2100-01-01T00:00:00Z", "reason": "outage"}`: true,
		`{"until": "2001-01-01T00:00:00Z"}`:                     false,
		`{"reason": "for ever"}`:                                false,
		`true`:                                                  false,
		``:                                                      false,
	} {
		configuration := &v1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{breakglass.Annotation: text}}}
		assert.Equal(t, active, breakglass.Active(breakglass.Read(configuration), time.Now()), text)
	}
}
