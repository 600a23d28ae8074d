package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

// outputFormat is the value of -o.
type outputFormat string

const (
	outputTable outputFormat = "table"
	outputJSON  outputFormat = "json"
	outputYAML  outputFormat = "yaml"
)

// outputFlag accepts the common formats and a command's own.
type outputFlag struct {
	format  *outputFormat
	allowed []string
}

func (f outputFlag) String() string { return string(*f.format) }
func (f outputFlag) Type() string   { return "format" }

func (f outputFlag) Set(value string) error {
	for _, allowed := range f.allowed {
		if strings.EqualFold(value, allowed) {
			*f.format = outputFormat(allowed)
			return nil
		}
	}
	return errors.New("use " + strings.Join(f.allowed, ", "))
}

// addOutputFlag gives a command -o. The command itself handles any extra formats.
func (a *app) addOutputFlag(cmd *cobra.Command, extra ...outputFormat) {
	allowed := []string{string(outputTable), string(outputJSON), string(outputYAML)}
	for _, format := range extra {
		allowed = append(allowed, string(format))
	}
	cmd.Flags().VarP(outputFlag{&a.output, allowed}, "output", "o", "output format: "+strings.Join(allowed, ", "))
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
}

// print writes data, a protobuf message or a plain value, as -o asks. For a table it calls forPeople.
func (a *app) print(data any, forPeople func()) error {
	if a.output == outputTable {
		forPeople()
		return nil
	}
	return a.printData(data, func(out *bytes.Buffer, text []byte) error { return json.Indent(out, text, "", "  ") })
}

// printRecord writes one of a stream of values: a line of JSON, or a YAML document.
func (a *app) printRecord(data any) error {
	if a.output == outputYAML {
		a.say("---")
	}
	return a.printData(data, json.Compact)
}

func (a *app) printData(data any, layOutJSON func(out *bytes.Buffer, text []byte) error) error {
	text, err := marshalJSON(data)
	if err != nil {
		return err
	}
	if a.output == outputYAML {
		return manifest.WriteYAML(a.stdout, text)
	}
	var out bytes.Buffer
	if err := layOutJSON(&out, text); err != nil {
		return err
	}
	out.WriteByte('\n')
	_, err = a.stdout.Write(manifest.EscapeJSON(out.Bytes()))
	return err
}

func marshalJSON(data any) ([]byte, error) {
	if message, ok := data.(proto.Message); ok {
		return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(message)
	}
	return json.Marshal(data)
}

// table aligns rows in columns. Cells may hold text from members, so all are escaped. Unlike text/tabwriter it
// remembers its columns, so that rows added after a flush line up with the earlier ones.
type table struct {
	out    io.Writer
	rows   [][]string
	widths []int
}

// table starts a table on standard output; flush prints it.
func (a *app) table(headers ...any) *table {
	t := a.tableRows()
	t.row(headers...)
	return t
}

// tableRows starts a table without headers.
func (a *app) tableRows() *table { return &table{out: a.stdout} }

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		texts[i] = cmp.Or(printable(fmt.Sprint(cell)), "-")
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(texts[i]))
	}
	t.rows = append(t.rows, texts)
}

func (t *table) flush() {
	out := bufio.NewWriter(t.out)
	for _, row := range t.rows {
		last := len(row) - 1
		for i, text := range row[:last] {
			fmt.Fprintf(out, "%-*s   ", t.widths[i], text)
		}
		fmt.Fprintln(out, row[last])
	}
	t.rows = nil
	_ = out.Flush()
}

// printable escapes whatever a terminal would act on, such as escape sequences, line breaks and bidi overrides.
func printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// printableLines is printable for text whose line breaks are wanted.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}

// relative words a time as "5m ago" or "in 2d", and is empty for none.
func (a *app) relative(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	since := a.now().Sub(t.AsTime())
	if since <= -time.Second {
		return "in " + duration.HumanDuration(-since)
	}
	return duration.HumanDuration(since) + " ago"
}

// timestamp words a time as the hub's own messages do.
func timestamp(t *timestamppb.Timestamp) string { return t.AsTime().Format(time.RFC3339) }

// count words a number of things: "1 cluster", "2 policies".
func count[N ~int | ~uint32 | ~uint64](n N, noun string) string {
	if n != 1 {
		if stem, ok := strings.CutSuffix(noun, "y"); ok {
			noun = stem + "ie"
		}
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// terminalWidth returns the width of w, or zero when w is not a terminal.
func terminalWidth(w io.Writer) int {
	width, _ := terminalSize(w)
	return width
}

func terminalSize(w io.Writer) (width, height int) {
	if file, ok := w.(*os.File); ok {
		width, height, _ = term.GetSize(int(file.Fd()))
	}
	return width, height
}
