package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"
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
	text, err := marshalJSON(data)
	if err != nil {
		return err
	}
	var out bytes.Buffer
	if a.output == outputYAML {
		text, err = yaml.JSONToYAML(text)
		out.Write(text)
	} else {
		err = json.Indent(&out, text, "", "  ")
		out.WriteByte('\n')
	}
	if err != nil {
		return err
	}
	_, err = out.WriteTo(a.stdout)
	return err
}

func marshalJSON(data any) ([]byte, error) {
	if message, ok := data.(proto.Message); ok {
		return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(message)
	}
	return json.Marshal(data)
}

// table aligns rows in columns. Cells may hold text from members, so all are escaped.
type table struct{ writer *tabwriter.Writer }

// table starts a table on standard output; flush ends it.
func (a *app) table(headers ...any) table {
	t := a.tableRows()
	t.row(headers...)
	return t
}

// tableRows starts a table without headers.
func (a *app) tableRows() table { return table{tabwriter.NewWriter(a.stdout, 0, 0, 3, ' ', 0)} }

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = printable(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	_, _ = io.WriteString(t.writer, strings.Join(texts, "\t")+"\n")
}

func (t table) flush() { _ = t.writer.Flush() }

// printable escapes whatever a terminal would act on, such as escape sequences, line breaks and bidi overrides.
func printable(text string) string {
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
	file, ok := w.(*os.File)
	if !ok {
		return 0
	}
	width, _, _ := term.GetSize(int(file.Fd()))
	return width
}
