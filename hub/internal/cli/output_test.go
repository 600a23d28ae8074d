package cli

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

var troublesome = []string{
	"\x1b[2J", "\x1b]0;title\a", "\r", "\n", "\t", "\x00", "\x7f", "\u0085", "\u009b", "\u202e", "\u2028", "\ufeff", "\U000e0041",
	" ", "no", "1.10", "null", "- ", ": ", "#", "'", `"`, `\`, `\u0041`, "---", "é", "語", "🙂",
}

func TestNoOutputHoldsWhatATerminalActsOn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		var text string
		for range 1 + random.IntN(4) {
			text += troublesome[random.IntN(len(troublesome))]
		}
		printed := func(format outputFormat, show func(*app)) []byte {
			var out bytes.Buffer
			show(&app{stdout: &out, stderr: &out, output: format})
			raw := func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }
			require.False(t, bytes.ContainsFunc(out.Bytes(), raw), "%q as %s: %q", text, format, out.String())
			return out.Bytes()
		}

		lines := printed(outputTable, func(a *app) {
			a.say("%s", text)
			a.remark(text)
			listDenials(a.denialsTable(), []*api.Denial{{User: text, Name: text, Message: text}})
		})
		require.Equal(t, 4, bytes.Count(lines, []byte("\n")), "%q forged a line", text)
		printed(outputTable, func(a *app) {
			a.sayDiff(policy.Diff(nil, &api.Policy{Spec: &api.PolicySpec{Exceptions: []*api.Exception{{Reason: text}}}}))
		})

		for format, unmarshal := range map[outputFormat]func([]byte, any) error{
			outputJSON: json.Unmarshal,
			outputYAML: func(text []byte, into any) error { return yaml.Unmarshal(text, into) },
		} {
			data, back := &api.ClusterStatus{Name: text, Labels: map[string]string{text: text}}, map[string]any{}
			require.NoError(t, unmarshal(printed(format, func(a *app) { require.NoError(t, a.print(data, nil)) }), &back), "%q", text)
			require.Equal(t, text, back["name"], format)
			require.Equal(t, map[string]any{text: text}, back["labels"], format)
		}
	}
}

func TestRecordsOfAStreamAreOneLineEach(t *testing.T) {
	var out strings.Builder
	require.NoError(t, (&app{stdout: &out, output: outputJSON}).printRecord(&api.BreakGlass{Reason: "a\nb"}))
	assert.Equal(t, []string{`{"reason":"a\nb","user":""}`, ""}, strings.Split(out.String(), "\n"))
}

func TestLaterRowsKeepTheColumns(t *testing.T) {
	var out strings.Builder
	rows := (&app{stdout: &out}).table("CLUSTER", "USER")
	rows.row("région-nord", "")
	rows.flush()
	rows.row("a", "dev")
	rows.flush()
	assert.Equal(t, "CLUSTER       USER\nrégion-nord   -\na             dev\n", out.String())
}

func TestAnAbsentHubIsExplainedWithoutFraming(t *testing.T) {
	err := status.Error(codes.Unavailable, `connection error: desc = "transport: Error while dialing: dial tcp 127.0.0.1:7443: connect: connection refused"`)
	assert.Contains(t, explain(err), "the hub is not answering: dial tcp 127.0.0.1:7443: connect: connection refused\n")
}
