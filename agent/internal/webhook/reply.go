package webhook

import (
	"encoding/json"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/engine"
)

// reply is the part of an AdmissionResponse that we use.
type reply struct {
	allowed bool
	// These three explain a denial.
	message string
	reason  metav1.StatusReason
	code    int32

	warnings         []string
	auditAnnotations map[string]string
}

// appendTo writes the AdmissionReview out by hand, so that admitting a request allocates nothing.
func (r *reply) appendTo(out []byte, request *engine.Request) []byte {
	out = appendString(append(out, `{"kind":"AdmissionReview","apiVersion":`...), request.APIVersion)
	out = appendString(append(out, `,"response":{"uid":`...), request.UID)
	out = strconv.AppendBool(append(out, `,"allowed":`...), r.allowed)
	if !r.allowed {
		out = appendString(append(out, `,"status":{"status":"Failure","message":`...), r.message)
		out = appendString(append(out, `,"reason":`...), string(r.reason))
		out = strconv.AppendInt(append(out, `,"code":`...), int64(r.code), 10)
		out = append(out, '}')
	}
	if len(r.warnings) > 0 {
		out = appendJSON(append(out, `,"warnings":`...), r.warnings)
	}
	if len(r.auditAnnotations) > 0 {
		out = appendJSON(append(out, `,"auditAnnotations":`...), r.auditAnnotations)
	}
	return append(out, "}}"...)
}

func appendString(out []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			return appendJSON(out, text)
		}
	}
	return append(append(append(out, '"'), text...), '"')
}

func appendJSON[T string | []string | map[string]string](out []byte, value T) []byte {
	text, _ := json.Marshal(value) // These types always encode.
	return append(out, text...)
}
