package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"hookfleet.dev/hookfleet/deploy/policies"
	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
)

// showDemo runs the main job with the commands that a user would type, and shows each.
func showDemo(ctx context.Context, fleet *devfleet.Fleet) error {
	if len(fleet.Members) == 0 {
		return errors.New("the demo needs a member")
	}
	kubectl, err := kube.Binary("kubectl")
	if err != nil {
		return err
	}
	policyFile := filepath.Join(fleet.Dir, "baseline.yaml")
	if err := os.WriteFile(policyFile, []byte(policies.Baseline), 0o600); err != nil {
		return err
	}
	kubeconfig := fleet.Members[0].Kubeconfig("dev")
	asDev := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, kubectl, args...)
		cmd.Env = append(cmd.Environ(), "KUBECONFIG="+kubeconfig)
		return cmd
	}

	if err := show("Set one policy for the whole fleet, and wait until each cluster has proved it.",
		fleet.HubctlCommand(ctx, "set-policy", "-f", policyFile, "--wait")); err != nil {
		return err
	}
	if show("A privileged pod is denied.", asDev("run", "shell", "--image=example.com/app:1", "--privileged")) == nil {
		return errors.New("the privileged pod was admitted")
	}
	if err := show("An ordinary pod is admitted.", asDev("run", "web", "--image=example.com/app:1")); err != nil {
		return err
	}
	if err := show("The fleet at a glance.", fleet.HubctlCommand(ctx, "status")); err != nil {
		return err
	}
	link, _, err := fleet.StartDashboard(ctx)
	if err != nil {
		return err
	}
	agent := fleet.Members[0].Agent
	fmt.Printf(`
Open the dashboard (the link works once; hubctl dashboard gives another):
  %[1]s

Try next, in another terminal:
  . %[2]s    # hubctl for this fleet, and kubectl as the user dev on member-1
  hubctl denials
  kubectl -n kube-system create configmap mine    # denied: the namespace is protected
  kill $(cat %[3]s)    # stops member-1's agent
  kubectl -n kube-system create configmap mine    # denied all the same
  %[4]s    # starts the agent again
  hubctl plan -f %[5]s    # after editing it

`, link, quote(envPath(fleet)), quote(agent.PIDPath()), quote(scriptPath(agent)), quote(policyFile))
	return nil
}

func show(explanation string, cmd *exec.Cmd) error {
	fmt.Printf("\n# %s\n$ %s %s\n", explanation, filepath.Base(cmd.Path), quote(cmd.Args[1:]...))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stdout
	return cmd.Run()
}
