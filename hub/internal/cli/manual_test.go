package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```")
	inlineUse   = regexp.MustCompile("`hubctl ([^`]+)`")
)

// TestTheManualsCommandsParse covers the help's examples too, which are in the generated reference.
func TestTheManualsCommandsParse(t *testing.T) {
	pages, err := filepath.Glob("../../../docs/*.md")
	require.NoError(t, err)
	top, err := filepath.Glob("../../../*.md")
	require.NoError(t, err)
	whole, mentioned := 0, 0
	for _, page := range append(pages, top...) {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, block := range fencedBlock.FindAllStringSubmatch(string(text), -1) {
			if block[1] != "sh" {
				continue
			}
			for _, args := range hubctlCalls(t, page, block[2]) {
				whole++
				assert.NoError(t, parseWhole(args), "%s: hubctl %q", page, args)
			}
		}
		for _, use := range inlineUse.FindAllStringSubmatch(fencedBlock.ReplaceAllString(string(text), ""), -1) {
			mentioned++
			assert.NoError(t, parseMention(strings.Fields(use[1])), "%s: %s", page, use[0])
		}
	}
	assert.Greater(t, min(whole, mentioned), 30)
}

func TestMistakenCommandsWouldBeNoticed(t *testing.T) {
	for _, line := range []string{"stauts", "get pods", "status --wide"} {
		assert.Error(t, parseWhole(strings.Fields(line)), line)
		assert.Error(t, parseMention(strings.Fields(line)), line)
	}
	assert.Error(t, parseWhole([]string{"history"}))
	assert.Error(t, parseWhole([]string{"break-glass", "--end"}))
}

// hubctlCalls returns the arguments of each call in a script, with a stand-in for whatever the shell would fill in.
func hubctlCalls(t *testing.T, page, script string) (calls [][]string) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), page)
	require.NoError(t, err, script)
	standIns := &expand.Config{
		Env: expand.FuncEnviron(func(name string) string { return map[bool]string{false: "x"}[name == "IFS"] }),
		CmdSubst: func(w io.Writer, _ *syntax.CmdSubst) error {
			_, err := io.WriteString(w, "x")
			return err
		},
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 && filepath.Base(call.Args[0].Lit()) == "hubctl" {
			args, err := expand.Fields(standIns, call.Args[1:]...)
			require.NoError(t, err, script)
			calls = append(calls, args)
		}
		return true
	})
	return calls
}

func find(args []string) (*cobra.Command, []string, error) {
	cmd, rest, err := Commands().Find(args)
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	return cmd, rest, err
}

func parseWhole(args []string) error {
	cmd, rest, err := find(args)
	if err = cmp.Or(err, cmd.ParseFlags(rest)); err != nil || cmd.Flags().Changed("help") {
		return err
	}
	err = errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
	if err == nil && cmd.PreRunE != nil {
		return cmd.PreRunE(cmd, nil)
	}
	return err
}

// parseMention checks only the names of commands and flags, since prose leaves things out and has placeholders.
func parseMention(words []string) error {
	for i, word := range words {
		words[i], _, _ = strings.Cut(strings.ReplaceAll(word, `\|`, "|"), "|")
	}
	cmd, rest, err := find(words)
	if err != nil {
		return err
	}
	if cmd.HasSubCommands() && len(rest) > 0 && rest[0] == strings.ToLower(rest[0]) && !strings.HasPrefix(rest[0], "-") {
		return fmt.Errorf("%s has no command %s", cmd.CommandPath(), rest[0])
	}
	for _, word := range rest {
		name, _, _ := strings.Cut(strings.Trim(word, "[]"), "=")
		if long, ok := strings.CutPrefix(name, "--"); ok && cmd.Flag(long) == nil ||
			len(name) == 2 && name[0] == '-' && cmd.Flags().ShorthandLookup(name[1:]) == nil {
			return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), name)
		}
	}
	return nil
}
