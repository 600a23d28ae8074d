package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// execute runs the command that the arguments name. An error from before it starts is about the command line, and
// comes back with the command's usage.
func execute(ctx context.Context, root *cobra.Command) error {
	started := false
	walk(root, func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return run(cmd, args)
			}
		}
	})
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil || started:
		return err
	case cmd.HasSubCommands():
		return fmt.Errorf("%w\nSee `%s --help`", err, cmd.CommandPath())
	default:
		return fmt.Errorf("%s\nUsage: %s\nSee `%s --help`", rewordFlagRule(err.Error()), cmd.UseLine(), cmd.CommandPath())
	}
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		walk(child, visit)
	}
}

func explainUsage(cmd *cobra.Command) {
	if !cmd.HasSubCommands() {
		cmd.Args = explainArguments(cmd.Args)
		return
	}
	// Cobra by itself answers a mistyped subcommand with help and exit code 0, which a pipeline would take for success.
	cmd.Args, cmd.RunE = refuseUnknownCommand, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.SuggestionsMinimumDistance = 2
	// In `hubctl apply -f FILE` the mistake is the command, though its flag is met first.
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if !cmd.HasSubCommands() {
			return err
		}
		return cmp.Or(refuseUnknownCommand(cmd, cmd.Flags().Args()), err)
	})
}

func refuseUnknownCommand(group *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if meant := group.SuggestionsFor(args[0]); len(meant) > 0 {
		return fmt.Errorf("unknown command %q; did you mean `%s %s`?", args[0], group.CommandPath(), meant[0])
	}
	if !group.HasParent() {
		return fmt.Errorf("unknown command %q", args[0])
	}
	var names []string
	for _, child := range group.Commands() {
		names = append(names, child.Name())
	}
	return fmt.Errorf("unknown command %q; `%s` takes %s", args[0], group.CommandPath(), joinWords(names, "or"))
}

// explainArguments replaces cobra's counts, such as "accepts 1 arg(s), received 0".
func explainArguments(accept cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if accept == nil || accept(cmd, args) == nil {
			return nil
		}
		for n := len(args) - 1; n >= 0; n-- {
			if accept(cmd, args[:n]) == nil {
				return fmt.Errorf("unexpected argument %q", args[n])
			}
		}
		return errors.New("an argument is missing")
	}
}

// Cobra's errors about flags, which have no types.
var (
	requiredFlags  = regexp.MustCompile(`^required flag\(s\) (.*) not set$`)
	oneOfFlags     = regexp.MustCompile(`^at least one of the flags in the group \[(.*)\] is required$`)
	exclusiveFlags = regexp.MustCompile(`none of the others can be; \[(.*)\] were all set$`)
	flagName       = regexp.MustCompile(`[\w-]+`)
)

func rewordFlagRule(message string) string {
	flags := func(list, conjunction string) string {
		return joinWords(flagName.FindAllString(flagName.ReplaceAllString(list, "--$0"), -1), conjunction)
	}
	if found := requiredFlags.FindStringSubmatch(message); found != nil {
		return "give " + flags(found[1], "and")
	}
	if found := oneOfFlags.FindStringSubmatch(message); found != nil {
		return "give " + flags(found[1], "or")
	}
	if found := exclusiveFlags.FindStringSubmatch(message); found != nil {
		return flags(found[1], "and") + " do not go together"
	}
	return message
}

// joinWords words a list as "a, b or c".
func joinWords(words []string, conjunction string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}
